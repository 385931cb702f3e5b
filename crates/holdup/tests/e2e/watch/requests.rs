//! `watch --requests`, and the table of the `requests` report.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;

use super::*;
use crate::run::{assert_near, holdup};
use crate::why::{list, number};

#[test]
fn a_slow_request_is_saved_and_charged_once_across_periods() {
    if !live_with_duckdb() || !holdup_lab::installed("redis-server") {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    let [socket, folder, tables] = ["socket", "out", "tables"].map(|name| root.path().join(name));
    let mut redis = Command::new("nice");
    redis.args("-n -15 redis-server --port 0 --enable-debug-command yes --unixsocket".split(' '));
    let redis = Process::start(redis.arg(&socket).args(["--save", ""]).current_dir(&root));
    until(|| UnixStream::connect(&socket).is_ok(), || redis.said());
    let mut watch = watch(&redis, &folder, "--requests --every 300ms --trigger 600ms");
    let mut client = BufReader::new(UnixStream::connect(&socket).unwrap());
    for request in [&["PING"; 20][..], &["DEBUG SLEEP 0.8"], &["PING"; 20]].concat() {
        client.get_mut().write_all(format!("{request}\r\n").as_bytes()).unwrap();
        client.read_line(&mut String::new()).unwrap();
        std::thread::sleep(Duration::from_millis(5));
    }
    watch.wait_for("saved to");
    wait_for_a_whole_period(&folder);
    let log = watch.stop();
    let line = log.lines().find(|line| line.contains("slept on a timer in debugCommand"));
    assert!(line.is_some_and(|line| line.starts_with("holdup: a request from ")), "{log}");

    fs::create_dir(&tables).unwrap();
    let (recording, table) = (files(&folder, "holdup").remove(0), tables.join("slow.parquet"));
    let [recording, table] = [&recording, &table].map(|path| path.to_str().unwrap());
    let report =
        holdup(&["report", recording, "--view", "requests", "--json", "-o", table]).ok().json();
    let sum = |key| list(&report, "causes").iter().map(|cause| number(cause, key)).sum::<u64>();
    let means = "SELECT sum(slow_ns) AS slow, sum(typical_ns) AS typical, arg_max(function, ns) AS first FROM causes";
    let [means] = ask(&tables, [means]);
    let expected = serde_json::json!({"slow": sum("slow_ns"), "typical": sum("typical_ns"), "first": "debugCommand"});
    assert_eq!(means, [expected]);

    let planted = "SELECT ns, stalls FROM causes WHERE function = 'debugCommand' AND kind = 'timer' AND detail IS NULL";
    let [planted, stalls] = ask(&folder, [planted, "SELECT sum(stalls) AS stalls FROM periods"]);
    let [row] = &planted[..] else { panic!("{planted:?}") };
    assert_near(number(row, "ns"), 800_000_000, 1);
    assert_eq!(stalls[0]["stalls"], 1, "{log}");
}
