//! Benchmarks beside the peers, printed as Markdown tables. They trace only what they start.

mod bursts;
mod files;
mod funcs;
mod offwake;
mod others;
mod process;
mod python;
mod servers;
mod table;
mod trace;
mod why;

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{cargo, setup};

type Benchmark = (&'static str, fn(&Bench) -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("switch", offwake::switch),
    ("why-switch", why::switch),
    ("python", python::switch),
    ("wakers", why::wakers),
    ("why-report", why::report),
    ("hang", why::hang),
    ("hit", funcs::hit),
    ("graph-text", funcs::graph_text),
    ("call", trace::call),
    ("start", offwake::start),
    ("trace-dat", files::trace_dat),
    ("short-perf-data", files::short_perf_data),
    ("perf-data", files::perf_data),
    ("server", servers::redis),
    ("requests", servers::requests),
    ("many-requests", servers::many_requests),
    ("postgres", servers::postgres),
    ("bursts", bursts::whole_stacks),
    ("bystander", others::bystander),
    ("scaling", offwake::scaling),
];

#[derive(clap::Args)]
pub struct BenchArgs {
    /// The benchmarks to run. Without any, all
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(BENCHMARKS.iter().map(|known| known.0)))]
    names: Vec<String>,

    /// How often each contender runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,

    /// Run this other build of holdup after each run of ours, and add its figures as columns
    #[arg(long, value_name = "BINARY")]
    against: Option<PathBuf>,
}

pub struct Bench {
    holdup: PathBuf,
    against: Option<PathBuf>,
    /// `holdup()` gives the other build.
    is_others_turn: Cell<bool>,
    /// `holdup()` has been asked, so the contender is not a peer.
    has_run_holdup: Cell<bool>,
    rounds: u16,
    scratch: TempDir,
}

impl Bench {
    /// A path for output that nobody keeps.
    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn holdup(&self) -> &Path {
        self.has_run_holdup.set(true);
        self.against.as_ref().filter(|_| self.is_others_turn.get()).unwrap_or(&self.holdup)
    }

    /// Runs a step, and again with the other build if there is one and the step ran holdup.
    fn with_both<T>(&self, step: impl Fn() -> Result<T>) -> Result<(T, Option<T>)> {
        self.has_run_holdup.set(false);
        let ours = step()?;
        self.is_others_turn.set(true);
        let other = (self.against.is_some() && self.has_run_holdup.get()).then(step);
        self.is_others_turn.set(false);
        Ok((ours, other.transpose()?))
    }
}

impl BenchArgs {
    pub fn run(self) -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "the benchmarks trace, so they need root");
        setup::install()?;
        let holdup = cargo::executable("build --release", "holdup")?;
        let bench = Bench {
            holdup,
            against: self.against.map(std::path::absolute).transpose()?,
            is_others_turn: Cell::default(),
            has_run_holdup: Cell::default(),
            rounds: self.rounds,
            scratch: tempfile::tempdir()?,
        };
        let wanted =
            |name: &str| self.names.is_empty() || self.names.iter().any(|wanted| wanted == name);
        BENCHMARKS.iter().filter(|known| wanted(known.0)).try_for_each(|(_, run)| run(&bench))
    }
}
