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

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use holdup_model::{Detail, FunctionTable, HitCost, Name};

pub use available::KernelFunction;
pub use bpf::{BpfBackend, KernelHook};
pub use graph::GraphBackend;
pub use probe::{probe_graph, probe_kernel_hooks, probe_profiler, probe_uprobes};
pub use profiler::{ProfilerBackend, ProfilerOptions};
pub use threads::live_thread;

use crate::{CaptureError, Target};

pub struct Job {
    pub target: Target,
    /// Some of `available`, in the same order.
    pub kernel: Vec<KernelFunction>,
    pub available: Vec<KernelFunction>,
    pub user: Vec<UserFile>,
    pub detail: Detail,
}

impl Job {
    /// The kernel function on which the cost is measured.
    fn yardstick(&self) -> Option<&KernelFunction> {
        self.available.iter().find(|function| function.name == cost::KERNEL_FUNCTION)
    }
}

pub struct UserFile {
    pub name: Name,
    /// Held open, so that the probes go into the file whose symbols were read.
    pub file: File,
    pub functions: Vec<UserFunction>,
}

pub struct UserFunction {
    pub name: Name,
    pub offset: u64,
    /// Its first bytes, which decide what a hit costs.
    pub code: [u8; 2],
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
