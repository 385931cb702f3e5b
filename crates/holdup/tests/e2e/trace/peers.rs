//! The same calls as strace sees, and the same frames as perf trace.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use holdup_lab::installed;

use super::objects;
use crate::run::{HOLDUP, Run, live_on_host};

/// Runs a tracer on a command, with fixed addresses and hashes, and returns the file that it wrote.
fn traced(tracer: &[&str], ending: &str, command: &[&str]) -> String {
    let file = tempfile::Builder::new().suffix(ending).tempfile().unwrap();
    // perf mounts tracefs where it is missing.
    let mut fixed = Command::new("unshare");
    fixed
        .args(["--mount", "setarch", "-R"])
        .args(tracer)
        .arg("-o")
        .arg(file.path())
        .arg("--")
        .args(command);
    Run::of(fixed.env_clear().env("PATH", "/usr/bin:/bin").env("PYTHONHASHSEED", "0")).ok();
    fs::read_to_string(file.path()).unwrap()
}

/// These return ids, or something else that differs between two runs.
const VARYING: [&str; 3] = ["set_tid_address", "getpid", "gettid"];

fn assert_agrees_with_strace(command: &[&str]) {
    let call = |name: &str, result: String| {
        format!("{name} = {}", if VARYING.contains(&name) { "" } else { &result })
    };
    let ours = objects(&traced(&[HOLDUP, "trace"], ".json", command));
    let ours = ours.iter().map(|line| {
        call(
            line["name"].as_str().unwrap(),
            line.get("errno").unwrap_or(&line["ret"]).to_string().replace('"', ""),
        )
    });
    let theirs = traced(&["strace", "-qq", "-e", "raw=all"], ".txt", command);
    let theirs = theirs.lines().map(|line| {
        let result = match line.rsplit_once(" = ").unwrap().1.split(' ').collect::<Vec<_>>()[..] {
            ["-1", errno, ..] => errno.to_owned(),
            ["?", ..] => "null".to_owned(),
            [number, ..] => {
                i64::from_str_radix(number.trim_start_matches("0x"), 16).unwrap().to_string()
            }
            [] => unreachable!(),
        };
        call(line.split('(').next().unwrap(), result)
    });
    let (ours, theirs): (Vec<_>, Vec<_>) = (ours.collect(), theirs.collect());
    assert_eq!(ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs), None);
    assert!(ours.len() == theirs.len() && ours.len() > 50);
}

/// Each call's frames, as the objects that they lie in and, where both tools name them, the functions.
fn chains(text: &str) -> Vec<Vec<(&str, &str)>> {
    let mut chains: Vec<Vec<_>> = Vec::new();
    for line in text.lines() {
        match line
            .strip_prefix(&" ".repeat(30))
            .and_then(|frame| frame.trim().strip_suffix(')')?.rsplit_once(" ("))
        {
            Some(frame) => chains.last_mut().unwrap().push(frame),
            None => chains.push(Vec::new()),
        }
    }
    chains
}

/// perf gives an inlined frame no object and uses other aliases in libc, so the frames outside libc
/// are compared: each one's object, and its function wherever perf has a name for it.
fn assert_agrees_with_perf(call: &str, command: &[&str]) {
    let ours = traced(&[HOLDUP, "trace", "--call-graph", "dwarf", "-e", call], ".txt", command);
    let theirs = traced(
        &[
            "perf",
            "trace",
            // Otherwise the calls of a command that moves between CPUs come CPU by CPU.
            "--sort-events",
            "-m",
            "8192",
            "--max-stack",
            "512",
            "--call-graph",
            "dwarf,65528",
            "-e",
            call,
        ],
        ".txt",
        command,
    );
    let (ours, theirs) = (chains(&ours), chains(&theirs));
    assert!(
        ours.len() == theirs.len() && !ours.is_empty(),
        "{} and {} calls",
        ours.len(),
        theirs.len()
    );
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let outside_libc = |frame: &&(&str, &str)| {
            frame.1.starts_with('/')
                && !frame.1.contains("/libc.so")
                && !frame.1.contains("/ld-linux")
        };
        let (mine, perfs): (Vec<_>, Vec<_>) = (
            ours.iter().filter(outside_libc).collect(),
            theirs.iter().filter(outside_libc).collect(),
        );
        assert!(!theirs.is_empty() && mine.len() >= perfs.len(), "{ours:?}\n{theirs:?}");
        for (mine, perfs) in mine.iter().zip(perfs) {
            assert!(
                mine.1 == perfs.1 && (mine.0 == perfs.0 || perfs.0.starts_with('[')),
                "{ours:?}\n{theirs:?}"
            );
        }
    }
}

fn assert_agrees(call: &str, command: &[&str]) {
    if live_on_host() && installed("strace") && installed("perf") {
        assert_agrees_with_strace(command);
        assert_agrees_with_perf(call, command);
    }
}

#[test]
fn ls() {
    assert_agrees("getdents64", &["ls", "-l", "/usr/share/common-licenses"]);
}

#[test]
fn a_python_import() {
    assert_agrees("getdents64", &["/usr/bin/python3", "-BS", "-c", "import json"]);
}

#[test]
fn an_http_request_over_loopback() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok").unwrap();
        }
    });
    let script = format!(
        "import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/'); assert c.getresponse().read() == b'ok'"
    );
    assert_agrees("connect", &["/usr/bin/python3", "-BS", "-c", &script]);
}
