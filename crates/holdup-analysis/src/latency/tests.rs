use holdup_model::{Flags, Level, Tid, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const fn us(micros: u64) -> Nanos {
    Nanos::from_micros(micros)
}

fn step(micros: u64, kind: StepKind, name: &str) -> Step {
    let (time, caller) = (Timestamp(us(micros).0), Some(name.into()));
    Step {
        time,
        cpu: Some(Cpu(0)),
        tid: Tid(7),
        kind,
        name: name.into(),
        caller,
        ..Step::default()
    }
}

fn call(micros: u64, name: &str) -> Step {
    step(micros, StepKind::Call, name)
}

fn heading(micros: u64, entries: (u64, u64)) -> Option<Heading> {
    let (length, end) = (us(micros), Timestamp(us(micros).0));
    let section = Section { length, end, ..Section::default() };
    Some(Heading { section, entries, ..Heading::default() })
}

fn analyse(heading: Option<Heading>, steps: impl IntoIterator<Item = Step>) -> Latency {
    let mut sections = Sections::default();
    sections.begin(heading);
    steps.into_iter().for_each(|step| sections.step(step));
    sections.finish()
}

fn pauses(found: &Explained) -> Vec<(u64, &str)> {
    let pauses = found.longest_pauses().into_iter();
    pauses.map(|pause| (pause.length.micros(), pause.after.name.as_str())).collect()
}

#[test]
fn the_tracers_own_time_is_never_blamed() {
    let stack = step(900, StepKind::Stack(Default::default()), "");
    let steps =
        [call(0, "a"), call(30, "b"), call(90, "c"), call(150, "tracer_hardirqs_on"), stack];
    let found = analyse(heading(100, (5, 5)), steps).worst.unwrap();
    assert_eq!(pauses(&found), [(60, "b"), (30, "a")]);
    assert_eq!(found.afterwards, us(750));
}

#[test]
fn missing_entries_are_unseen_time_and_no_pause() {
    let hole = Step { kind: StepKind::Hole, ..Step::default() };
    let latency =
        analyse(heading(100, (9, 50)), [call(40, "a"), hole, call(70, "b"), call(75, "c")]);
    let found = latency.worst.unwrap();
    assert_eq!((pauses(&found), found.unseen), (vec![(5, "b")], us(95)));
    assert!(matches!(
        latency.loss.notes[0],
        holdup_model::Note::Latency(holdup_model::LatencyNote::CutInSection { .. })
    ));
}

#[test]
fn only_an_interrupt_that_came_later_is_nested() {
    let steps = [(0, "d.s", "a"), (5, "d.s", "b"), (9, "d..", "c"), (20, "d.h", "irq_enter_rcu")]
        .into_iter()
        .chain([(24, "d.h", "__sysvec_call_function"), (50, "d.h", "e"), (60, "d..", "f")])
        .map(|(at, flags, name)| Step { flags: Flags::parse(flags.as_bytes()), ..call(at, name) });
    let nested = analyse(heading(60, (7, 7)), steps).worst.unwrap().nested;
    let name = "call_function".into();
    assert_eq!(nested, [Nested { level: Level::Hardirq, name, at: us(20), length: us(30) }]);
}

#[test]
fn time_after_an_interrupt_belongs_to_what_it_interrupted() {
    let interrupt = |at| {
        [(at, "d..1", "irq_enter_rcu"), (at + 1, "d.h1", "handler"), (at + 3, "d..1", "way_out")]
    };
    let steps = [(0, "...1", "spin")].into_iter().chain([10, 50].map(interrupt).concat());
    let steps = (steps.chain([(100, "...1", "spin")]))
        .map(|(at, flags, name)| Step { flags: Flags::parse(flags.as_bytes()), ..call(at, name) });
    let found = analyse(heading(100, (8, 8)), steps).worst.unwrap();
    let sums: Vec<_> =
        found.by_function().iter().map(|row| (row.0.unwrap().as_str(), row.2.micros())).collect();
    assert_eq!(sums, [("spin", 94), ("handler", 4), ("irq_enter_rcu", 2)]);
}

#[test]
fn events_pair_up_but_not_across_a_loss_or_a_sleep() {
    let (off, on) = (StepKind::Begin(Hold::PreemptOff), StepKind::Finish(Hold::PreemptOff));
    let latency = analyse(
        None,
        [
            step(0, off, "lost"),
            step(0, StepKind::Hole, ""),
            step(500, on, "lost"),
            step(600, off, "real"),
            step(640, on, "real"),
            step(700, off, "schedule"),
            Step { tid: Tid::IDLE, ..step(710, StepKind::Event, "sched_switch") },
            step(9000, on, "schedule"),
        ],
    );
    assert_eq!(pauses(&latency.worst.unwrap()), [(40, "real")]);
    assert_eq!((latency.sites.len(), latency.apart[0].worst.length), (1, us(8300)));
}

#[test]
fn a_trace_explains_a_live_section_without_counting_it_again() {
    for (traced, explained) in [(1002, true), (400, false)] {
        let mut sections = Sections::live();
        sections.add(Section { length: us(400), ..Section::default() });
        sections.add(Section { length: us(1000), ..Section::default() });
        sections.begin(heading(traced, (2, 2)));
        [call(0, "a"), call(traced, "b")].into_iter().for_each(|step| sections.step(step));
        let latency = sections.finish();
        let worst = latency.worst.unwrap();
        assert_eq!(
            (worst.heading.is_some(), latency.loss.notes.is_empty()),
            (explained, explained)
        );
        assert_eq!(
            (latency.sites[0].count, latency.sites[0].worst.length),
            (2, worst.section.length)
        );
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    let kinds = prop::sample::select(vec![
        StepKind::Call,
        StepKind::Hole,
        StepKind::Switch,
        StepKind::Stack(Default::default()),
        StepKind::Begin(Hold::IrqsOff),
        StepKind::Finish(Hold::IrqsOff),
        StepKind::Measured(Hold::TimerThread, us(70)),
    ]);
    let names = prop::sample::select(vec!["a", "0", "tracer_hardirqs_on"]);
    (0..200u64, kinds, names).prop_map(|(at, kind, name)| step(at, kind, name))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_more_time_is_explained_than_the_section_took(
        steps in prop::collection::vec(any_step(), 0..30),
        traced: bool,
        written in 30..32u64,
    ) {
        let latency = analyse(heading(100, (30, written)).filter(|_| traced), steps);
        if let Some(found) = latency.worst {
            let paused: Nanos = found.pauses.iter().map(|pause| pause.length).sum();
            prop_assert!(paused + found.unseen <= found.section.length);
            prop_assert_eq!(found.section.length, latency.sites[0].worst.length);
        }
    }
}
