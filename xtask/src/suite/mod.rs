//! Every test on the kernels that can change its result, and one verdict.
//!
//! The host goes first. A test that traces there, or asks which kernel it is on, goes to the guests
//! too, so no list has to be kept.

mod list;
mod reruns;
mod runner;
mod verdict;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::cargo::target_folder;
use crate::guest::{Ending, Flavour, Job, quoted};
use crate::setup;
use list::{END_TO_END, Test};
use runner::TestResult;
use verdict::{Run, Verdict};

const GUEST_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MANY_CPUS: u32 = 16;

/// All that needs no kernel build.
pub fn test() -> Result<()> {
    let _ = fs::remove_file(saved_verdict());
    setup::install_for_tests()?;
    let tests = Test::build("")?;
    for name in reruns::TIME_REAL_SLEEPS {
        ensure!(
            tests.iter().any(|test| test.name == *name),
            "reruns.rs lists {name}, which is no test"
        );
    }
    let (for_many_cpus, rest): (Vec<_>, Vec<_>) =
        tests.iter().cloned().partition(Test::needs_sixteen_cpus);
    let (mut for_guests, for_host): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(Test::is_for_guests);
    let host = on_host(&for_host)?;
    let dependent = host.results.iter().filter(|result| result.depends_on_kernel);
    for_guests.extend(dependent.map(|result| result.test.clone()));
    for_guests.sort_by(|a, b| a.name.cmp(&b.name));

    let mut runs = vec![host, in_guest(Flavour::Stock, 1, &for_guests, GUEST_TIMEOUT)?];
    if !for_many_cpus.is_empty() {
        runs.push(in_guest(Flavour::Stock, MANY_CPUS, &for_many_cpus, GUEST_TIMEOUT)?);
    }
    let verdict = Verdict { tests, runs, still_to_come: for_guests };
    fs::write(saved_verdict(), serde_json::to_vec(&verdict)?)?;
    judge(&verdict, is_ci())
}

/// Completes what `test` began.
pub fn test_rt() -> Result<()> {
    let first = "run cargo xtask test first, on the same sources";
    let mut verdict: Verdict = serde_json::from_slice(&fs::read(saved_verdict()).context(first)?)?;
    setup::install()?;
    let saved = fs::metadata(saved_verdict())?.modified()?;
    let is_older = |test: &Test| {
        fs::metadata(&test.program)
            .and_then(|file| file.modified())
            .is_ok_and(|built| built < saved)
    };
    ensure!(Test::build("")? == verdict.tests && verdict.tests.iter().all(is_older), first);
    let tests = std::mem::take(&mut verdict.still_to_come);
    verdict.runs.push(in_guest(Flavour::Rt, 1, &tests, GUEST_TIMEOUT)?);
    judge(&verdict, is_ci())
}

/// The end-to-end tests whose names hold one of the filters, or all of them.
pub fn test_in_guest(
    flavour: Flavour,
    cpus: u32,
    filters: &[String],
    timeout: Duration,
) -> Result<()> {
    let mut tests = Test::build(&format!("--test {END_TO_END}"))?;
    tests.retain(|test| {
        filters.is_empty() || filters.iter().any(|filter| test.name.contains(filter))
    });
    tests.retain(|test| cpus == MANY_CPUS || !test.needs_sixteen_cpus());
    ensure!(!tests.is_empty(), "no test matches; those in sixteen_cpus need --cpus {MANY_CPUS}");
    judge(
        &Verdict { runs: vec![in_guest(flavour, cpus, &tests, timeout)?], ..Verdict::default() },
        false,
    )
}

/// A guest's side of `in_guest`. Its tests run one at a time, since they share the kernel's tracing state.
pub fn run_list(list: &Path, results: &Path) -> Result<()> {
    let tests: Vec<Test> = serde_json::from_slice(&fs::read(list)?)?;
    runner::run(&tests, 1, File::create(results)?)
}

fn on_host(tests: &[Test]) -> Result<Run> {
    println!("\n== Tests: host");
    let (started, mut log) = (Instant::now(), Vec::new());
    runner::run(tests, thread::available_parallelism()?.get(), &mut log)?;
    Ok(Run { place: "host".into(), results: parse(&log), trouble: None, took: started.elapsed() })
}

fn in_guest(flavour: Flavour, cpus: u32, tests: &[Test], timeout: Duration) -> Result<Run> {
    let many = if cpus > 1 { format!(", {cpus} CPUs") } else { String::new() };
    let place = format!("{} guest{many}", flavour.name());
    println!("\n== Tests: {place}");
    let shared = target_folder().join("guest");
    fs::create_dir_all(&shared)?;
    let folder = tempfile::tempdir_in(shared)?;
    let (list, log) = (folder.path().join("tests.json"), folder.path().join("results.json"));
    fs::write(&list, serde_json::to_vec(tests)?)?;
    let word = |path: &Path| quoted(&path.to_string_lossy());
    let script = format!("exec xtask run-tests {} {}", word(&list), word(&log));
    let started = Instant::now();
    let ending = Job { flavour, cpus, script, timeout, bare: None }.run()?;
    let results = parse(&fs::read(log).unwrap_or_default());
    let trouble = match tests.get(results.len()) {
        Some(unfinished) => Some(format!("{ending}, at {unfinished}")),
        None => (ending != Ending::Passed).then(|| ending.to_string()),
    };
    Ok(Run { place, results, trouble, took: started.elapsed() })
}

/// A guest that dies may leave half a line.
fn parse(log: &[u8]) -> Vec<TestResult> {
    serde_json::Deserializer::from_slice(log).into_iter().map_while(Result::ok).collect()
}

fn judge(verdict: &Verdict, all_must_run: bool) -> Result<()> {
    print!("\n{verdict}");
    ensure!(!verdict.has_failures(), "not all tests passed");
    ensure!(!all_must_run || verdict.ran_nowhere().next().is_none(), "not all tests ran");
    println!("No test failed.");
    Ok(())
}

fn is_ci() -> bool {
    env::var_os("CI").is_some()
}

fn saved_verdict() -> PathBuf {
    target_folder().join("test-verdict.json")
}
