//! Files from one processor, read on the other. `cargo xtask test-arm64` runs this in the
//! guest after the host has, and then on the host again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use holdup_lab::{installed, live, on_host, workload};
use serde_json::Value;

use crate::run::{HOLDUP, IS_ARM64, Run, functions, holdup, passes_through};

const ROUNDS: u64 = 20;

/// The host and the guests can all write there.
fn folder(processor: &str) -> PathBuf {
    let shared = std::env::var_os("HOLDUP_SHARED").map(PathBuf::from);
    shared
        .unwrap_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("guest"))
        .join(processor)
}

/// The program is gone afterwards, so only its copy in the folder can explain the files.
#[test]
fn a_recording_and_perf_data_give_the_same_answers_elsewhere() {
    if !(on_host() && live() && installed("perf")) {
        return;
    }
    let (scratch, folder) = (tempfile::tempdir().unwrap(), folder(std::env::consts::ARCH));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("root")).unwrap();
    let script = format!(
        r#"cp {} pingpong
        {HOLDUP} record --syscalls -o run.holdup -- ./pingpong {ROUNDS}
        unshare --mount perf record -q -N --buildid-all -m 8M -e raw_syscalls:sys_enter -e raw_syscalls:sys_exit \
            --call-graph dwarf -o perf.data ./pingpong {ROUNDS}
        cp run.holdup perf.data "$0"
        for file in $(perf buildid-list -i perf.data | grep -o ' /.*'); do
            mkdir -p "$0/root${{file%/*}}" && cp "$file" "$0/root$file"
        done"#,
        workload("pingpong")
    );
    Run::of(Command::new("sh").args(["-ec", &script]).arg(&folder).current_dir(&scratch)).ok();
    drop(scratch);
    check(&folder);
    let others = folder.with_file_name(if IS_ARM64 { "x86_64" } else { "aarch64" });
    if others.join("perf.data").exists() {
        check(&others);
    }
}

fn check(folder: &Path) {
    let path = |name: &str| folder.join(name).display().to_string();
    let report = |file: &str, flags: &[&str]| {
        holdup(&[&["report", &path(file), "--json"], flags].concat()).ok().json()
    };
    let planted: Vec<_> = ["play"].into_iter().chain(["descend"; 8]).chain(["exchange"]).collect();
    let rows_of_planted = |report: &Value| -> Vec<Value> {
        let rows = report["stacks"].as_array().unwrap().iter();
        rows.filter(|row| passes_through(&row["stack"], &planted)).cloned().collect()
    };
    assert!(!rows_of_planted(&report("run.holdup", &["--view", "stacks"])).is_empty());

    let flags = ["--view", "stacks", "--event", "sys_enter", "--symfs", &path("root")];
    let unwound = report("perf.data", &flags);
    let rows = rows_of_planted(&unwound);
    // Both sides read and write in each round.
    assert_eq!(
        rows.iter().map(|row| row["value"].as_u64().unwrap()).sum::<u64>(),
        4 * ROUNDS,
        "{unwound}"
    );
    assert!(
        rows.iter().all(|row| !functions(&row["stack"]).contains(&"[unwind failed]")),
        "{unwound}"
    );
    assert!(rows_of_planted(&report("perf.data", &flags[..4])).is_empty());

    for file in ["run.holdup", "perf.data"] {
        let calls = report(file, &["--view", "syscalls"]);
        let writes =
            calls["syscalls"].as_array().unwrap().iter().find(|row| row["name"] == "write");
        assert!(
            writes.and_then(|row| row["calls"].as_u64()) >= Some(2 * ROUNDS),
            "{file}: {calls}"
        );
    }
}
