//! `holdup doctor`: each command's requirements, checked against this kernel and this user.

use anyhow::Result;
use holdup_capture::latency::{KernelTracer, Timer};
use holdup_capture::offwake::Offwake;
use holdup_capture::requirements::{self, Requirement};
use holdup_capture::sched::Scheduler;
use holdup_capture::trace::Trace;
use holdup_capture::{CaptureError, funcs};
use holdup_model::Name;
use holdup_render::{Diagnosis, DoctorReport};

use crate::exit::Outcome;
use crate::output::OutputArgs;

/// Say what this kernel and this user can run, and what would enable the rest
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  holdup doctor\n  sudo holdup doctor --json")]
pub struct Args {
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let outputs = args.output.open()?;
    let stacks =
        |command, probe| diagnose(command, requirements::bpf(), requirements::names(), probe);
    let diagnoses = vec![
        stacks("why, record", (|| Scheduler::probe(false)) as fn() -> _),
        stacks("requests", || Scheduler::probe(true)),
        stacks("offwake", Offwake::probe),
        stacks("trace", Trace::probe),
        diagnose("irqsoff (timer)", requirements::bpf(), Vec::new(), Timer::probe),
        diagnose("irqsoff (tracer)", Vec::new(), Vec::new(), KernelTracer::probe),
        stacks("funcs (uprobe)", funcs::probe_uprobes),
        diagnose(
            "funcs (fentry, kprobe)",
            requirements::bpf(),
            Vec::new(),
            funcs::probe_kernel_hooks,
        ),
        diagnose("funcs (graph)", Vec::new(), Vec::new(), funcs::probe_graph),
        diagnose("funcs (profiler)", Vec::new(), Vec::new(), funcs::probe_profiler),
        diagnose("report, print", Vec::new(), Vec::new(), || Ok(())),
    ];
    let kernel = Name::from_bytes(rustix::system::uname().release().to_bytes());
    outputs.write(&DoctorReport {
        kernel,
        user: rustix::process::geteuid().as_raw(),
        diagnoses,
    })?;
    Ok(Outcome::default())
}

/// `probe` tries the real thing without tracing anything, since a security module can refuse what all checks allow.
fn diagnose(
    command: &'static str,
    required: Vec<Requirement>,
    helpful: Vec<Requirement>,
    probe: fn() -> Result<(), CaptureError>,
) -> Diagnosis {
    let problems = |needs: Vec<Requirement>| {
        needs.into_iter().filter_map(|need| need.problem).collect::<Vec<_>>()
    };
    let mut missing = problems(required);
    if missing.is_empty() {
        missing.extend(probe().err().map(|error| format!("{:#}", anyhow::Error::from(error))));
    }
    Diagnosis { command, missing, limits: problems(helpful) }
}
