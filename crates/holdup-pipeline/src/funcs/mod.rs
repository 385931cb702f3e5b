//! Profiling functions: from patterns to hooks, and from the hooks' sums to reports.

mod hazards;
mod kernel;
mod libraries;
mod locate;
mod method;
mod pattern;
mod probes;
mod profiling;
mod reach;
mod sites;
mod user;

use std::fs::File;

use anyhow::{Result, anyhow};
use holdup_capture::funcs::KernelFunction;
use holdup_capture::tracefs::Tracefs;
use holdup_model::Loss;

pub use method::Method;
pub use pattern::Pattern;
pub use profiling::{Profiled, Profiling, ProfilingOptions};

use crate::live::Tracee;
use pattern::Place;
use probes::Probes;

/// The functions that the patterns match, and how to hook them.
pub struct Selection {
    method: Method,
    user: Probes,
    return_probes: bool,
    /// Some of `available`, in the same order.
    kernel: Vec<KernelFunction>,
    available: Vec<KernelFunction>,
    notes: Loss,
}

impl Selection {
    /// Every pattern must match something. Nothing is hooked yet.
    pub fn new(
        patterns: &[Pattern],
        method: Method,
        return_probes: bool,
        tracee: &Tracee,
    ) -> Result<Self> {
        let (of_user, of_kernel): (Vec<_>, Vec<_>) =
            patterns.iter().partition(|pattern| matches!(pattern.place, Place::File(_)));
        method.check(!of_kernel.is_empty(), !of_user.is_empty())?;
        let mut notes = Loss::default();
        let user = user::select(&of_user, tracee, return_probes, &mut notes)?;
        let user = Probes::new(user, tracee, return_probes, &mut notes)?;
        let available = of_kernel.first().copied().map_or(Ok(Vec::new()), kernel_functions)?;
        let kernel = kernel::select(&of_kernel, &available, &mut notes)?;
        Ok(Self { method, user, return_probes, kernel, available, notes })
    }

    /// The programs and libraries that will be probed.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.user.files.iter().map(|user| &user.file)
    }
}

/// The pattern is for the error, as its author may have meant a program's function.
fn kernel_functions(pattern: &Pattern) -> Result<Vec<KernelFunction>> {
    Tracefs::open().and_then(|tracefs| KernelFunction::all(&tracefs)).map_err(|error| {
        let error = anyhow::Error::from(error);
        anyhow!("{error:#}; for a program's function write PATH:{}", pattern.glob)
    })
}
