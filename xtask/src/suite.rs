//! Every test on every kernel, and one verdict.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::guest::{self, Ending, Flavour, Job};
use crate::setup;
use crate::shell::{command, run};

const GUEST_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub fn test() -> Result<()> {
    setup::install_for_tests()?;
    run(&mut command("cargo test --release --no-run"))?;
    let mut results = vec![timed("host", host)?];
    for flavour in [Flavour::Stock, Flavour::Rt] {
        results.push(timed(&format!("{} guest", flavour.name()), || in_guest(flavour))?);
    }
    println!();
    for (place, ending, took) in &results {
        println!("{place:<12} {:>5} s  {ending}", took.as_secs());
    }
    ensure!(results.iter().all(|result| result.1 == Ending::Passed), "not all tests passed");
    println!("All tests passed.");
    Ok(())
}

fn timed(place: &str, tests: impl Fn() -> Result<Ending>) -> Result<(String, Ending, Duration)> {
    println!("\n== Tests: {place}");
    let start = Instant::now();
    Ok((place.to_owned(), tests()?, start.elapsed()))
}

fn host() -> Result<Ending> {
    let e2e = guest::test_script(&["--skip=::guest::".into()])?;
    let script = format!("cargo test --release --no-fail-fast --lib --bins && {e2e}");
    let status = command("bash -c").arg(script).status()?;
    Ok(match status.code() {
        Some(0) => Ending::Passed,
        code => Ending::Failed(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)),
    })
}

fn in_guest(flavour: Flavour) -> Result<Ending> {
    let script = guest::guest_script(&[])?;
    Job { flavour, cpus: 1, script, timeout: GUEST_TIMEOUT, bare: None }.run()
}
