//! The flags for reading files, which `report` and `print` share.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use holdup_model::{Loss, Nanos, ParseDurationError, Stacks, Timestamp};
use holdup_pipeline::debug_files::DebugFiles;
use holdup_pipeline::input::{InputOptions, Window};

#[derive(clap::Args)]
pub struct InputArgs {
    /// Leave out what came before this time, in seconds on the trace's own clock
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Timestamp>,

    /// Leave out what came after this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Timestamp>,

    /// Read only this instance of a trace.dat. The top one is ''
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,

    /// Kernel symbols for a perf.data from another machine: a copy of its /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,

    /// Programs and libraries for such a file: a folder that has them under their paths there
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
}

fn time(text: &str) -> Result<Timestamp, ParseDurationError> {
    Nanos::parse(text, Some(Nanos::from_millis(1_000))).map(|time| Timestamp(time.0))
}

impl InputArgs {
    pub fn window(&self) -> Window {
        Window { from: self.from, to: self.to }
    }

    pub fn options(&self) -> InputOptions<'_> {
        InputOptions {
            window: self.window(),
            instance: self.instance.as_deref(),
            kallsyms: self.kallsyms.as_deref(),
            symfs: self.symfs.as_deref(),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct DebugArgs {
    /// Name frames from the unstripped programs and debug files in this folder and below it, found
    /// by build id. May be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    /// Fetch missing debug files from the servers in DEBUGINFOD_URLS. This tells them the build ids
    #[arg(long)]
    debuginfod: bool,

    /// The folders are searched once, however many files are read.
    #[arg(skip)]
    files: OnceCell<DebugFiles>,
}

impl DebugArgs {
    /// Names the user locations from `first` on that have no source line yet.
    pub fn name(&self, stacks: &mut Stacks, first: usize, loss: &mut Loss) -> Result<()> {
        let files = match self.files.get() {
            Some(files) => files,
            None => {
                let files = DebugFiles::find(&self.debug_dir, self.debuginfod)?;
                self.files.get_or_init(|| files)
            }
        };
        files.name(stacks, first, loss);
        Ok(())
    }
}
