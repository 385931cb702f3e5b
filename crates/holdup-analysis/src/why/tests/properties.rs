//! Random traces, whose totals must add up.

use proptest::prelude::*;

use super::*;

/// Any events at all, including ones that no kernel would send.
/// The last stack, number 8, is an event loop's.
fn any_event(last_stack: u32) -> impl Strategy<Value = (i8, u32, u32, EventKind)> {
    let (tid, stack) = ((0..6u32).prop_map(Tid), (0..=last_stack).prop_map(StackId));
    let states = [TaskState::Runnable, TaskState::Sleeping, TaskState::Sleeping, TaskState::Dead];
    let state = proptest::sample::select(states.to_vec());
    let on = proptest::sample::select(vec![
        None,
        Some(object("m")),
        Some(object(":80")),
        Some(object("/f")),
    ]);
    let kind = prop_oneof![
        12 => (tid.clone(), state.clone(), stack.clone(), on, any::<bool>())
            .prop_map(|(next, state, stack, object, quiet)| EventKind::Switch { next, state, stack, object, quiet }),
        12 => (tid.clone(), stack.clone(), 0..4usize).prop_map(|(target, stack, intake)| {
            EventKind::Waking { target, context: WakeContext::Task, stack, intake: Intake::ALL[intake] }
        }),
        2 => (0..900u64).prop_map(|at| EventKind::Asked { at: Timestamp(at), intake: Intake::Nothing }),
        2 => (0..900u64, stack.clone())
            .prop_map(|(due, stack)| EventKind::TimerDue { due: Timestamp(due), stack, behind_timer: false }),
        1 => (0..900u64, 0..900u64).prop_map(|(from, to)| {
            EventKind::Throttled { from: Timestamp(from), to: Timestamp(to), cgroup: object("/c") }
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

fn any_focus() -> impl Strategy<Value = Focus> {
    proptest::sample::select(vec![
        Focus::All,
        Focus::All,
        Focus::Within("f".into()),
        Focus::Busy,
        Focus::Late,
    ])
}

fn random_script(steps: Vec<(i8, u32, u32, EventKind)>, selective: bool) -> Script {
    let mut script = Script::default();
    script.stack("main/f/_io_schedule");
    script.stack("main/g/_asm_sysvec_apic_timer_interrupt");
    script.stack("main/___x64_sys_exit_group");
    script.stack("main/pthread_mutex_lock");
    script.stack("main/_ep_poll");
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
        steps in proptest::collection::vec(any_event(8), 0..150),
        (selective, focus, from) in (any::<bool>(), any_focus(), 0..100u64),
    ) {
        let mut script = random_script(steps, selective);
        let schedule = script.schedule();
        let sum = |causes: &[Cause]| causes.iter().map(|cause| cause.time).sum::<Nanos>();
        for tid in 1..6 {
            let query = Query {
                thread: Some(tid.to_string()),
                focus: focus.clone(),
                min: Nanos(1),
                window: Span { start: Timestamp(from), end: Timestamp(from + 500) },
                ..Query::default()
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
        steps in proptest::collection::vec(any_event(7), 100..900),
        (focus, from, room) in (prop_oneof![Just(Focus::All), Just(Focus::Within("f".into()))], 0..2000u64, prop_oneof![Just(usize::MAX), 0..900usize]),
    ) {
        let mut script = random_script(steps, false);
        let window = Span { start: Timestamp(from), end: Timestamp(from + 1500) };
        let query = Query { thread: Some("1".into()), focus: focus.clone(), min: Nanos(1), window, ..Query::default() };
        let schedules = [script.schedule(), script.feed(cramped(window, room)).finish(&script.stacks)];
        let [whole, spooled] = schedules.map(|schedule| {
            let why = schedule.why(&query, &mut script.stacks)?;
            Ok::<_, WhyError>((why.threads, why.causes, why.stall_count, why.longest))
        });
        prop_assert_eq!(whole, spooled);
    }
}
