//! `holdup watch`: stay on, keep each bad stall, and write tables for a fleet.

use std::path::PathBuf;

use anyhow::{Result, bail};
use holdup_analysis::why::{Focus, Query, RequestQuery};
use holdup_model::{Name, Nanos};
use holdup_pipeline::watch::{Watch, WatchOptions};

use crate::exit::{Outcome, Usage};
use crate::live::{self, StopArgs, TargetArgs, TracingArgs, any_size};
use crate::question::focus;

const EXAMPLES: &str = "Examples:
  sudo holdup watch --cgroup system.slice/app.service --dir /var/lib/holdup/app --trigger 200ms
                                                     a service, across its restarts
  sudo holdup watch -p 1234 --dir out --within handle_request --trigger 1s
                                                     only the time under one function
  holdup report out/host=*/date=*/NAME.holdup --busy read a saved stall";

/// Each period costs a file and a pass over the horizon's events.
const SHORTEST_PERIOD: Nanos = Nanos::from_millis(100);
const SMALLEST_FOLDER: u64 = 16 << 10;

/// Stay on: write a Parquet table of causes for each period, and a recording of each long stall
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("max_overhead", |arg| arg.default_value("5")
    .help("Past this share of a CPU, take the hooks off for a while")))]
#[command(mut_arg("no_arguments", |arg| arg.hide(true)))]
#[command(mut_arg("children", |arg| arg.hide(true)))]
pub struct Args {
    /// The folder to write to, which is made if need be
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,

    /// The length of a period
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    every: Nanos,

    /// How far back from the period before a wait is charged to its cause, once it ends
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    horizon: Nanos,

    /// Past this size, holdup's oldest files in the folder are removed
    #[arg(long, value_name = "SIZE", value_parser = any_size, default_value = "1G")]
    keep: u64,

    /// What the tables call this machine [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    host: Option<String>,

    /// Put command lines and process titles, which can hold secrets, into the log and recordings
    #[arg(long, conflicts_with = "no_arguments")]
    arguments: bool,

    #[command(flatten)]
    stop: StopArgs,

    /// Save and log each stall that is longer than this
    #[arg(long, value_name = "DURATION", help_heading = "Stalls")]
    trigger: Option<Nanos>,

    /// The length of the window that a trigger saves
    #[arg(long, value_name = "DURATION", default_value = "5s", help_heading = "Stalls")]
    last: Nanos,

    /// The most recordings for one period. Further stalls are counted
    #[arg(long, value_name = "N", default_value_t = 5, help_heading = "Stalls")]
    max_recordings: u64,

    /// Explain only this thread, or all threads of this name
    #[arg(long, value_name = "NAME|TID", help_heading = "Subject")]
    thread: Option<String>,

    /// Keep only the time under this function, in whichever threads call it
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Subject")]
    within: Option<String>,

    /// Leave out waiting for new work. This is the default without another of these flags
    #[arg(long, conflicts_with_all = ["within", "late"], help_heading = "Subject")]
    busy: bool,

    /// Keep only the time from when a thread's timer was due until it ran
    #[arg(long, conflicts_with = "within", help_heading = "Subject")]
    late: bool,

    /// Explain the time of a server's requests. Each request is a stall
    #[arg(long, conflicts_with_all = ["thread", "within", "busy", "late"], help_heading = "Subject")]
    requests: bool,

    /// Keep only the requests to these TCP ports; 0 stands for unix sockets
    #[arg(
        long,
        value_name = "PORT[,PORT]",
        value_delimiter = ',',
        requires = "requests",
        help_heading = "Subject"
    )]
    port: Vec<u16>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    tracing: TracingArgs,
}

impl Args {
    fn options(&self) -> Result<WatchOptions> {
        if self.every < SHORTEST_PERIOD {
            bail!(Usage(format!("--every must be at least {SHORTEST_PERIOD}")));
        }
        if self.keep < SMALLEST_FOLDER {
            bail!(Usage("--keep must be at least 16K, or it cannot hold a table".into()));
        }
        if self.trigger.is_some_and(|trigger| trigger.0 > self.last.0 / 4 * 3) {
            bail!(Usage(
                "--trigger may be at most three quarters of --last, or that cannot hold a stall"
                    .into()
            ));
        }
        let busy = self.busy || self.thread.is_none() && !self.late;
        let focus = match self.requests {
            true => Focus::Requests(RequestQuery { ports: self.port.clone(), slow: None }),
            false => focus(self.within.as_ref(), busy, self.late),
        };
        Ok(WatchOptions {
            folder: self.dir.clone(),
            keep: self.keep,
            host: self.host.clone().map(Name::from),
            every: self.every,
            horizon: self.horizon,
            query: Query { thread: self.thread.clone(), focus, ..Query::default() },
            trigger: self.trigger,
            last: self.last,
            max_recordings: self.max_recordings,
        })
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let options = args.options()?;
    live::run(args.target.required()?, args.stop.limit, |session| {
        let mut scheduler = args.tracing.options(session.target(), Vec::new()).scheduler;
        (scheduler.commands, scheduler.requests) = (args.arguments, args.requests);
        let mut watch = Watch::start(session.target(), scheduler, options)?;
        session.hide_status();
        let stopped = session.run(&mut watch);
        watch.finish();
        stopped.map(|_| Outcome::default())
    })
}
