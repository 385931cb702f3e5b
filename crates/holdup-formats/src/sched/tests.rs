use holdup_model::WakeContext;

use super::*;
use crate::{Chain, ftrace};

struct NoAddresses;

impl Unwinder for NoAddresses {
    fn change(&mut self, _: Pid, _: &Change<'_>) {}

    fn stack(&mut self, _: &Chain<'_>, _: &mut Stacks) -> StackId {
        unreachable!("text has names")
    }
}

fn events(text: &str) -> Vec<String> {
    let (mut stacks, mut events, unwinder) = (Stacks::default(), Vec::new(), &mut NoAddresses);
    let mut converter =
        SchedulerEvents::new(&mut stacks, unwinder, &mut events, &Survey::default());
    ftrace::read(&mut text.as_bytes(), &mut converter).unwrap();
    converter.finish();
    let frames =
        |stack| stacks.frames(stack).map(|at| format!(" {}", at.function())).collect::<String>();
    let line = |Event { tid, kind, .. }| match kind {
        EventKind::Named { comm, .. } => format!("{tid} is {comm}"),
        EventKind::Switch { next, state, stack, .. } => {
            format!("{tid} {state:?} {next}{}", frames(stack))
        }
        EventKind::Waking { target, context: WakeContext::Task, stack, .. } => {
            format!("{tid} wakes {target}{}", frames(stack))
        }
        EventKind::Waking { target, context, stack, .. } => {
            format!("{context:?} wakes {target}{}", frames(stack))
        }
        other => format!("{other:?}"),
    };
    events.into_iter().map(line).collect()
}

#[test]
fn names_come_from_the_events_whatever_they_hold() {
    let text = "<...>-1 [0] 1.0: sched_switch: prev_comm=a next_pid=9 prev_pid=1 prev_prio=1 \
        prev_state=D|K ==> next_comm=b prev_pid=8 next_pid=2 next_prio=1
        stale-2 [0] 2.0: sched_waking: comm=x pid=7 pid=3 prio=1 target_cpu=0
        stale-2 [0] 2.0: sched_wakeup: comm=x pid=7 pid=3 prio=1 target_cpu=0";
    let expected = [
        "1 is a next_pid=9",
        "2 is b prev_pid=8",
        "1 Uninterruptible 2",
        "3 is x pid=7",
        "2 wakes 3",
    ];
    assert_eq!(events(text), expected);
}

#[test]
fn a_stack_finds_its_event_past_other_cpus_and_interrupts() {
    let text = "a-1 [0] d..2 1.0: sched_switch: a:1 [1] S ==> b:0 [1]
        c-0 [1] d.h1 1.0: irq_handler_entry: irq=9 name=eth0
        a-1 [0] d.h2 1.0: other: x=1
        a-1 [0] d.h2 1.0: <stack trace>\n => wrong
        c-0 [1] d.h1 1.0: sched_waking: a:1 [1]
        a-1 [0] d..2 1.0: <stack trace>\n => __traceiter_sched_switch\n => schedule\n => read
        a-1 [0] d..2 1.0: <user stack trace>\n => <00007f00>
        c-0 [1] d.h1 1.0: <stack trace>\n => napi";
    let expected = [
        "1 is a",
        "1 Sleeping 0 00007f00 read schedule",
        r#"Irq(Some(Name("eth0"))) wakes 1 napi"#,
    ];
    assert_eq!(events(text), expected);
}
