//! Benchmarks beside the peers, printed as Markdown tables. They trace only what they start.

mod files;
mod funcs;
mod offwake;
mod others;
mod process;
mod table;
mod trace;
mod why;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{cargo, setup};

type Benchmark = (&'static str, fn(&Bench) -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("switch", offwake::switch),
    ("why-switch", why::switch),
    ("why-report", why::report),
    ("hit", funcs::hit),
    ("graph-text", funcs::graph_text),
    ("call", trace::call),
    ("start", offwake::start),
    ("trace-dat", files::trace_dat),
    ("perf-data", files::perf_data),
    ("server", others::server),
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
}

pub struct Bench {
    holdup: PathBuf,
    rounds: u16,
    scratch: TempDir,
}

impl Bench {
    /// A path for output that nobody keeps.
    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn holdup(&self) -> &Path {
        &self.holdup
    }
}

impl BenchArgs {
    pub fn run(self) -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "the benchmarks trace, so they need root");
        setup::install()?;
        let holdup = cargo::executable("build --release", "holdup")?;
        let bench = Bench { holdup, rounds: self.rounds, scratch: tempfile::tempdir()? };
        let wanted =
            |name: &str| self.names.is_empty() || self.names.iter().any(|wanted| wanted == name);
        BENCHMARKS.iter().filter(|known| wanted(known.0)).try_for_each(|(_, run)| run(&bench))
    }
}
