//! A long run of `holdup offwake` while processes and threads come and go.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo;

/// How much memory may grow over the second half, once the tables of fixed size have filled.
const MAX_GROWTH_KB: u64 = 4096;

pub fn run(seconds: u64) -> Result<()> {
    let holdup = cargo::executable("build --release", "holdup")?;
    let folder = tempfile::tempdir()?;
    let (report, messages) = (folder.path().join("report.json"), folder.path().join("stderr"));
    let mut command = Command::new(holdup);
    command.args(["offwake", "-m", "0", "-o"]).arg(&report).args([
        "--",
        &holdup_lab::workload("churn"),
        &seconds.to_string(),
    ]);
    let mut child = command.stderr(File::create(&messages)?).spawn()?;

    let mut samples = Vec::new();
    for tenth in 1..10 {
        std::thread::sleep(Duration::from_secs(seconds) / 10);
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let resident = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<u64>().ok()
        });
        let sample = (
            resident.context("holdup has ended")?,
            fs::read_dir(format!("/proc/{}/fd", child.id()))?.count(),
        );
        println!("{:>4} s  {:>6} kB  {} open files", seconds * tenth / 10, sample.0, sample.1);
        samples.push(sample);
    }
    ensure!(child.wait()?.success(), "holdup failed: {}", fs::read_to_string(&messages)?);

    let report: Value = serde_json::from_slice(&fs::read(report)?)?;
    let has = |row: &Value, name: &str| {
        row["stack"]
            .as_array()
            .is_some_and(|stack| stack.iter().any(|frame| frame["function"] == name))
    };
    let rows = report["stacks"].as_array().context("a report with stacks")?.iter();
    let planted = rows.filter(|row| {
        has(row, "counted_sleep")
            && has(row, "do_nanosleep")
            && row["waker"]["comm"] != "[preempted]"
    });
    let seen: u64 = planted.filter_map(|row| row["count"].as_u64()).sum();
    let (lost, truth) = (
        report["lost"].as_u64().unwrap_or(0),
        holdup_lab::truth(&fs::read_to_string(messages)?, "sleeps"),
    );
    println!("{seen} sleeps seen and {lost} events lost, of {truth} planted");
    ensure!(seen + lost == truth, "seen plus lost is not the truth");
    let (middle, last) = (samples[4], samples[8]);
    ensure!(
        last.0 <= middle.0 + MAX_GROWTH_KB && last.1 <= middle.1 + 2,
        "memory or open files grew"
    );
    Ok(())
}
