//! The function profiler's back ends. Each fills the same table.
//!
//! A backend's `start` hooks the functions and measures what a hit costs. Nothing is counted
//! before `begin` or after `stop`, and dropping it leaves the kernel as it was.

mod available;
pub(crate) mod bpf;
mod cost;
mod graph;
mod probe;
mod profiler;
mod threads;
mod user_file;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use holdup_model::{Detail, FunctionTable, HitCost};

pub use available::KernelFunction;
pub use bpf::{BpfBackend, KernelHook, MAX_USER_FUNCTIONS};
pub use graph::GraphBackend;
pub use probe::{probe_graph, probe_kernel_hooks, probe_profiler, probe_uprobes};
pub use profiler::{ProfilerBackend, ProfilerOptions};
pub use threads::live_thread;
pub use user_file::{JumpTarget, Owner, Site, SiteEntry, SiteExit, Timing, UserFile, UserFunction};

use crate::{CaptureError, Target};

pub struct Job {
    pub target: Target,
    /// Some of `available`, in the same order.
    pub kernel: Vec<KernelFunction>,
    pub available: Vec<KernelFunction>,
    pub user: Vec<UserFile>,
    /// User functions are timed by replacing their return addresses, and not by probing their sites.
    pub return_probes: bool,
    pub detail: Detail,
}

impl Job {
    /// The kernel function on which the cost is measured.
    fn yardstick(&self) -> Option<&KernelFunction> {
        self.available.iter().find(|function| function.name == cost::KERNEL_FUNCTION)
    }
}

/// How the functions are hooked.
pub struct Setup {
    /// As `--method` spells it.
    pub method: &'static str,
    pub description: String,
    pub functions: usize,
    /// `None` if it could not be measured.
    pub cost: Option<HitCost>,
}

pub trait Backend {
    fn setup(&self) -> &Setup;

    fn begin(&mut self) -> Result<(), CaptureError>;

    /// What to wait for before the next `drain`, and for how long at most.
    fn pause(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        (None, Duration::MAX)
    }

    fn drain(&mut self) -> Result<(), CaptureError> {
        Ok(())
    }

    fn stop(&mut self) -> Result<(), CaptureError>;

    /// All that was counted so far. Stacks have their names only after `stop`.
    fn table(&mut self) -> Result<FunctionTable, CaptureError>;
}
