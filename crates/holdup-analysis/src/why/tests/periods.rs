//! One trace, charged a period at a time from no more events than the horizon keeps.

use proptest::prelude::*;

use super::*;
use crate::sched::ThreadStates;
use crate::why::Periods;

/// The causes of the periods that have these ends. The last one ends the trace.
fn charge(script: &mut Script, query: Query, ends: &[u64], horizon: u64) -> Vec<Vec<Cause>> {
    let (mut periods, mut all) = (Periods::new(query), Vec::new());
    for &end in ends {
        let start = periods.charged() - Nanos(horizon * MS);
        let horizon = if ends.last() == Some(&end) { 0 } else { horizon };
        let (end, mut states) = (Timestamp(end * MS), ThreadStates::default());
        let (old, kept): (Vec<_>, Vec<_>) =
            script.events.iter().filter(|event| event.time < end).partition(|it| it.time < start);
        old.into_iter().for_each(|event| states.event(event));
        let last = Event { time: end, cpu: Cpu(0), tid: Tid::IDLE, kind: EventKind::End };
        let mut history = History::new(Span::ALL, None);
        for event in states.snapshot(start).iter().chain(kept).chain([&last]) {
            history.event(event, &script.stacks);
        }
        let schedule = history.finish(&script.stacks);
        let charged = periods.charge(&schedule, Nanos(horizon * MS), |_| (), &mut script.stacks);
        all.push(charged.unwrap().groups.into_iter().flat_map(|group| group.1).collect());
    }
    all
}

fn told(lines: &str, query: Query, ends: &[u64], horizon: u64) -> Vec<Vec<String>> {
    let mut script = Script::new("a b", lines);
    charge(&mut script, query, ends, horizon).iter().map(|causes| script.tell(causes)).collect()
}

fn of_a() -> Query {
    Query { thread: Some("a".into()), ..Query::default() }
}

const LONG_WAIT: &str = "10 a blocks wait; 10 b blocks nap; 330 z interrupted b; 330 b wakes a";

#[test]
fn a_wait_that_spans_periods_goes_to_its_cause_when_it_ends() {
    let periods = told(LONG_WAIT, of_a(), &[100, 200, 300, 400], 1000);
    let last = ["320 timer a>b nap", "70 running a"];
    assert_eq!(periods, [&["10 running a"][..], &[], &[], &last]);
}

#[test]
fn what_is_older_than_the_horizon_is_still_blocked() {
    let periods = told(LONG_WAIT, of_a(), &[100, 200, 300, 400], 150);
    let last = ["180 timer a>b nap", "70 running a"];
    assert_eq!(
        periods,
        [&["10 running a"][..], &["40 unknown a wait"], &["100 unknown a wait"], &last]
    );
}

#[test]
fn a_worker_that_is_stuck_beyond_the_horizon_stays_a_subject() {
    let lines = "0 a blocks main/_ep_poll; 0 b blocks work/_ep_poll; 10 z wakes b; 10 b blocks work/read on /f";
    let busy = Query { focus: Focus::Busy, ..Query::default() };
    let periods = told(lines, busy, &[100, 200, 300, 400], 50);
    let stuck = |ms| vec![format!("{ms} unknown b work/read")];
    assert_eq!(periods, [stuck(40), stuck(100), stuck(100), stuck(150)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(19), ..ProptestConfig::default() })]

    #[test]
    fn the_periods_add_up_to_the_wall_time(
        waits in proptest::collection::vec((1..40u64, 1..300u64, 0..3usize), 1..20),
        (every, horizon) in (5..200u64, 0..400u64),
    ) {
        let (mut lines, mut now) = (Vec::new(), 0);
        for (runs, waits, how) in waits {
            let (begins, ends) = [
                ("a blocks read", "b wakes a"),
                ("a blocks poll on m", "z interrupted a"),
                ("a yields z", "a resumes z"),
            ][how];
            lines.extend([format!("{} {begins}", now + runs), format!("{} {ends}", now + runs + waits)]);
            now += runs + waits;
        }
        let ends: Vec<_> = (1..=now / every + 1).map(|period| period * every).collect();
        let periods = charge(&mut Script::new("a b", &lines.join(";")), of_a(), &ends, horizon);
        let sum: Nanos = periods.iter().flatten().map(|cause| cause.time).sum();
        prop_assert_eq!(sum, Nanos(ends[ends.len() - 1] * MS));
    }
}
