//! A build and a server from the distribution.

use std::fs;
use std::process::Command;

use holdup_lab::{installed, live, on_host};

use super::{Server, alone, causes, list, number, sum, summaries, tracer};
use crate::attach::Attached;
use crate::run::{Run, passes_through};

const MAKEFILE: &str = "app: main.o big.o\n\tcc -o $@ $^\n%.o: %.c\n\tcc -O2 -c $<\n";

#[test]
fn a_builds_critical_path_is_its_slowest_file() {
    if !on_host() || !live() || !installed("make") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let function =
        |n| format!("int f{n}(int *a) {{ int s = 0; while (*a) s += *a++ % {n}; return s; }}\n");
    fs::write(folder.path().join("big.c"), (1..300).map(function).collect::<String>()).unwrap();
    fs::write(folder.path().join("main.c"), "int main(void) { return 0; }\n").unwrap();
    fs::write(folder.path().join("Makefile"), MAKEFILE).unwrap();
    let _alone = alone();
    let mut command = tracer("why", &["--json", "--", "chrt", "--rr", "1", "make", "-s", "-j2"]);
    let report = Run::of(command.current_dir(&folder)).ok().json();
    let compiler = serde_json::json!(["make", "cc", "cc1"]);
    let compiling = sum(causes(&report).iter().filter(|cause| cause["via"] == compiler), "ns");
    assert!(compiling * 2 > number(&report, "total_ns"), "{}", summaries(causes(&report)));
    assert_eq!(report["stalls"][0]["causes"][0]["chain"][1]["command"], "cc -O2 -c big.c");
}

#[test]
fn a_stall_in_redis_is_named() {
    if !on_host() || !live() || !installed("redis-server") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket").display().to_string();
    let words = [
        "redis-server",
        "--port",
        "0",
        "--unixsocket",
        &socket,
        "--save",
        "",
        "--enable-debug-command",
        "yes",
    ];
    let (redis, _) = Server::start(&words.map(String::from));
    let send =
        |words: &[&str]| Run::of(Command::new("redis-cli").args(["-s", &socket]).args(words));
    assert!((0..1000).any(|_| send(&["PING"]).stdout == "PONG\n"));
    let flags = ["--json", "-p", &redis.pid(), "--within", "processCommand", "--min", "250ms"];
    let tracing = Attached::of(&mut tracer("why", &flags));
    send(&["-r", "200", "INCR", "n"]).ok();
    send(&["DEBUG", "SLEEP", "0.3"]).ok();
    send(&["-r", "200", "INCR", "n"]).ok();
    let report = tracing.interrupt().ok().json();
    let [stall] = list(&report, "stalls") else { panic!("{}", report["stalls"]) };
    let cause = &stall["causes"][0];
    assert!(cause["kind"] == "timer" && number(cause, "ns") >= 255_000_000, "{cause}");
    assert!(
        passes_through(&cause["stack"], &["main", "processCommand", "debugCommand"]),
        "{cause}"
    );
}
