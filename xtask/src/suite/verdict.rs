//! What the runs on all kernels add up to.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::list::Test;
use super::runner::{Outcome, TestResult};

/// The tests of one kernel.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub place: String,
    pub results: Vec<TestResult>,
    /// Why not every test has a result, such as a guest that died.
    pub trouble: Option<String>,
    pub took: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    /// Every test that there is.
    pub tests: Vec<Test>,
    pub runs: Vec<Run>,
    /// The tests that a kernel which has not run yet will get.
    pub still_to_come: Vec<Test>,
}

impl Run {
    fn count(&self, outcome: Outcome) -> usize {
        self.results.iter().filter(|result| result.outcome == outcome).count()
    }
}

impl Verdict {
    pub fn has_failures(&self) -> bool {
        self.runs.iter().any(|run| run.trouble.is_some() || run.count(Outcome::Failed) > 0)
    }

    pub fn ran_nowhere(&self) -> impl Iterator<Item = &Test> {
        self.not_run_yet().filter(|test| !self.still_to_come.contains(test))
    }

    fn not_run_yet(&self) -> impl Iterator<Item = &Test> {
        let has_run = |test: &Test| {
            self.results()
                .any(|(_, result)| result.test == *test && result.outcome != Outcome::NotRun)
        };
        self.tests.iter().filter(move |test| !has_run(test))
    }

    fn results(&self) -> impl Iterator<Item = (&str, &TestResult)> {
        self.runs.iter().flat_map(|run| run.results.iter().map(|result| (&*run.place, result)))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in &self.runs {
            let [passed, failed] =
                [Outcome::Passed, Outcome::Failed].map(|outcome| run.count(outcome));
            let (place, seconds) = (&run.place, run.took.as_secs());
            write!(f, "{place:<21} {seconds:>5} s  {passed:>4} passed, {failed} failed")?;
            run.trouble.iter().try_for_each(|trouble| write!(f, "; {trouble}"))?;
            writeln!(f)?;
        }
        for (place, TestResult { test, outcome, was_rerun, .. }) in self.results() {
            match (outcome, was_rerun) {
                (Outcome::Failed, true) => {
                    writeln!(f, "FAILED, also when RERUN ({place}): {test}")?
                }
                (Outcome::Failed, false) => writeln!(f, "FAILED ({place}): {test}")?,
                (_, true) => writeln!(f, "RERUN after a failure, and passed ({place}): {test}")?,
                (_, false) => {}
            }
        }
        self.ran_nowhere().try_for_each(|test| writeln!(f, "RAN ON NO KERNEL: {test}"))?;
        match self.not_run_yet().count() - self.ran_nowhere().count() {
            0 => Ok(()),
            count => writeln!(f, "{count} tests are left for other guests: cargo xtask test-rt"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn test(name: &str) -> Test {
        Test { target: "e2e".into(), name: name.into(), ..Test::default() }
    }

    fn run(place: &str, results: &[(&str, Outcome, bool)]) -> Run {
        let result = |&(name, outcome, was_rerun)| TestResult {
            test: test(name),
            outcome,
            was_rerun,
            depends_on_kernel: true,
            took: Duration::ZERO,
        };
        Run {
            place: place.into(),
            results: results.iter().map(result).collect(),
            trouble: None,
            took: Duration::ZERO,
        }
    }

    #[test]
    fn reruns_and_tests_that_ran_nowhere_are_named() {
        let mut verdict = Verdict {
            tests: ["once", "skipped", "filtered", "later"].map(test).into(),
            runs: vec![
                run(
                    "host",
                    &[("once", Outcome::NotRun, false), ("skipped", Outcome::NotRun, false)],
                ),
                run(
                    "guest",
                    &[("once", Outcome::Passed, true), ("skipped", Outcome::NotRun, false)],
                ),
            ],
            still_to_come: vec![test("later")],
        };
        assert_eq!(
            verdict.to_string().lines().skip(2).collect::<Vec<_>>(),
            [
                "RERUN after a failure, and passed (guest): once",
                "RAN ON NO KERNEL: skipped",
                "RAN ON NO KERNEL: filtered",
                "1 tests are left for other guests: cargo xtask test-rt",
            ]
        );
        assert!(!verdict.has_failures());
        verdict.runs[1].trouble = Some("the guest died".into());
        assert!(verdict.has_failures());
    }
}
