//! pprof, Perfetto and the page, each read by the program that users will open it with.

pub mod page;
mod planted;
mod replacing;

use std::path::Path;
use std::process::Command;

use holdup_lab::{installed, need, on_host};

use crate::record::{VERSION_1, path};
use crate::run::{Run, holdup};
use crate::why::{list, number};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[test]
fn go_reads_the_pprof_file_with_the_right_totals() {
    if !on_host() || !installed("go") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "merged.pb.gz");
    let pprof = |flags: &[&str]| {
        Run::of(
            Command::new("go")
                .args(["tool", "pprof", "-symbolize=none", "-unit=ns"])
                .args(flags)
                .arg(&file),
        )
        .ok()
        .stdout
    };
    for (view, total, kind) in
        [("stacks", "total", "off_cpu_time"), ("why", "total_ns", "wall_time")]
    {
        let report =
            holdup(&["report", VERSION_1, VERSION_1, "--view", view, "--json", "-o", &file])
                .ok()
                .json();
        let top = pprof(&["-top"]);
        let read: u64 =
            top.split_once("ns total").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
        let scale = if report["unit"] == "us" { 1000 } else { 1 };
        assert!(read.abs_diff(number(&report, total) * scale) < scale * 100, "{top}");
        assert!(top.contains(" nap"), "{top}");
        assert!(top.contains(&format!("Type: {kind}\n")), "{top}");
    }
    let raw = pprof(&["-raw"]);
    assert!(raw.contains("thread:[stalls]") && raw.contains("host:["), "{raw}");
    let mapping =
        raw.split_once("Mappings").unwrap().1.lines().find(|line| line.contains("/stalls "));
    assert!(mapping.unwrap().split(' ').any(|word| word.len() == 40), "{raw}");
}

#[test]
fn the_perfetto_file_decodes_against_the_published_schema() {
    let python = format!("{ROOT}/target/python/bin/python");
    if !on_host() || !need(Path::new(&python).exists(), "cargo xtask setup") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "run.pftrace");
    let report = holdup(&["report", VERSION_1, "--json", "-o", &file]).ok().json();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/outputs/read_perfetto.py");
    let read = Run::of(Command::new(python).args([script, &file])).ok().json();
    for thread in list(&report, "threads") {
        let slices = &read["threads"][thread["tid"].to_string()];
        assert_eq!(slices["name"], thread["comm"]);
        assert_eq!(
            (&slices["all"], &slices["running"]),
            (&thread["wall_ns"], &thread["running_ns"])
        );
    }
    assert_eq!(read["critical path"], report["total_ns"]);
    assert!(list(&read, "flows").contains(&"sleeper to middle".into()), "{read}");
}
