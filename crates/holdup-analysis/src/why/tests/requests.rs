//! Requests: where they start and end, and whose time a shared thread's is.

use holdup_model::{Act, Nanos, Note, RequestNote, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{MS, Script, cramped};
use crate::sched::Span;
use crate::why::{Cause, RequestQuery, Requests};

/// `takes <1 5` reads what arrived at 5, `answers <1 24` writes 24 bytes, and `returns <1 5`
/// ends a write that began at 5.
pub fn act(verb: &str, ms: u64, number: &[&str]) -> Option<Act> {
    let number = number.first().and_then(|word| word.parse::<u64>().ok());
    Some(match verb {
        "accepts" => Act::Accepted,
        "takes" => {
            Act::Read { arrived: Some(Timestamp(number.unwrap_or(ms) * MS)), is_crossing: false }
        }
        "answers" => Act::Wrote {
            began: Timestamp(ms * MS),
            bytes: number.unwrap_or(1) as u32,
            was_preempted: false,
        },
        "returns" => Act::Wrote { began: Timestamp(number? * MS), bytes: 1, was_preempted: false },
        "closes" => Act::Closed,
        "asks" => Act::Asked,
        "delivers" => Act::Answered,
        "hears" => Act::Heard,
        _ => return None,
    })
}

/// How a loop begins, so that it is known to be one.
const LOOP: &str = "1 a blocks loop/_ep_poll <1; 2 z wakes a";

fn requests(script: &mut Script) -> Requests {
    script.schedule().requests(&RequestQuery::default(), 9, &mut script.stacks).unwrap()
}

fn lengths(lines: &str) -> Vec<u64> {
    let found = requests(&mut Script::new("a", lines));
    found.worst.iter().map(|request| request.stall.span.length().0 / MS).collect()
}

/// The causes of the one request on the first connection.
fn explain(traced: &str, lines: &str) -> Vec<String> {
    let mut script = Script::new(traced, &format!("{LOOP}; {lines}"));
    let found = requests(&mut script);
    let causes = &found.worst.iter().find(|it| it.peer.as_str() == "<1").unwrap().stall.causes;
    let mark =
        |(text, cause): (String, &Cause)| if cause.for_other { text + " other" } else { text };
    script.tell(causes).into_iter().zip(causes).map(mark).collect()
}

#[test]
fn a_request_runs_from_its_first_arrival_to_its_last_write() {
    let two = "5 a takes <1 2; 6 a takes <1; 8 a answers <1; 12 a answers <1; 30 a takes <1; 33 a answers <1";
    assert_eq!(lengths(two), [10, 3]);
    // A greeting, and bytes that get no reply.
    assert_eq!(
        lengths("1 a answers <1; 5 a takes <1; 7 a answers <1; 9 a takes <1; 10 a closes <1"),
        [2]
    );
    // TLS says farewell when an idle connection is closed, but a reply may end in as many bytes.
    assert_eq!(lengths("5 a takes <1; 7 a answers <1; 900 a answers <1 24; 901 a closes <1"), [2]);
    assert_eq!(lengths("5 a takes <1; 7 a answers <1; 9 a answers <1 24; 20 a takes <1"), [4]);
}

#[test]
fn a_write_that_returns_after_the_next_request_was_read_answers_its_own() {
    let overtaken = "2 a takes <1; 11 a takes <1 10; 12 b returns <1 9";
    assert_eq!(lengths(&format!("{overtaken}; 15 b answers <1")), [8, 5]);
    // It is the second part of its reply.
    let second = overtaken.replace("; 11", "; 3 b answers <1; 11");
    assert_eq!(lengths(&format!("{second}; 15 b answers <1")), [8, 5]);
    assert_eq!(lengths(&second), [8]);
    // Both requests come in parts, and the next one has even been answered.
    let parts = "2 a takes <1; 4 a takes <1; 10 a takes <1; 11 a takes <1; 15 a answers <1; 30 b returns <1 9";
    assert_eq!(lengths(parts), [8, 5]);
}

#[test]
fn overlaps_and_losses_leave_requests_out_and_say_so() {
    let notes = |lines: &str| {
        let found = requests(&mut Script::new("a", lines));
        (found.count, found.loss.notes)
    };
    let once = "2 a takes <1; 5 a answers <1; 6 a takes <1 4; 7 a answers <1; 9 a takes <1; 10 a answers <1";
    assert_eq!(notes(once), (1, vec![Note::from(RequestNote::Overlapping { count: 2 })]));
    let often =
        format!("{once}; 11 a takes <1 9; 12 a answers <1; 13 a takes <1 11; 14 a answers <1");
    assert_eq!(
        notes(&often),
        (0, vec![RequestNote::Multiplexed { connections: 1, exchanges: 5 }.into()])
    );
    assert_eq!(notes(&format!("1 a accepts <1; {once}")).0, 3);
    assert_eq!(
        notes("2 a takes <1; 3 a lost; 5 a answers <1"),
        (0, vec![RequestNote::Incomplete { count: 1 }.into()])
    );
}

#[test]
fn a_loop_that_is_busy_with_another_request_says_so() {
    let lines = "2 a takes <2; 2 a blocks loop/nap; 40 z interrupted a; 40 a takes <1 10; 43 a answers <2; 43 a answers <1";
    assert_eq!(explain("a", lines), ["30 timer a loop/nap other", "3 running a"]);
}

#[test]
fn a_request_that_the_loop_has_put_aside_does_not_wait_for_the_others() {
    let aside =
        "2 a takes <1; 2 a blocks loop/_ep_poll <2; 10 z wakes a; 10 a takes <2; 30 a answers <2";
    let by_timer =
        format!("{aside}; 30 a blocks loop/_ep_poll; 52 z interrupted a; 52 a answers <1");
    assert_eq!(explain("a", &by_timer), ["50 timer a loop/ep_poll"]);
    let by_client = format!(
        "{aside}; 30 a blocks loop/_ep_poll <2; 52 z wakes a; 52 a answers <1; 53 a takes <2"
    );
    assert_eq!(explain("a", &by_client), ["50 unknown a loop/ep_poll"]);
}

#[test]
fn an_upstreams_answer_is_followed_though_the_loop_never_slept() {
    let lines = "2 a takes <1; 2 a asks :9; 2 b blocks query; 3 a takes <2; 42 z interrupted b; 42 b delivers :9; \
        47 a answers <2; 47 a hears :9; 47 a answers <1";
    assert_eq!(explain("a b", lines), ["40 timer a>b query", "5 running a other"]);
    let untraced = lines.replace("2 b blocks query; ", "").replace("42 z interrupted b; ", "");
    assert!(explain("a", &untraced)[0].starts_with("40 outside a"));
}

#[test]
fn a_small_function_that_only_the_slow_ones_run_comes_before_a_large_common_one() {
    let request = |number: u64| {
        let (start, length) = (number * 100 + 1, if number == 50 { 55 } else { 50 });
        let function = |ms| if ms > 50 { "rare" } else { "common" };
        let samples: String = (1..=length)
            .map(|ms| format!("{} a in serve/{}; ", start + ms, function(ms)))
            .collect();
        format!("{start} a takes <1; {samples}{} a answers <1", start + length)
    };
    let mut script = Script::new("a", &(0..100).map(request).collect::<Vec<_>>().join(";"));
    let found = requests(&mut script);
    assert_eq!(script.tell(&[found.causes[0].cause.clone()]), ["5 running a serve/rare"]);
    assert_eq!((found.slow.count, found.causes[0].typical), (1, Nanos::ZERO));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), ..ProptestConfig::default() })]

    #[test]
    fn whatever_happens_the_causes_add_up_and_the_spool_changes_nothing(steps in prop::collection::vec((0..3u64, 0..3usize, 0..15usize, 1..4u8), 1..150)) {
        let mut now = 0;
        let lines: Vec<_> = steps.into_iter().map(|(step, who, what, socket)| {
            now += step;
            let verbs = ["takes <#", "takes <#", "answers <#", "answers <#", "accepts <#", "asks :1#", "delivers :1#", "hears :1#",
                "blocks loop/_ep_poll <#", "blocks lock", "wakes a", "wakes b", "interrupted a", "closes <#", "returns <# @"];
            let verb = verbs[what].replace('#', &socket.to_string()).replace('@', &now.saturating_sub(3).to_string());
            format!("{now} {} {verb}", ["a", "a", "b"][who])
        }).collect();
        let mut script = Script::new("a b", &format!("{}; {} a end", lines.join(";"), now + 1));
        let found = requests(&mut script);
        for request in &found.worst {
            prop_assert_eq!(request.stall.causes.iter().map(|it| it.time).sum::<Nanos>(), request.stall.span.length());
        }
        prop_assert_eq!(found.causes.iter().map(|it| it.cause.time).sum::<Nanos>(), found.slow.mean);
        prop_assert_eq!(found.causes.iter().map(|it| it.typical).sum::<Nanos>(), found.typical.mean);
        let spooled = script.feed(cramped(Span::ALL, usize::MAX)).finish(&script.stacks);
        let again = spooled.requests(&RequestQuery::default(), 9, &mut script.stacks).unwrap();
        prop_assert_eq!(format!("{:?}", again.worst), format!("{:?}", found.worst));
    }
}
