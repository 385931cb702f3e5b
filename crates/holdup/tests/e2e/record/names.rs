//! Naming a stripped program's frames after it was recorded.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use holdup_lab::{installed, live, on_host, workload};
use serde_json::Value;

use super::{path, record, report};
use crate::run::{HOLDUP, Run, passes_through};
use crate::why::causes;

fn is_named(report: &Value) -> bool {
    causes(report).iter().any(|cause| passes_through(&cause["stack"], &["named", "nap"]))
}

/// A debuginfod on loopback that has one file for every build id. It passes on the requests.
fn mock_server(file: Vec<u8>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (send, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = send.send(head[0].clone());
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                file.len()
            );
            let _ = stream.write_all(&file);
        }
    });
    (url, requests)
}

#[test]
fn a_stripped_program_gets_its_names_by_build_id() {
    if !on_host() || !live() || !installed("objcopy") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [program, file, debug] =
        ["stalls", "run.holdup", "debug/deep/any"].map(|name| path(&folder, name));
    fs::create_dir_all(path(&folder, "debug/deep")).unwrap();
    Run::of(Command::new("objcopy").args(["--strip-all", &workload("stalls"), &program])).ok();
    record(&file, &[], &[program, "chain".into()]);
    assert!(!is_named(&report(&[&file])));

    let with_folder = || report(&[&file, "--debug-dir", &path(&folder, "debug")]);
    fs::copy(workload("pingpong"), &debug).unwrap();
    let wrong = with_folder();
    assert!(!is_named(&wrong) && wrong["notes"].to_string().contains("No debug file"), "{wrong}");
    Run::of(Command::new("objcopy").args(["--only-keep-debug", &workload("stalls"), &debug])).ok();
    assert!(is_named(&with_folder()));

    let with_server = |url: &str, flags: &[&str]| {
        let mut command = Command::new(HOLDUP);
        // Cleared, so that no proxy comes between.
        command.env_clear().env("DEBUGINFOD_URLS", format!("ima:enforcing {url} ima:ignore"));
        command.env("XDG_CACHE_HOME", folder.path());
        let report = Run::of(command.args(["report", "--json", &file]).args(flags)).ok().json();
        assert!(!report["notes"].to_string().contains("ima:"), "{}", report["notes"]);
        report
    };
    let (liar, _requests) = mock_server(fs::read(workload("pingpong")).unwrap());
    let misled = with_server(&liar, &["--debuginfod"]);
    assert!(
        !is_named(&misled) && misled["notes"].to_string().contains("another build id"),
        "{misled}"
    );
    let (url, requests) = mock_server(fs::read(&debug).unwrap());
    assert!(!is_named(&with_server(&url, &[])) && requests.try_recv().is_err());
    assert!(is_named(&with_server(&url, &["--debuginfod"])));
    assert!(requests.recv().unwrap().starts_with("GET /buildid/"));
}
