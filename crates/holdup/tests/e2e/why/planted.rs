//! Stalls whose root cause is known.

use holdup_lab::{live, truth, workload};

use super::{
    Server, alone, causes, first_cause, list, number, stalls, sum, summaries, tracer, why,
};
use crate::run::{Run, assert_near, holdup, live_on_host, passes_through};

#[test]
fn a_chain_of_threads_ends_in_the_sleep_and_spares_the_bystander() {
    if !live() {
        return;
    }
    let run = why(&["--json"], &["chain"]);
    let cause = first_cause(&run, "timer", &["stalls", "middle", "sleeper"]);
    assert!(passes_through(&cause["stack"], &["named", "nap"]));
    assert!(passes_through(&cause["chain"][0]["stack"], &["main", "chain", "await_answers"]));
    assert!(passes_through(&cause["chain"][1]["stack"], &["relay"]));
    let report = run.json();
    let blamed =
        causes(&report).iter().filter(|c| c["comm"] == "bystander" && c["kind"] == "timer");
    assert_eq!(sum(blamed, "ns"), 0, "{}", summaries(causes(&report)));
}

#[test]
fn the_text_leads_with_the_answer_and_fits_a_screen() {
    if !live_on_host() {
        return;
    }
    let text = why(&[], &["chain"]).stdout;
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[2].ends_with("sleeper slept on a timer in nap"), "{text}");
    assert!(lines[3].contains("await_answers (stalls.c:"), "{text}");
    assert!(lines[5].contains("-> sleeper") && lines[5].contains("nap (stalls.c:"), "{text}");
    assert!(lines.len() <= 45 && lines.iter().all(|line| line.len() <= 100), "{text}");
}

#[test]
fn a_mutex_leads_to_the_function_that_its_holder_runs() {
    if !live() {
        return;
    }
    let cause = first_cause(&why(&["--json"], &["mutex"]), "running", &["stalls", "holder"]);
    assert!(passes_through(&cause["stack"], &["hold_and_burn", "rebuild_index"]), "{cause}");
    assert!(passes_through(&cause["chain"][0]["stack"], &["main", "look_up"]));
}

#[test]
fn each_holder_of_a_lock_is_charged_for_its_own_turn() {
    if !live() {
        return;
    }
    let run = why(&["--json", "--within", "look_up"], &["holders"]);
    let report = run.json();
    let charged = |name: &str| {
        let direct = serde_json::json!(["stalls", name]);
        sum(causes(&report).iter().filter(|cause| cause["via"] == direct), "ns")
    };
    let second = truth(&run.stderr, "second");
    assert_near(charged("second"), second, 15);
    assert_near(charged("first"), truth(&run.stderr, "planted") - second, 15);
}

#[test]
fn a_hog_is_named_as_the_one_that_had_the_cpu() {
    if !live() {
        return;
    }
    assert_eq!(first_cause(&why(&["--json"], &["hog"]), "runnable", &["stalls"])["by"], "hog");
}

#[test]
fn loopback_leads_to_the_servers_slow_function() {
    if !live() {
        return;
    }
    let cause = first_cause(&why(&["--json"], &["loopback"]), "running", &["stalls", "server"]);
    assert!(passes_through(&cause["stack"], &["serve", "slow_query"]), "{cause}");
}

#[test]
fn a_server_that_is_not_traced_is_outside_until_it_is_followed() {
    if !live() {
        return;
    }
    // In a guest, starting the client can take longer than its requests.
    let top = |flags: &[&str], kind: &str, key: &str| {
        let (_server, port) = Server::start(&stalls(&["server"]));
        let report =
            why(&[&["--json", "--within", "ask"], flags].concat(), &["client", &port]).json();
        let (first, all) = (&causes(&report)[0], summaries(causes(&report)));
        assert_eq!((&first["kind"], &first[key]), (&kind.into(), &"server".into()), "{all}");
        first.clone()
    };
    top(&[], "outside", "by");
    let followed = top(&["--follow"], "running", "comm");
    assert!(passes_through(&followed["stack"], &["main", "serve", "slow_query"]), "{followed}");
}

#[test]
fn within_drops_idle_workers_and_lists_the_slow_request() {
    if !live() {
        return;
    }
    let run = why(&["--json", "--within", "handle_request", "--min", "150ms"], &["pool"]);
    first_cause(&run, "timer", &["worker"]);
    let report = run.json();
    assert!(list(&report, "threads").iter().all(|thread| thread["comm"] == "worker"));
    let [stall] = list(&report, "stalls") else { panic!("{}", report["stalls"]) };
    assert_near(number(stall, "ns"), truth(&run.stderr, "planted"), 10);
    assert!(passes_through(&stall["causes"][0]["stack"], &["handle_request", "flush_log"]));
}

#[test]
fn a_hung_process_shows_where_each_thread_hangs() {
    if !live() {
        return;
    }
    let (hung, _) = Server::start(&stalls(&["hang"]));
    let trace =
        |flags: &[&str]| Run::of(tracer("why", flags).args(["-p", &hung.pid(), "--for", "300ms"]));
    let report = trace(&["--json"]).ok().json();
    assert_eq!(causes(&report)[0]["reason"], "still_blocked");
    for place in [["main", "look_up"], ["named", "never_returns"]] {
        let blocked = list(&report, "still_blocked");
        assert!(blocked.iter().any(|thread| passes_through(&thread["stack"], &place)), "{report}");
    }
    let gated = trace(&["--fail-over", "100ms"]);
    assert_eq!(gated.status, Some(3));
    assert!(gated.stdout.contains("never_returns (stalls.c:"), "{}", gated.stdout);

    let mistaken = trace(&["--thread", "nobody"]);
    assert_eq!(mistaken.status, Some(1));
    assert!(mistaken.stderr.contains("there are: holder, stalls"), "{}", mistaken.stderr);
    assert!(mistaken.stdout.contains("look_up"), "{}", mistaken.stdout);
}

#[test]
fn events_that_do_not_fit_are_counted_and_their_time_is_unknown() {
    if !live() {
        return;
    }
    let _alone = alone();
    let mut command = tracer("why", &["--json", "--buffer", "4K"]);
    let report = Run::of(command.args(["--", &workload("pingpong"), "5000"])).ok().json();
    assert!(number(&report, "lost") > 0);
    assert!(causes(&report).iter().any(|cause| cause["reason"] == "lost"));
}

#[test]
fn a_missing_target_or_a_misplaced_recording_is_a_usage_error() {
    holdup(&["why"]).refused(2, "say what to trace");
    holdup(&["offwake", "-o", "x.holdup", "--", "true"])
        .refused(2, "only record, why and requests");
}
