//! Scripted traces with known answers, and random ones whose totals must add up.

use std::num::NonZeroU32;

use holdup_model::{
    Cpu, Event, EventKind, Gap, Location, LockId, Nanos, Sink, Space, StackId, Stacks, TaskState,
    Tid, Timestamp, WakeContext,
};
use proptest::prelude::*;

use super::{Cause, Query, Trigger, Why, WhyError};
use crate::sched::{BlockedTime, History, Span};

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

impl Script {
    /// The first of the traced threads is the subject. All run at first.
    fn new(traced: &str, lines: &str) -> Self {
        let mut script = Self { events: Vec::new(), stacks: Stacks::default() };
        script.push(0, Tid::IDLE, EventKind::Begin { subject: Some(tid(traced)) });
        for name in traced.split(' ') {
            script.push(0, tid(name), EventKind::Named { pid: None, comm: name.into() });
            script.push(0, tid(name), EventKind::Traced { state: None, stack: StackId::EMPTY });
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
        let leave = |next, state, stack, lock| EventKind::Switch { next, state, stack, lock };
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
            [verb @ ("blocks" | "locks"), stack] => {
                let lock = (verb == "locks").then_some(LockId(NonZeroU32::MIN));
                let stack = self.stack(stack);
                self.push(ms, who, leave(Tid::IDLE, TaskState::Sleeping, stack, lock));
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

    fn ask(&mut self, query: &Query) -> Result<Why, WhyError> {
        self.feed(History::default()).finish().why(query, &mut self.stacks)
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
    let lines = "0 d locks lock; 0 a locks lock; 0 c blocks nap; 20 b in first; 30 e interrupted c;
        30 b wakes d; 30 d locks lock; 50 c in second; 100 c wakes a; 100 a end";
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
    let (profile, _) = script.feed(BlockedTime::new(Span::ALL)).finish(&mut script.stacks);
    let rows: Vec<_> = profile
        .rows
        .iter()
        .map(|r| (r.value / MS, r.waker.as_ref().unwrap().comm.as_str()))
        .collect();
    assert_eq!(rows, [(7, "[preempted]"), (25, "b"), (50, "[waiting]")]);
}

/// Any events at all, including ones that no kernel would send.
fn any_event() -> impl Strategy<Value = (i8, u32, u32, EventKind)> {
    let (tid, stack) = ((0..6u32).prop_map(Tid), (0..7u32).prop_map(StackId));
    let states = [TaskState::Runnable, TaskState::Sleeping, TaskState::Sleeping, TaskState::Dead];
    let state = proptest::sample::select(states.to_vec());
    let lock = (0..3u32).prop_map(|id| NonZeroU32::new(id).map(LockId));
    let kind = prop_oneof![
        12 => (tid.clone(), state.clone(), stack.clone(), lock)
            .prop_map(|(next, state, stack, lock)| EventKind::Switch { next, state, stack, lock }),
        12 => (tid.clone(), stack.clone()).prop_map(|(target, stack)| {
            EventKind::Waking { target, context: WakeContext::Task, stack }
        }),
        4 => stack.clone().prop_map(|stack| EventKind::Sample { stack, period: Nanos(1) }),
        2 => tid.prop_map(|child| EventKind::Fork { child }),
        2 => (proptest::option::of(state), stack)
            .prop_map(|(state, stack)| EventKind::Traced { state, stack }),
        1 => (0..900u64, 0..900u64)
            .prop_map(|(from, to)| EventKind::Ran { from: Timestamp(from), to: Timestamp(to) }),
        1 => "[ab]".prop_map(|comm| EventKind::Named { pid: None, comm: comm.into() }),
        1 => Just(EventKind::Lost { count: 1 }),
    ];
    (-2..12i8, 0..2u32, 0..6u32, kind)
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
        let mut script = Script { events: Vec::new(), stacks: Stacks::default() };
        script.stack("main/f/_io_schedule");
        script.stack("main/g/_asm_sysvec_apic_timer_interrupt");
        script.stack("main/___x64_sys_exit_group");
        if selective {
            script.push(0, Tid::IDLE, EventKind::Begin { subject: None });
        }
        let mut time = 0u64;
        for (step, cpu, tid, kind) in steps {
            time = time.saturating_add_signed(step.into());
            script.events.push(Event { time: Timestamp(time), cpu: Cpu(cpu), tid: Tid(tid), kind });
        }
        let schedule = script.feed(History::default()).finish();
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
}
