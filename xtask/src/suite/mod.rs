//! Every test on the kernels that can change its result, and one verdict.
//!
//! The host goes first. A test that traces there, or asks which kernel it is on, goes to the guests
//! too, so no list has to be kept.

mod choice;
mod list;
mod reruns;
mod runner;
mod verdict;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::cargo::{Artifact, target_folder};
use crate::guest::{Ending, Flavour, Job, quoted};
use crate::{arm64, setup};
use choice::is_chosen;
use list::{END_TO_END, Test};
use runner::TestResult;
use verdict::{Run, Verdict};

const GUEST_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MANY_CPUS: u32 = 16;
/// A guest uses one core, so this many share a list of tests.
const LANES: usize = 2;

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
    for part in choice::FOR_ARM64.iter().chain(choice::FOR_NEWEST) {
        ensure!(
            !chosen(&tests, &[part]).is_empty(),
            "choice.rs lists {part}, which matches no test"
        );
    }
    let (mut still_to_come, rest): (Vec<_>, Vec<_>) =
        tests.iter().cloned().partition(Test::needs_sixteen_cpus);
    let (mut for_guests, for_host): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(Test::is_for_guests);
    let host = on_host(&for_host)?;
    let dependent = host.results.iter().filter(|result| result.depends_on_kernel);
    for_guests.extend(dependent.map(|result| result.test.clone()));
    for_guests.sort_by(|a, b| a.name.cmp(&b.name));

    let runs = vec![host, in_guest(Flavour::Stock, 1, &for_guests, GUEST_TIMEOUT)?];
    still_to_come.extend(for_guests);
    let verdict = Verdict { tests, runs, still_to_come };
    fs::write(saved_verdict(), serde_json::to_vec(&verdict)?)?;
    judge(&verdict, is_ci())
}

/// What `test` has left, if it was run on the programs as they are now.
fn resume() -> Result<Verdict> {
    let first = "run cargo xtask test first, on the same sources";
    let verdict: Verdict = serde_json::from_slice(&fs::read(saved_verdict()).context(first)?)?;
    setup::install()?;
    let saved = fs::metadata(saved_verdict())?.modified()?;
    let is_older = |test: &Test| {
        fs::metadata(&test.program)
            .and_then(|file| file.modified())
            .is_ok_and(|built| built < saved)
    };
    ensure!(Test::build("")? == verdict.tests && verdict.tests.iter().all(is_older), first);
    Ok(verdict)
}

fn add_runs(mut verdict: Verdict, runs: impl IntoIterator<Item = Run>) -> Result<()> {
    verdict.runs.extend(runs);
    fs::write(saved_verdict(), serde_json::to_vec(&verdict)?)?;
    judge(&verdict, is_ci())
}

/// Afterwards the host reads the files that the guest has left for it.
pub fn test_arm64() -> Result<()> {
    let verdict = resume()?;
    let mut run = in_arm64_guest(1, choice::FOR_ARM64, GUEST_TIMEOUT)?;
    for result in &mut run.results {
        let same = |test: &&Test| test.is_end_to_end() && test.name == result.test.name;
        result.test = verdict.tests.iter().find(same).unwrap_or(&result.test).clone();
    }
    let host = on_host(&chosen(&verdict.tests, &[choice::READS_OTHER_PROCESSORS_FILES]))?;
    add_runs(verdict, [run, Run { place: "host, arm64's files".into(), ..host }])
}

pub fn test_newest() -> Result<()> {
    let verdict = resume()?;
    let run =
        in_guest(Flavour::Newest, 1, &chosen(&verdict.tests, choice::FOR_NEWEST), GUEST_TIMEOUT)?;
    add_runs(verdict, [run])
}

fn chosen(tests: &[Test], parts: &[impl AsRef<str>]) -> Vec<Test> {
    tests.iter().filter(|test| is_chosen(test, parts)).cloned().collect()
}

/// Completes what `test` began.
pub fn test_rt() -> Result<()> {
    let mut verdict = resume()?;
    let (for_many_cpus, for_rt): (Vec<_>, Vec<_>) =
        verdict.still_to_come.drain(..).partition(Test::needs_sixteen_cpus);
    verdict.runs.push(in_guest(Flavour::Stock, MANY_CPUS, &for_many_cpus, GUEST_TIMEOUT)?);
    verdict.runs.push(in_guest(Flavour::Rt, 1, &for_rt, GUEST_TIMEOUT)?);
    judge(&verdict, is_ci())
}

/// The end-to-end tests whose names hold one of the filters, or all of them.
pub fn test_in_guest(
    flavour: Flavour,
    cpus: u32,
    filters: &[String],
    timeout: Duration,
) -> Result<()> {
    if flavour == Flavour::Arm64 {
        let runs = vec![in_arm64_guest(cpus, filters, timeout)?];
        return judge(&Verdict { runs, ..Verdict::default() }, false);
    }
    let mut tests = chosen(&Test::build(&format!("--test {END_TO_END}"))?, filters);
    tests.retain(|test| cpus == MANY_CPUS || !test.needs_sixteen_cpus());
    ensure!(!tests.is_empty(), "no test matches; those in sixteen_cpus need --cpus {MANY_CPUS}");
    judge(
        &Verdict { runs: vec![in_guest(flavour, cpus, &tests, timeout)?], ..Verdict::default() },
        false,
    )
}

/// A guest's side of `in_guest`. Its tests run one at a time, since they share the kernel's tracing state.
///
/// Each lane has the whole list. A test belongs to the one that first makes a folder for it in `claims`.
pub fn run_list(list: &Path, results: &Path, claims: &Path) -> Result<()> {
    let tests: Vec<Test> = serde_json::from_slice(&fs::read(list)?)?;
    let own = tests.iter().filter(|test| fs::create_dir(claims.join(&test.name)).is_ok());
    runner::run(own, 1, File::create(results)?)
}

/// The arm64 guest's side of `in_arm64_guest`.
pub fn make_list(
    program: PathBuf,
    package_folder: PathBuf,
    list: &Path,
    parts: &[String],
) -> Result<()> {
    let artifact = Artifact { name: END_TO_END.into(), program, package_folder, is_test: true };
    let mut tests = chosen(&Test::all_in(&artifact)?, parts);
    tests.retain(|test| !test.needs_sixteen_cpus());
    ensure!(!tests.is_empty(), "no test matches");
    write_list(&tests, list)
}

fn write_list(tests: &[Test], list: &Path) -> Result<()> {
    Ok(fs::write(list, serde_json::to_vec(tests)?)?)
}

fn on_host(tests: &[Test]) -> Result<Run> {
    println!("\n== Tests: host");
    let (started, mut log) = (Instant::now(), Vec::new());
    runner::run(tests.iter(), thread::available_parallelism()?.get(), &mut log)?;
    Ok(Run { place: "host".into(), results: parse(&log), trouble: None, took: started.elapsed() })
}

fn in_guest(flavour: Flavour, cpus: u32, tests: &[Test], timeout: Duration) -> Result<Run> {
    run_guests(flavour, cpus, timeout, tests.len().min(LANES), |list| {
        write_list(tests, list)?;
        Ok("true".into())
    })
}

/// Only the guest can ask its program which tests there are.
fn in_arm64_guest(cpus: u32, parts: &[impl AsRef<str>], timeout: Duration) -> Result<Run> {
    let Artifact { program, package_folder, .. } = arm64::build()?;
    let parts: Vec<_> = parts.iter().map(|part| quoted(part.as_ref())).collect();
    run_guests(Flavour::Arm64, cpus, timeout, LANES, |list| {
        let paths = [&program, &package_folder, list].map(word).join(" ");
        Ok(format!("xtask list-tests {paths} {}", parts.join(" ")))
    })
}

fn word(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// `make_list` is given the path for a lane's list of tests, and returns what the guest must do to complete it.
fn run_guests(
    flavour: Flavour,
    cpus: u32,
    timeout: Duration,
    lanes: usize,
    make_list: impl Fn(&Path) -> Result<String> + Sync,
) -> Result<Run> {
    let many = if cpus > 1 { format!(", {cpus} CPUs") } else { String::new() };
    let place = format!("{} guest{many}", flavour.name());
    println!("\n== Tests: {place}");
    let shared = target_folder().join("guest");
    fs::create_dir_all(&shared)?;
    let claims = tempfile::tempdir_in(&shared)?;
    let run_lane = |lane| {
        let folder = tempfile::tempdir_in(&shared)?;
        let (list, log) = (folder.path().join("tests.json"), folder.path().join("results.json"));
        let paths = [&list, &log, claims.path()].map(word).join(" ");
        let script = format!("{} && exec xtask run-tests {paths}", make_list(&list)?);
        let ending = Job { flavour, cpus, script, timeout, bare: None }.run_in(lane)?;
        let listed: Vec<Test> =
            serde_json::from_slice(&fs::read(list).unwrap_or_default()).unwrap_or_default();
        Ok((parse(&fs::read(log).unwrap_or_default()), listed, ending))
    };
    let started = Instant::now();
    let ends: Result<Vec<_>> = if thread::available_parallelism()?.get() < lanes {
        (0..lanes).map(run_lane).collect()
    } else {
        thread::scope(|scope| {
            let guests: Vec<_> =
                (0..lanes).map(|lane| scope.spawn(move || run_lane(lane))).collect();
            guests.into_iter().map(|it| it.join().expect("a lane that does not panic")).collect()
        })
    };
    let (results, listed, endings): (Vec<_>, Vec<_>, Vec<_>) = ends?.into_iter().collect();
    let results = results.concat();
    let unfinished =
        listed.iter().flatten().find(|test| results.iter().all(|it| it.test != **test));
    let failures =
        endings.iter().filter(|&&ending| ending != Ending::Passed).map(Ending::to_string);
    let troubles = failures.chain(unfinished.map(|test| format!("no result for {test}")));
    let trouble = troubles.reduce(|first, next| first + "; " + &next);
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
