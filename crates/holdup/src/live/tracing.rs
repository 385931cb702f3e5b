//! The flags that `why`, `requests` and `record` share.

use holdup_capture::sched::SchedulerOptions;
use holdup_capture::{EngineOptions, Target};
use holdup_model::{Nanos, Pid};
use holdup_pipeline::sched::TracingOptions;

use super::{StackArgs, size};

/// Primes, so that samples do not fall in step with a program's own timers.
const FREQUENCY: u32 = 499;
const FREQUENCY_FOR_MANY: u32 = 199;

#[derive(clap::Args)]
#[command(next_help_heading = "Tracing")]
pub struct TracingArgs {
    /// Also trace outside threads, from the moment that they wake a traced one
    #[arg(long)]
    follow: bool,

    /// With -p, also trace the processes that are below those already
    #[arg(long, requires = "pid")]
    children: bool,

    /// Leave out command lines and process titles, which can hold secrets
    #[arg(long)]
    no_arguments: bool,

    /// Samples a second on each CPU, or 0 for none [default: 499, or 199 with -a and --cgroup]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(..=20_000))]
    frequency: Option<u32>,

    /// The size of the buffer between the kernel and holdup [default: 32M, or more from 25 CPUs on]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    buffer: Option<u32>,

    #[command(flatten)]
    stacks: StackArgs,
}

impl TracingArgs {
    /// Asks for neither a schedule nor a recording.
    pub fn options(&self, target: &Target, beside: Vec<Pid>) -> TracingOptions {
        let is_many = matches!(target, Target::All | Target::Cgroup(_));
        let frequency =
            self.frequency.unwrap_or(if is_many { FREQUENCY_FOR_MANY } else { FREQUENCY });
        let ring_size = self.buffer.unwrap_or_else(|| holdup_capture::default_buffer(32 << 20));
        let scheduler = SchedulerOptions {
            engine: EngineOptions { ring_size, ..self.stacks.options() },
            period: 1_000_000_000u64.checked_div(frequency.into()).map(Nanos),
            follow: self.follow,
            syscalls: false,
            requests: false,
            commands: !self.no_arguments,
        };
        TracingOptions {
            scheduler,
            beside,
            children: self.children,
            explain: false,
            recording: None,
        }
    }
}
