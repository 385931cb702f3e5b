//! Where a report goes: `--json` and `-o`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use holdup_pipeline::Usage;
pub use holdup_pipeline::output::{Destination, Outputs};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// JSON on standard output instead of text
    #[arg(long)]
    pub json: bool,

    /// Write there, in the format that the ending names: .json, .folded, .svg, .html, .pb.gz
    /// (pprof), .pftrace (Perfetto), .parquet, or else text. May be repeated
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
}

impl OutputArgs {
    /// Checks that every file can be written. Call it before any tracing starts.
    pub fn open(&self) -> Result<Outputs> {
        if let Some(path) = self.output.iter().find(|path| is_recording(path)) {
            bail!(Usage(format!(
                "only record, why and requests write recordings such as {}",
                path.display()
            )));
        }
        Ok(self.open_with_recording()?.0)
    }

    /// For a command that can write a `.holdup` file, which is no report.
    pub fn open_with_recording(&self) -> Result<(Outputs, Option<Destination>)> {
        let (recordings, reports): (Vec<_>, Vec<_>) =
            self.output.iter().map(PathBuf::as_path).partition(|path| is_recording(path));
        if recordings.len() > 1 {
            bail!(Usage("give only one .holdup file".into()));
        }
        let outputs = Outputs::open(self.json, &reports)?;
        Ok((outputs, recordings.into_iter().next().map(Destination::check).transpose()?))
    }
}

fn is_recording(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "holdup")
}
