//! Each rule that goes beyond wakeups, beside the cases where it must not apply.

use super::*;
use crate::why::Detail;

fn why(traced: &str, lines: &str, focus: Focus) -> (Vec<String>, Why) {
    let mut script = Script::new(traced, lines);
    let why = script.ask(&Query { focus, ..Query::default() }).unwrap();
    (script.tell(&why.causes), why)
}

/// `a` waits in two slices of 40 ms, and then for 20 ms until `b` wakes it.
fn slices(first: &str, between: &str, last: &str) -> Vec<String> {
    let lines = format!(
        "0 a blocks {first}; 40 e interrupted a; 40 a blocks {first}; 80 e interrupted a; {between}
        80 a blocks {last}; 100 b wakes a; 100 a end"
    );
    Script::new("a b c", &lines).causes()
}

#[test]
fn slices_that_time_out_belong_to_the_waker_of_the_last() {
    assert_eq!(slices("pop on q", "", "pop on q"), ["100 running a>b"]);
    let (_, found) = why(
        "a b",
        "0 a blocks pop on q; 40 e interrupted a; 40 a blocks pop on q; 50 b wakes a; 50 a end",
        Focus::All,
    );
    assert!(found.causes[0].inferred);
    let unseen =
        "0 a blocks pop on q; 40 a resumes y; 40 a blocks pop on q; 50 b wakes a; 50 a end";
    assert_eq!(why("a b", unseen, Focus::All).0, ["50 running a>b"]);
}

#[test]
fn slices_are_not_joined_across_a_send_a_wakeup_another_place_another_object_or_a_sleep() {
    let apart = ["80 timer a pop", "20 running a>b"];
    assert_eq!(slices("pop on q", "80 a sends;", "pop on q"), apart);
    assert_eq!(slices("pop on q", "80 a nudges c;", "pop on q"), apart);
    assert_eq!(slices("pop on q", "", "other on q"), apart);
    assert_eq!(slices("pop on q", "", "pop on r"), apart);
    assert_eq!(
        slices("nap/_do_nanosleep", "", "nap/_do_nanosleep"),
        ["80 timer a nap/do_nanosleep", "20 running a>b"]
    );
    let works =
        "0 a blocks pop on q; 80 e interrupted a; 85 a blocks pop on q; 100 b wakes a; 100 a end";
    assert_eq!(
        Script::new("a b", works).causes(),
        ["80 timer a pop", "15 running a>b", "5 running a"]
    );
}

#[test]
fn a_wait_that_only_times_out_says_how_often_and_on_what() {
    let lines: String = (0..3)
        .map(|n| format!("{} a blocks get on :80; {} e interrupted a;", n * 10, n * 10 + 10))
        .collect();
    let (told, found) = why("a", &format!("{lines} 30 a blocks get on :80; 35 a end"), Focus::All);
    let cause = &found.causes[0];
    assert_eq!(
        (told, cause.detail, cause.timeouts),
        (vec!["35 timer a get".to_owned()], Some(Detail::Timeout), 3)
    );
    assert_eq!((cause.end().on.as_ref().unwrap().name.as_str(), cause.inferred), (":80", false));
}

/// `a` asks the proxy `p`, which asks `u`. Another client, `c`, wakes the proxy meanwhile.
fn proxied(reply: &str) -> Vec<String> {
    let lines = format!(
        "0 u blocks read; 0 p blocks loop/_ep_poll; 0 c blocks nap; 0 a wakes p; 0 a blocks recv on :80; 0 p reads 1;
        0 p wakes u; 0 p blocks loop/_ep_poll; 0 u blocks slow; 90 e interrupted c; 90 p polled <c; 90 c wakes p;
        90 p blocks loop/_ep_poll; 100 e interrupted u; {reply} 100 p wakes a; 100 a end"
    );
    Script::new("a p u c", &lines).causes()
}

#[test]
fn a_request_waits_for_what_made_the_proxy_reply() {
    assert_eq!(
        proxied("100 p polled :81; 100 p asked 0; 100 u wakes p;"),
        ["100 timer a>p>u slow"]
    );
    assert_eq!(proxied("100 p polled /eventfd; 100 u wakes p;"), ["100 timer a>p>u slow"]);
}

#[test]
fn a_reply_that_finds_the_proxy_awake_blames_nobody() {
    assert_eq!(
        proxied("100 p polled <c; 100 c wakes p; 100 p reads 2;"),
        ["100 unknown a>p loop/ep_poll"]
    );
}

#[test]
fn each_step_of_a_request_keeps_its_own_upstream() {
    let lines = "0 p blocks loop/_ep_poll; 0 a wakes p; 0 a blocks recv on :80; 0 p reads 1; 0 p blocks loop/_ep_poll;
        0 y is first; 0 z is second; 20 p polled <c; 20 c wakes p; 20 p blocks loop/_ep_poll;
        30 p polled :81; 30 p asked 0; 30 y wakes p; 30 p blocks loop/_ep_poll;
        100 p polled :82; 100 p asked 30; 100 z wakes p; 100 p wakes a; 100 a end";
    assert_eq!(
        Script::new("a p c", lines).causes(),
        ["70 outside a>p loop/ep_poll second", "30 outside a>p loop/ep_poll first"]
    );
}

#[test]
fn a_loop_that_serves_no_request_keeps_each_of_its_wakers() {
    let lines = "0 a blocks read on /pipe; 0 p reads 1; 0 p blocks loop/_ep_poll; 30 p polled /x; 30 b wakes p;
        30 p blocks loop/_ep_poll; 100 p polled /y; 100 c wakes p; 100 p wakes a; 100 a end";
    assert_eq!(Script::new("a p b c", lines).causes(), ["70 running a>p>c", "30 running a>p>b"]);
}

const LOOP: &str = "0 a blocks main/_ep_poll; 40 a polled <c; 40 z wakes a; 41 a blocks main/handle/query/_ep_poll;
    51 a polled :81; 51 z wakes a; 60 a blocks main/_ep_poll; 200 e interrupted a; 205 a blocks main/_ep_poll; 300 a end";

#[test]
fn the_outermost_repeated_wait_is_idle_and_busy_keeps_the_rest() {
    let (_, all) = why("a", LOOP, Focus::All);
    assert_eq!((all.idle(), all.stall_count, all.longest), (Nanos(275 * MS), 1, Nanos(140 * MS)));
    let (_, busy) = why("a", LOOP, Focus::Busy);
    assert_eq!(
        busy.stalls.iter().map(|stall| stall.span.length().0 / MS).collect::<Vec<_>>(),
        [20, 5]
    );
    let fired = |ms| {
        let query = Query { focus: Focus::Busy, min: Nanos(ms * MS), ..Query::default() };
        Script::new("a", LOOP)
            .feed(Trigger::new(query))
            .fired(Timestamp(300 * MS), Nanos::ZERO)
            .map(|stall| stall.length.0 / MS)
    };
    assert_eq!((fired(15), fired(25)), (Some(20), None));
}

#[test]
fn waiting_for_ones_own_work_or_further_down_a_chain_is_never_idle() {
    let idle = |traced, lines| why(traced, lines, Focus::All).1.idle();
    let client = "0 a blocks main/_do_sys_poll on :80; 10 z wakes a; 15 a blocks main/_do_sys_poll on :80; 30 z wakes a; 30 a end";
    let builder = "0 a forks b; 0 a blocks pop on q; 10 b wakes a; 15 a blocks pop on q; 30 b wakes a; 30 a end";
    let holder = "0 a blocks lock on m; 0 b blocks main/_ep_poll; 10 b polled <c; 10 z wakes b; 11 b blocks main/_ep_poll;
        30 b polled <c; 30 z wakes b; 30 b wakes a; 30 a end";
    let once = "0 a blocks main/_ep_poll; 30 a end";
    assert_eq!(
        [idle("a", client), idle("a", builder), idle("a b", holder), idle("a", once)],
        [Nanos::ZERO; 4]
    );
}

#[test]
fn a_loop_that_is_stuck_for_good_is_a_stall() {
    assert_eq!(why("a", "10 a in spin; 300 a end", Focus::Busy).1.longest, Nanos(300 * MS));
    assert_eq!(
        why("a", "0 a blocks read on /fifo; 300 a end", Focus::Busy).1.longest,
        Nanos(300 * MS)
    );
}

#[test]
fn lateness_is_apart_from_the_sleep_and_only_kernel_code_is_blamed() {
    let lines = |beneath| {
        format!(
            "0 y is hog; 0 a blocks nap; 70 a due 10 {beneath}; 70 e fires a; 75 a resumes y; 80 a end"
        )
    };
    let (all, _) = why("a", &lines("_write/_culprit/__raw_spin_unlock"), Focus::All);
    assert_eq!(all[..2], ["60 timer a nap culprit", "10 timer a nap"]);
    let (late, found) = why("a", &lines(""), Focus::Late);
    assert_eq!(
        (late[0].as_str(), found.longest),
        ("60 timer a nap [firmware or hypervisor]", Nanos(65 * MS))
    );
    let query = Query { focus: Focus::Late, min: Nanos(MS), ..Query::default() };
    let fired = Script::new("a", &lines(""))
        .feed(Trigger::new(query))
        .fired(Timestamp(80 * MS), Nanos::ZERO);
    assert_eq!(fired.unwrap().length, Nanos(65 * MS));
}

#[test]
fn a_slices_late_timer_is_lateness_only_when_that_is_asked_for() {
    let lines = "0 a blocks pop on q; 40 a due 30; 40 e fires a; 40 a resumes y; 40 a blocks pop on q; 50 b wakes a; 50 a end";
    assert_eq!(why("a b", lines, Focus::All).0, ["50 running a>b"]);
    let (_, found) = why("a b", lines, Focus::Late);
    assert_eq!(
        (found.causes[0].detail, found.causes[0].time),
        (Some(Detail::Late), Nanos(10 * MS))
    );
}

#[test]
fn only_the_throttled_part_of_a_wait_for_the_cpu_is_the_quotas() {
    let (told, found) = why(
        "a",
        "0 y is neighbour; 10 a yields y; 90 a throttled 0 80; 90 a resumes y; 90 a end",
        Focus::All,
    );
    assert_eq!(
        (told[0].as_str(), found.causes[0].detail),
        ("70 runnable a", Some(Detail::Throttled))
    );
    assert!(told.contains(&"10 runnable a neighbour".to_owned()), "{told:?}");
}

#[test]
fn the_kernels_own_causes_are_named_whoever_ends_them() {
    let detail = |stack| {
        why("a b", &format!("0 a blocks f/{stack}; 50 b wakes a; 50 a end"), Focus::All).1.causes[0]
            .detail
    };
    assert_eq!(detail("_mem_cgroup_handle_over_high/_shrink_node"), Some(Detail::MemoryLimit));
    assert_eq!(detail("_filemap_fault/_try_to_free_pages"), Some(Detail::Reclaim));
    assert_eq!(detail("_filemap_fault/_io_schedule"), Some(Detail::PageFault));
    assert_eq!(detail("_balance_dirty_pages_ratelimited_flags"), None);
    let minor = why("a", "5 a in f/_filemap_fault; 10 a end", Focus::All).1;
    assert_eq!(minor.causes[0].detail, None);
}

#[test]
fn a_gil_that_is_dropped_on_request_leads_to_the_only_thread_that_can_have_had_it() {
    let first = |lines: &str| {
        let start = "0 a joins 1; 0 b joins 1; 0 c joins 1; 0 a blocks take !gil";
        Script::new("a b c", &format!("{start}; {lines}; 9 a end")).causes().remove(0)
    };
    let got_it = "6 z interrupted a; 6 a blocks nap";
    assert_eq!(first(&format!("0 c blocks nap; {got_it}")), "6 running a>b");
    assert_eq!(first(got_it), "6 timer a take");
    assert_eq!(first("6 z interrupted a; 6 a blocks mutex !gil; 7 c wakes a"), "7 running a>c");
}
