//! Scripted traces with known answers, and random ones whose totals must add up.

use std::io;
use std::sync::Arc;

use holdup_model::{
    CommandLine, Cpu, Event, EventKind, Gap, Location, Nanos, ObjectKind, Sink, Space, StackId,
    Stacks, TaskState, Tid, Timestamp, WaitObject, WakeContext,
};
use proptest::prelude::*;

use super::{Cause, Query, Trigger, Why, WhyError};
use crate::sched::{BlockedTime, Budget, History, Schedule, Span, Spool};

const MS: u64 = 1_000_000;

/// A trace in which each line is `MILLISECOND THREAD VERB ARGUMENTS`. Thread `a` has tid 1 and
/// CPU 1 to itself, `b` has 2, and so on. Stacks are `outer/inner`, with `_` before kernel frames.
struct Script {
    events: Vec<Event>,
    stacks: Stacks,
}

fn tid(name: &str) -> Tid {
    Tid(u32::from(name.as_bytes()[0] - b'a') + 1)
}

/// A name that starts with a slash is a file's, and any other is a futex's.
fn object(name: &str) -> Arc<WaitObject> {
    let kind = if name.starts_with('/') { ObjectKind::File } else { ObjectKind::Futex };
    Arc::new(WaitObject { kind, key: 1, name: name.into() })
}

/// Takes this many bytes, and then fails.
struct MemorySpool(Vec<u8>, usize);

impl Spool for MemorySpool {
    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.1 = self.1.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
        self.0.extend(bytes);
        Ok((self.0.len() - bytes.len()) as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.0[offset as usize..][..bytes.len()]);
        Ok(())
    }
}

fn cramped(window: Span, room: usize) -> History {
    History::with_budget(
        window,
        Some(Box::new(MemorySpool(Vec::new(), room))),
        Budget { memory: 40, page: 5 },
    )
}

impl Script {
    /// The first of the traced threads is the subject. All run at first.
    fn new(traced: &str, lines: &str) -> Self {
        let mut script = Self { events: Vec::new(), stacks: Stacks::default() };
        script.push(0, Tid::IDLE, EventKind::Begin { subject: Some(tid(traced)) });
        for name in traced.split(' ') {
            script.push(0, tid(name), EventKind::Named { pid: None, comm: name.into() });
            script.push(
                0,
                tid(name),
                EventKind::Traced { state: None, stack: StackId::EMPTY, object: None },
            );
        }
        for line in lines.split(';') {
            script.line(&line.split_whitespace().collect::<Vec<_>>());
        }
        script
    }

    fn push(&mut self, ms: u64, tid: Tid, kind: EventKind) {
        self.events.push(Event { time: Timestamp(ms * MS), cpu: Cpu(tid.0), tid, kind });
    }

    fn stack(&mut self, text: &str) -> StackId {
        self.stacks.add(text.split('/').map(|name| match name.strip_prefix('_') {
            Some(name) => Location::named(Space::Kernel, name.into()),
            None if name == "?" => Location::gap(Space::User, Gap::Broken),
            None => Location::named(Space::User, name.into()),
        }))
    }

    fn line(&mut self, words: &[&str]) {
        let (ms, who, empty) = (words[0].parse().unwrap(), tid(words[1]), StackId::EMPTY);
        let leave = |next, state, stack, object| EventKind::Switch { next, state, stack, object };
        let run = |script: &mut Self, next: Tid, from| {
            let kind = leave(next, TaskState::Runnable, empty, None);
            script.events.push(Event {
                time: Timestamp(ms * MS),
                cpu: Cpu(next.0),
                tid: from,
                kind,
            });
        };
        let wake = |target, stack| EventKind::Waking { target, context: WakeContext::Task, stack };
        match words[2..] {
            ["blocks", stack, ref on @ ..] => {
                let (stack, on) = (self.stack(stack), on.last().map(|name| object(name)));
                self.push(ms, who, leave(Tid::IDLE, TaskState::Sleeping, stack, on));
            }
            ["polled", name] => self.push(ms, who, EventKind::WaitedOn { object: object(name) }),
            ["titled", title] => {
                self.push(
                    ms,
                    who,
                    EventKind::Command(CommandLine { text: title.into(), cut: false }),
                );
            }
            ["ran", "since", since] => {
                let since = Timestamp(since.parse::<u64>().unwrap() * MS);
                self.push(ms, who, EventKind::Resumed { since });
            }
            ["fires", target] => {
                let stack = self.stack("_asm_sysvec_apic_timer_interrupt/_hrtimer_wakeup");
                self.push(ms, who, wake(tid(target), stack));
            }
            ["wakes", target] => {
                self.push(ms, who, wake(tid(target), empty));
                run(self, tid(target), Tid::IDLE);
            }
            ["nudges", target] => self.push(ms, who, wake(tid(target), empty)),
            ["interrupted", target] => {
                let stack = self.stack("spin/_asm_sysvec_apic_timer_interrupt/_hrtimer_wakeup");
                self.push(ms, who, wake(tid(target), stack));
                run(self, tid(target), Tid::IDLE);
            }
            ["yields", next] => {
                self.push(ms, who, leave(tid(next), TaskState::Runnable, empty, None))
            }
            ["resumes"] => run(self, who, Tid::IDLE),
            ["resumes", after] => run(self, who, tid(after)),
            ["forks", child] => {
                self.push(ms, who, EventKind::Fork { child: tid(child) });
                self.push(ms, tid(child), EventKind::Named { pid: None, comm: child.into() });
                run(self, tid(child), Tid::IDLE);
            }
            [verb @ ("ends" | "dies"), parent] => {
                let stack = self.stack(if verb == "ends" {
                    "___x64_sys_exit_group"
                } else {
                    "_get_signal"
                });
                self.push(ms, who, wake(tid(parent), stack));
                run(self, tid(parent), Tid::IDLE);
                self.push(ms, who, leave(Tid::IDLE, TaskState::Dead, empty, None));
            }
            ["exits"] => self.push(ms, who, leave(Tid::IDLE, TaskState::Dead, empty, None)),
            ["is", name] => self.push(ms, who, EventKind::Named { pid: None, comm: name.into() }),
            ["in", stack] => {
                let stack = self.stack(stack);
                self.push(ms, who, EventKind::Sample { stack, period: Nanos(MS) });
            }
            ["lost"] => self.push(ms, who, EventKind::Lost { count: 1 }),
            ["end"] => self.push(ms, who, EventKind::End),
            _ => panic!("{words:?}"),
        }
    }

    fn feed<S: Sink>(&self, mut sink: S) -> S {
        self.events.iter().for_each(|event| sink.event(event, &self.stacks));
        sink
    }

    fn schedule(&self) -> Schedule {
        self.feed(History::new(Span::ALL, None)).finish(&self.stacks)
    }

    fn ask(&mut self, query: &Query) -> Result<Why, WhyError> {
        self.schedule().why(query, &mut self.stacks)
    }

    /// `MILLISECONDS KIND CHAIN STACK [BY]` for each cause.
    fn tell(&self, causes: &[Cause]) -> Vec<String> {
        let tell = |cause: &Cause| {
            let via: Vec<_> = cause.chain.iter().map(|link| link.comm.as_str()).collect();
            let frames: Vec<_> =
                self.stacks.frames(cause.end().stack).map(|f| f.function().to_string()).collect();
            let by = cause.by.as_ref().map_or("", |by| by.comm.as_str());
            let (ms, kind) = (cause.time.0 / MS, cause.kind.name());
            let text = format!("{ms} {kind} {} {} {by}", via.join(">"), frames.join("/"));
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        causes.iter().map(tell).collect()
    }

    fn causes(mut self) -> Vec<String> {
        let why = self.ask(&Query::default()).unwrap();
        self.tell(&why.causes)
    }
}

#[test]
fn a_chain_ends_at_the_timer_and_not_at_the_thread_that_it_interrupted() {
    let lines = "0 a blocks read; 0 b blocks read; 0 c blocks nap; 0 d blocks idle;
        90 e interrupted c; 90 c wakes b; 90 b wakes a; 95 e interrupted d; 100 a end";
    assert_eq!(Script::new("a b c d e", lines).causes(), ["90 timer a>b>c nap", "10 running a"]);
}

#[test]
fn each_holder_of_a_lock_pays_for_its_own_part() {
    // c sleeps while b holds the lock, and then takes it from under d's nose.
    let lines = "0 d blocks pthread_mutex_lock on m; 0 a blocks pthread_mutex_lock on m; 0 c blocks nap; 20 b in first; 30 e interrupted c;
        30 b wakes d; 30 d blocks pthread_mutex_lock on m; 50 c in second; 100 c wakes a; 100 a end";
    let causes = Script::new("a b c d e", lines).causes();
    assert_eq!(causes, ["70 running a>c second", "30 running a>b first"]);
}

#[test]
fn a_wait_for_the_cpu_is_split_between_those_who_had_it() {
    let lines =
        "0 y is hog; 10 a yields y; 50 a resumes y; 60 a yields y; 70 a resumes z; 70 a end";
    let causes = Script::new("a", lines).causes();
    assert_eq!(causes, ["40 runnable a hog", "20 running a", "10 runnable a [unknown]"]);
}

#[test]
fn before_its_birth_a_waker_stands_for_its_parent() {
    let lines =
        "0 a blocks read; 30 b in think; 60 b forks c; 70 c in work; 100 c wakes a; 100 a end";
    assert_eq!(
        Script::new("a b", lines).causes(),
        ["60 running a>c>b think", "40 running a>c work"]
    );
}

#[test]
fn a_job_that_another_outlasts_is_off_the_critical_path() {
    let build = |middle: &str, verb: &str| {
        let lines = format!(
            "0 a forks b; 0 a forks c; 0 a blocks wait; {middle} 40 b ends a;
            40 a blocks wait; 100 c {verb} a; 100 a end"
        );
        Script::new("a", &lines).causes()
    };
    assert_eq!(build("", "ends"), ["100 running a>c"]);
    let each_its_own = ["60 running a>c", "40 running a>b"];
    assert_eq!(build("", "dies"), each_its_own);
    assert_eq!(build("10 c blocks serve; 20 b wakes c;", "ends"), each_its_own);
}

#[test]
fn a_reused_tid_is_another_thread() {
    let lines = "0 a forks b; 10 b exits; 20 a forks b; 50 b exits; 60 a end";
    let why = Script::new("a", lines).ask(&Query::default()).unwrap();
    let walls: Vec<_> = why.threads.iter().map(|thread| thread.wall().0 / MS).collect();
    assert_eq!(walls, [60, 30, 10]);
}

#[test]
fn a_shell_keeps_its_name_for_the_time_before_it_execs() {
    let lines = "60 a is last; 100 a end";
    assert_eq!(Script::new("a", lines).causes(), ["60 running a", "40 running last"]);
}

#[test]
fn a_wakeup_before_the_switch_out_counts_only_if_no_other_follows() {
    let lines = "10 b nudges a; 10 a blocks read; 30 a resumes; 30 a end";
    assert_eq!(Script::new("a b", lines).causes(), ["20 runnable a read [idle]", "10 running a"]);
    let lines = "5 c nudges a; 10 a blocks read; 30 b wakes a; 30 a end";
    assert_eq!(Script::new("a b c", lines).causes(), ["20 running a>b", "10 running a"]);
}

#[test]
fn what_cannot_be_followed_says_why() {
    let lines =
        "0 z is far; 0 a blocks one; 40 z wakes a; 40 a blocks two; 50 a lost; 70 b wakes a;
        70 a blocks sync/_io_schedule; 90 b wakes a; 90 a blocks four; 100 a end";
    let mut script = Script::new("a b", lines);
    let why = script.ask(&Query::default()).unwrap();
    let expected = [
        "40 outside a one far",
        "30 unknown a two",
        "20 disk a sync/io_schedule",
        "10 unknown a four",
    ];
    assert_eq!(script.tell(&why.causes), expected);
    assert_eq!((why.hangs.len(), why.hangs[0].length), (1, Nanos(10 * MS)));
}

#[test]
fn running_time_goes_to_the_deepest_functions_that_hold_a_good_part_of_it() {
    let stacks = ["big/x/_k"; 6].into_iter().chain(["mid/p", "mid/q", "mid/r", "small"]);
    let samples: String = stacks.zip(1..).map(|(s, n)| format!("{n} a in main/{s};")).collect();
    let causes = Script::new("a", &format!("{samples} 100 a end")).causes();
    assert_eq!(
        causes,
        ["60 running a main/big/x", "30 running a main/mid", "10 running a main/small"]
    );
}

#[test]
fn a_busy_function_keeps_the_leaf_that_it_calls() {
    let lines = "1 a in main/scan; 2 a in main/scan/next; 3 a in main/scan/next; 100 a end";
    assert_eq!(Script::new("a", lines).causes(), ["100 running a main/scan"]);
}

const POOL: &str = "0 a blocks accept; 0 b blocks idle; 0 c blocks idle; 10 d wakes b;
    11 b blocks serve/query; 40 d wakes b; 41 b blocks serve/reply; 61 d wakes b; 62 b blocks idle;
    70 d wakes c; 70 c blocks serve/query; 75 d wakes c; 75 c blocks idle; 500 a end";

#[test]
fn within_keeps_each_stay_under_the_function_as_one_stall() {
    let mut script = Script::new("a b c d", POOL);
    let why = script.ask(&Query { within: Some("serve".into()), ..Query::default() }).unwrap();
    assert_eq!((why.total(), why.threads.len()), (Nanos(55 * MS), 2));
    assert_eq!(script.tell(&why.stalls[0].causes), ["49 running b>d", "1 running b"]);
    assert_eq!(why.stalls[1].span.length(), Nanos(5 * MS));
    let typo = script.ask(&Query { within: Some("serv".into()), ..Query::default() });
    assert!(typo.unwrap_err().to_string().ends_with("the nearest names are serve"));
}

#[test]
fn a_broken_stack_does_not_split_a_stall() {
    let lines =
        "10 a in serve/scan; 20 a in ?/stub; 30 a in serve/scan; 40 a in idle; 50 a in ?; 50 a end";
    let query = Query { within: Some("serve".into()), ..Query::default() };
    let why = Script::new("a", lines).ask(&query).unwrap();
    assert_eq!((why.stall_count, why.total()), (1, Nanos(30 * MS)));
}

#[test]
fn time_that_lacks_events_stays_in_its_stall_as_unknown() {
    let lines = "0 a blocks serve; 10 a lost; 30 b wakes a; 30 a blocks idle; 50 a end";
    let mut script = Script::new("a b", lines);
    let why = script.ask(&Query { within: Some("serve".into()), ..Query::default() }).unwrap();
    assert_eq!(script.tell(&why.stalls[0].causes), ["30 unknown a serve"]);
}

#[test]
fn the_trigger_ignores_idle_threads_and_short_stalls() {
    let script = Script::new("a b c d", POOL);
    let fired = |ms| {
        let query = Query { within: Some("serve".into()), min: Nanos(ms * MS), ..Query::default() };
        script
            .feed(Trigger::new(query))
            .fired(Timestamp(500 * MS), Nanos::ZERO)
            .map(|stall| (stall.comm, stall.tid, stall.length))
    };
    assert_eq!(fired(40), Some(("b".into(), tid("b"), Nanos(51 * MS))));
    assert_eq!(fired(60), None);
}

#[test]
fn blocked_time_runs_from_switch_out_to_switch_in() {
    let lines = "10 a blocks read; 30 b nudges a; 35 a resumes; 40 a yields z; 47 a resumes z;
        50 a blocks read; 100 a end";
    let mut script = Script::new("a b", lines);
    let profile = script.feed(BlockedTime::new(Span::ALL)).finish(&mut script.stacks).profile;
    let rows: Vec<_> = profile
        .rows
        .iter()
        .map(|r| (r.value / MS, r.waker.as_ref().unwrap().comm.as_str()))
        .collect();
    assert_eq!(rows, [(7, "[preempted]"), (25, "b"), (50, "[waiting]")]);
}

#[test]
fn a_condition_variable_is_not_handed_on() {
    let lines =
        "0 d blocks pthread_cond_wait on v; 0 a blocks pthread_cond_wait on v; 20 b in first;
        30 b wakes d; 50 c in second; 100 c wakes a; 100 a end";
    let mut script = Script::new("a b c d", lines);
    let why = script.ask(&Query::default()).unwrap();
    assert_eq!(script.tell(&why.causes), ["100 running a>c second"]);
    let on = why.causes[0].chain[0].on.as_ref().unwrap();
    assert_eq!((on.kind, on.name.as_str()), (ObjectKind::Condition, "v"));
}

/// The object of each cause's last link, with the cause's milliseconds and the number of other objects.
fn objects(lines: &str) -> Vec<(u64, String, usize)> {
    let why = Script::new("a", lines).ask(&Query::default()).unwrap();
    let object = |cause: &Cause| {
        let on = cause.end().on.as_ref()?;
        Some((cause.time.0 / MS, on.name.to_string(), on.others))
    };
    why.causes.iter().filter_map(object).collect()
}

#[test]
fn an_object_with_much_of_the_time_is_a_cause_of_its_own_and_the_rest_stay_together() {
    let small: String = (0..10)
        .map(|n| format!("{} a blocks read on /{n}; {} z wakes a;", 60 + 4 * n, 64 + 4 * n))
        .collect();
    let lines = format!("0 a blocks read on /big; 60 z wakes a; {small} 100 a end");
    assert_eq!(objects(&lines), [(60, "/big".into(), 0), (40, "/9".into(), 9)]);
}

#[test]
fn what_a_poll_reported_goes_to_that_wait_and_no_other() {
    let lines = "0 a blocks poll; 10 z wakes a; 10 a blocks poll; 40 z wakes a; 41 a yields z;
        42 a resumes z; 43 a polled /late; 50 a blocks epoll; 70 a polled /early; 70 z wakes a; 70 a end";
    assert_eq!(objects(lines), [(30, "/late".into(), 0), (20, "/early".into(), 0)]);
}

#[test]
fn a_link_has_the_title_of_its_time() {
    let lines =
        "0 b titled holds; 0 b blocks nap; 0 a blocks read; 90 e interrupted b; 90 b wakes a;
        91 b titled idle; 100 a end";
    let why = Script::new("a b", lines).ask(&Query::default()).unwrap();
    assert_eq!(why.causes[0].end().command.as_ref().unwrap().to_string(), "holds");
}

#[test]
fn a_sleep_keeps_its_cause_where_the_switch_in_is_not_reported() {
    let ask = |rest: &str| {
        let mut script =
            Script::new("a", &format!("0 a blocks nap; 60 e fires a; {rest} 100 a end"));
        let why = script.ask(&Query::default()).unwrap();
        (script.tell(&why.causes), why.uncounted)
    };
    let (causes, uncounted) = ask("100 a ran since 70; 100 a blocks nap;");
    assert_eq!(causes, ["60 timer a nap", "30 running a", "10 runnable a nap [idle]"]);
    assert_eq!(uncounted, 0);
    // Without the CPU time, as in another tool's trace, the switch counts as lost.
    assert_eq!(
        ask("100 a blocks nap;"),
        (vec!["60 timer a nap".into(), "40 unknown a nap".into()], 1)
    );
}

#[test]
fn a_wait_is_charged_to_the_names_of_its_time() {
    let lines = "0 a blocks read; 30 b wakes a; 40 a is later; 40 b is other; 50 a end";
    let mut script = Script::new("a b", lines);
    let profile = script.feed(BlockedTime::new(Span::ALL)).finish(&mut script.stacks).profile;
    let [row] = &profile.rows[..] else { panic!("{profile:?}") };
    assert_eq!((row.comm.as_str(), row.waker.as_ref().unwrap().comm.as_str()), ("a", "b"));
}

#[test]
fn a_long_wait_for_a_busy_lock_needs_only_the_budget_or_the_window() {
    let turn = |n: u64| {
        let (from, to) = if n.is_multiple_of(2) { ("b", "c") } else { ("c", "b") };
        format!("{n} {from} wakes {to}; {n} {from} blocks pthread_mutex_lock on m;")
    };
    let turns: String = (2..2000).map(turn).collect();
    let waits = "0 a blocks pthread_mutex_lock on m; 0 c blocks pthread_mutex_lock on m;";
    let mut script = Script::new("a b c", &format!("{waits} {turns} 2000 b wakes a; 2000 a end"));
    let history = script.feed(cramped(Span::ALL, usize::MAX));
    assert!(history.entries_in_memory() < 200, "{}", history.entries_in_memory());
    let why = history.finish(&script.stacks).why(&Query::default(), &mut script.stacks).unwrap();
    assert_eq!(script.tell(&why.causes), ["1001 running a>b", "999 running a>c"]);
    let window = Span { start: Timestamp(1000 * MS), end: Timestamp(1010 * MS) };
    assert!(script.feed(History::new(window, None)).entries_in_memory() < 400);
    assert!(script.feed(cramped(Span::ALL, 100)).spool_failure().is_some());
}

/// Any events at all, including ones that no kernel would send.
fn any_event() -> impl Strategy<Value = (i8, u32, u32, EventKind)> {
    let (tid, stack) = ((0..6u32).prop_map(Tid), (0..8u32).prop_map(StackId));
    let states = [TaskState::Runnable, TaskState::Sleeping, TaskState::Sleeping, TaskState::Dead];
    let state = proptest::sample::select(states.to_vec());
    let on = proptest::sample::select(vec![
        None,
        Some(object("m")),
        Some(object("n")),
        Some(object("/f")),
    ]);
    let kind = prop_oneof![
        12 => (tid.clone(), state.clone(), stack.clone(), on)
            .prop_map(|(next, state, stack, object)| EventKind::Switch { next, state, stack, object }),
        12 => (tid.clone(), stack.clone()).prop_map(|(target, stack)| {
            EventKind::Waking { target, context: WakeContext::Task, stack }
        }),
        4 => stack.clone().prop_map(|stack| EventKind::Sample { stack, period: Nanos(1) }),
        2 => tid.prop_map(|child| EventKind::Fork { child }),
        2 => (proptest::option::of(state), stack)
            .prop_map(|(state, stack)| EventKind::Traced { state, stack, object: None }),
        1 => Just(EventKind::WaitedOn { object: object("/g") }),
        1 => (0..900u64).prop_map(|since| EventKind::Resumed { since: Timestamp(since) }),
        1 => (0..900u64, 0..900u64)
            .prop_map(|(from, to)| EventKind::Ran { from: Timestamp(from), to: Timestamp(to) }),
        1 => "[ab]".prop_map(|comm| EventKind::Named { pid: None, comm: comm.into() }),
        1 => Just(EventKind::Lost { count: 1 }),
    ];
    (-2..12i8, 0..2u32, 0..6u32, kind)
}

fn random_script(steps: Vec<(i8, u32, u32, EventKind)>, selective: bool) -> Script {
    let mut script = Script { events: Vec::new(), stacks: Stacks::default() };
    script.stack("main/f/_io_schedule");
    script.stack("main/g/_asm_sysvec_apic_timer_interrupt");
    script.stack("main/___x64_sys_exit_group");
    script.stack("main/pthread_mutex_lock");
    if selective {
        script.push(0, Tid::IDLE, EventKind::Begin { subject: None });
    }
    let mut time = 0u64;
    for (step, cpu, tid, kind) in steps {
        time = time.saturating_add_signed(step.into());
        script.events.push(Event { time: Timestamp(time), cpu: Cpu(cpu), tid: Tid(tid), kind });
    }
    script
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        ..ProptestConfig::default()
    })]

    #[test]
    fn causes_always_add_up(
        steps in proptest::collection::vec(any_event(), 0..150),
        (selective, within, from) in (any::<bool>(), any::<bool>(), 0..100u64),
    ) {
        let mut script = random_script(steps, selective);
        let schedule = script.schedule();
        let sum = |causes: &[Cause]| causes.iter().map(|cause| cause.time).sum::<Nanos>();
        for tid in 1..6 {
            let query = Query {
                thread: Some(tid.to_string()),
                within: within.then(|| "f".into()),
                min: Nanos(1),
                window: Span { start: Timestamp(from), end: Timestamp(from + 500) },
            };
            let Ok(why) = schedule.why(&query, &mut script.stacks) else { continue };
            prop_assert_eq!(sum(&why.causes), why.total());
            prop_assert_eq!(why.profile.total(), why.total().0);
            prop_assert!(why.threads.iter().all(|thread| thread.wall() <= why.span.length()));
            prop_assert!(why.stalls.iter().all(|stall| sum(&stall.causes) == stall.span.length()));
            if let [only] = why.subjects() {
                let tracks = schedule.timeline(&why, &script.stacks).tracks;
                let marks = tracks.iter().flat_map(|track| &track.path);
                prop_assert_eq!(marks.map(|mark| mark.end - mark.start).sum::<Nanos>(), only.wall());
            }
        }
    }

    #[test]
    fn neither_the_spool_nor_a_full_disk_nor_the_window_changes_an_answer(
        steps in proptest::collection::vec(any_event(), 100..900),
        (within, from, room) in (any::<bool>(), 0..2000u64, prop_oneof![Just(usize::MAX), 0..900usize]),
    ) {
        let mut script = random_script(steps, false);
        let window = Span { start: Timestamp(from), end: Timestamp(from + 1500) };
        let query = Query { thread: Some("1".into()), within: within.then(|| "f".into()), min: Nanos(1), window };
        let schedules = [script.schedule(), script.feed(cramped(window, room)).finish(&script.stacks)];
        let [whole, spooled] = schedules.map(|schedule| {
            let why = schedule.why(&query, &mut script.stacks)?;
            Ok::<_, WhyError>((why.threads, why.causes, why.stall_count, why.longest))
        });
        prop_assert_eq!(whole, spooled);
    }
}
