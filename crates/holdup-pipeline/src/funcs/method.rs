//! Which back end does the job.

use anyhow::{Result, bail};
use holdup_analysis::calls::Profiler;
use holdup_capture::funcs::{
    Backend, BpfBackend, GraphBackend, Job, KernelHook, ProfilerBackend, ProfilerOptions,
};
use holdup_model::{FuncsNote, Loss, Name};

use crate::Usage;

/// Each function costs BPF two programs to load. Past this many, function_graph starts sooner.
const FEW: usize = 16;
/// Only BPF takes whole stacks, so it gets more functions if they are wanted.
const FEW_WITH_STACKS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The cheapest that can do the job.
    Auto,
    Fentry,
    Kprobe,
    Graph,
    Profiler,
    Uprobe,
}

impl Method {
    pub(super) fn check(self, kernel: bool, user: bool) -> Result<()> {
        match self {
            Self::Uprobe if kernel => bail!(Usage(
                "--method uprobe is for PATH:GLOB patterns, not for kernel functions".into()
            )),
            Self::Graph | Self::Profiler if user => {
                bail!(Usage("that method sees only kernel functions; leave --method out".into()))
            }
            Self::Fentry | Self::Kprobe if !kernel => {
                bail!(Usage("that method is for kernel functions; leave --method out".into()))
            }
            _ => Ok(()),
        }
    }

    /// Those to try, best first. Here `Auto` is BPF with whichever hooks work.
    fn candidates(self, job: &Job) -> Vec<Self> {
        let few = if job.detail.slowest { FEW_WITH_STACKS } else { FEW };
        match self {
            Self::Auto if !job.user.is_empty() => vec![Self::Auto],
            Self::Auto if job.kernel.len() <= few => vec![Self::Auto, Self::Graph],
            Self::Auto => vec![Self::Graph, Self::Auto],
            forced => vec![forced],
        }
    }

    /// If no back end can start, the error is that of the best.
    pub(super) fn start(
        self,
        job: &Job,
        options: ProfilerOptions,
        notes: &mut Loss,
    ) -> Result<Box<dyn Backend>> {
        let analysis = || Profiler::new(job.detail).with_switches_and_interrupts();
        let start = |method| -> Result<Box<dyn Backend>> {
            Ok(match method {
                Self::Graph => Box::new(GraphBackend::start(job, analysis)?),
                Self::Profiler => Box::new(ProfilerBackend::start(job, options)?),
                Self::Fentry => Box::new(BpfBackend::start(job, KernelHook::Fentry)?),
                Self::Kprobe => Box::new(BpfBackend::start(job, KernelHook::Kprobe)?),
                Self::Auto | Self::Uprobe => Box::new(BpfBackend::start(job, KernelHook::Either)?),
            })
        };
        let candidates = self.candidates(job);
        start(candidates[0]).or_else(|error| {
            let Some(Ok(backend)) = candidates.get(1).copied().map(start) else {
                return Err(error);
            };
            notes.note(FuncsNote::FirstMethodFailed { error: Name::from(format!("{error:#}")) });
            Ok(backend)
        })
    }
}
