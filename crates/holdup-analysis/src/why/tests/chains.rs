//! Scripted traces with known answers.

use super::*;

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
    let why =
        script.ask(&Query { focus: Focus::Within("serve".into()), ..Query::default() }).unwrap();
    assert_eq!((why.total(), why.threads.len()), (Nanos(55 * MS), 2));
    assert_eq!(script.tell(&why.stalls[0].causes), ["49 running b>d", "1 running b"]);
    assert_eq!(why.stalls[1].span.length(), Nanos(5 * MS));
    let typo = script.ask(&Query { focus: Focus::Within("serv".into()), ..Query::default() });
    assert!(typo.unwrap_err().to_string().ends_with("the nearest names are serve"));
}

#[test]
fn a_broken_stack_does_not_split_a_stall() {
    let lines =
        "10 a in serve/scan; 20 a in ?/stub; 30 a in serve/scan; 40 a in idle; 50 a in ?; 50 a end";
    let query = Query { focus: Focus::Within("serve".into()), ..Query::default() };
    let why = Script::new("a", lines).ask(&query).unwrap();
    assert_eq!((why.stall_count, why.total()), (1, Nanos(30 * MS)));
}

#[test]
fn time_that_lacks_events_stays_in_its_stall_as_unknown() {
    let lines = "0 a blocks serve; 10 a lost; 30 b wakes a; 30 a blocks idle; 50 a end";
    let mut script = Script::new("a b", lines);
    let why =
        script.ask(&Query { focus: Focus::Within("serve".into()), ..Query::default() }).unwrap();
    assert_eq!(script.tell(&why.stalls[0].causes), ["30 unknown a serve"]);
}

#[test]
fn the_trigger_ignores_idle_threads_and_short_stalls() {
    let script = Script::new("a b c d", POOL);
    let fired = |ms| {
        let query =
            Query { focus: Focus::Within("serve".into()), min: Nanos(ms * MS), ..Query::default() };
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
