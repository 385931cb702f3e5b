//! Event loops that one call holds up.

use std::time::Duration;

use holdup_lab::installed;

use super::{explain, explain_with, leads_with, share};
use crate::record::path;
use crate::run::{Run, holdup, live_on_host};
use crate::why::{alone, list, number, tracer};

/// Its loop spins for as many milliseconds as its argument says, half-way through a second of ticks.
const NODE: &str = "
    function parseReport(ms) { const end = Date.now() + ms; while (Date.now() < end); }
    const ticks = setInterval(() => {}, 20);
    setTimeout(() => parseReport(Number(process.argv[1])), 500);
    setTimeout(() => clearInterval(ticks), 1200);
    console.log();";

const ASYNCIO: &str = "
import asyncio, time
async def main():
    for tick in range(60):
        await asyncio.sleep(0.02)
        if tick == 30:
            time.sleep(0.3)
asyncio.run(main())";

fn attach_to_node(command: &str, flags: &[&str], spin: &str) -> Run {
    let _alone = alone();
    let words = ["chrt", "--rr", "1", "node", "-e", NODE, spin].map(String::from);
    let (node, _) = crate::why::Server::start(&words);
    Run::of(tracer(command, flags).args(["-p", &node.pid(), "--for", "700ms"]))
}

#[test]
fn a_loop_that_is_stuck_on_the_cpu_is_a_stall_and_an_idle_one_is_not() {
    if !live_on_host() || !installed("node") {
        return;
    }
    let flags = ["--busy", "--fail-over", "100ms"];
    let stuck = attach_to_node("why", &flags, "300");
    leads_with(&stuck, &["node ran"]);
    assert_eq!(stuck.status, Some(3), "{}", stuck.stderr);
    attach_to_node("why", &flags, "0").ok();
}

#[test]
fn the_flight_recorder_fires_for_a_busy_loop_only() {
    if !live_on_host() || !installed("node") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "stall.holdup");
    let flags = ["-o", &file, "--last", "2s", "--trigger", "100ms", "--busy"];
    let calm = attach_to_node("record", &flags, "0").ok();
    assert!(calm.stderr.contains("no stall was longer"), "{}", calm.stderr);
    let stuck = attach_to_node("record", &flags, "300").ok();
    assert!(stuck.stderr.contains("node (tid"), "{}", stuck.stderr);
    let report = holdup(&["report", "--json", "--busy", &file]).ok().json();
    assert!(number(&list(&report, "stalls")[0], "ns") >= 290_000_000, "{}", report["summary"]);
}

#[test]
fn asyncio_leads_with_its_blocking_call() {
    if !live_on_host() || !installed("python3") {
        return;
    }
    for flags in [&[][..], &["--busy"]] {
        let run = explain(flags, &["/usr/bin/python3", "-c", ASYNCIO]).ok();
        let cause = leads_with(&run, &["python3 slept on a timer"]);
        assert!(cause.contains(" 300 ms") && cause.contains("clock_nanosleep"), "{cause}");
        assert!(!run.stdout.contains("sleeps in epoll_wait"));
        assert_eq!(run.stdout.contains("waiting for new work"), flags.is_empty());
    }
}

#[inline(never)]
fn read_settings() {
    std::thread::sleep(Duration::from_millis(300));
    std::hint::black_box(());
}

async fn serve() {
    for tick in 0..60 {
        tokio::time::sleep(Duration::from_millis(20)).await;
        if tick == 30 {
            read_settings();
        }
    }
}

/// The test is also its own workload.
#[test]
fn tokio_leads_with_its_blocking_call() {
    const RUNTIME: &str = "HOLDUP_TEST_RUNTIME";
    use tokio::runtime::Builder;
    match std::env::var(RUNTIME).as_deref() {
        Ok("one") => {
            return Builder::new_current_thread().enable_all().build().unwrap().block_on(serve());
        }
        Ok(_) => {
            let runtime =
                Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
            return runtime.block_on(runtime.spawn(serve())).unwrap();
        }
        Err(_) if !live_on_host() => return,
        Err(_) => {}
    }
    let program = std::env::current_exe().unwrap().display().to_string();
    let name = "programs::event_loops::tokio_leads_with_its_blocking_call";
    let quietly = r#"exec "$0" --exact --test-threads=1 "$1" > /dev/null"#;
    // The test's thread has the start of the test's name.
    let own_thread = ["--thread", &name[..15]];
    for (runtime, flags) in
        [("one", &own_thread[..]), ("one", &["--busy"]), ("several", &["--busy"])]
    {
        let run = explain_with(flags, &["sh", "-c", quietly, &program, name], |command| {
            _ = command.env(RUNTIME, runtime)
        });
        assert!(share(&leads_with(&run.ok(), &["slept on a timer", "read_settings"])) >= 80);
    }
}
