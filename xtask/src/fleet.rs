//! The queries of docs/fleet.md in Spark, over a simulated day of many hosts.
//!
//! The causes come from a real run of `watch`. Spark must find the host and the deploy that were
//! planted, and agree with DuckDB on the sums.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use holdup_lab::workload;
use serde_json::Value;

use crate::cargo;
use crate::shell::{command, read, run};

const SPARK: &str = "pyspark==4.3.0";
/// Every host has the first, one host the second, and a deploy brings the third.
const ORDERS: &str = r#"for order in "flush 900" "ask 300" "sleep 400" "storm 20"; do
    echo "$order"; sleep 1.2; done | "$0" >/dev/null 2>&1"#;

/// Runs the script that the tests use too.
pub fn script(args: &[&str]) -> Result<Value> {
    let mut python = command(
        "env TZ=UTC SPARK_LOCAL_IP=127.0.0.1 target/python/bin/python crates/holdup/tests/e2e/watch/queries.py",
    );
    Ok(serde_json::from_str(&read(python.args(args))?)?)
}

pub fn run_queries(hosts: u32) -> Result<()> {
    crate::setup::install_python()?;
    run(&mut command(&format!("env target/python/bin/python -m pip install --quiet {SPARK}")))?;
    let folder = tempfile::tempdir()?;
    let [seed, day] = ["seed", "day"].map(|name| format!("{}/{name}", folder.path().display()));
    let holdup = cargo::executable("build --release", "holdup")?;
    watch_a_service(&holdup, &seed)?;

    let truth = script(&["simulate", &seed, &day, &hosts.to_string()])?;
    println!("A day of {hosts} hosts: {} rows in {} bytes", truth["rows"], truth["bytes"]);
    let (deploy, started) = (truth["deploy"].to_string(), Instant::now());
    let spark = script(&["spark", &day, &deploy])?;
    println!(
        "Spark took {:.1?} with its start; seconds by query: {}",
        started.elapsed(),
        spark["seconds"]
    );
    let differs = &spark["differ"][0];
    ensure!(
        differs["host"] == truth["planted"] && differs["function"] == "plant_behind",
        "the host that differs most is {differs}"
    );
    ensure!(
        spark["deploy"][0]["function"] == "plant_sleep",
        "the deploy brought {}",
        spark["deploy"][0]
    );

    let duckdb = script(&["duckdb", &day, &deploy])?;
    println!("DuckDB's seconds by query, on one thread: {}", duckdb["seconds"]);
    let seconds = |answers: &Value| -> Option<Vec<f64>> {
        answers["top"].as_array()?.iter().map(|row| row["seconds"].as_f64()).collect()
    };
    let (one, other) = seconds(&spark).zip(seconds(&duckdb)).context("no top causes")?;
    let agree =
        one.len() == other.len() && one.iter().zip(&other).all(|(a, b)| (a - b).abs() < 1e-6);
    ensure!(agree, "Spark's sums are {one:?}, and DuckDB's {other:?}");
    println!("Spark found {} and the deploy, and has DuckDB's sums", truth["planted"]);
    Ok(())
}

fn watch_a_service(holdup: &Path, folder: &str) -> Result<()> {
    let mut watch = Command::new(holdup);
    watch.args(["watch", "--dir", folder, "--within", "handle", "--max-overhead", "100"]);
    run(watch.args(["--", "sh", "-c", ORDERS, &workload("service")]))
}
