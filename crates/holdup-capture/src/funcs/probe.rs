//! What each back end needs, for `holdup doctor`. Nothing is hooked.

use std::path::Path;

use super::KernelFunction;
use crate::CaptureError;
use crate::requirements::{self, Requirement};
use crate::tracefs::Tracefs;

fn has_probes(kind: &str) -> bool {
    Path::new("/sys/bus/event_source/devices").join(kind).exists()
}

pub fn probe_uprobes() -> Result<(), CaptureError> {
    requirements::check(&[Requirement::kernel(
        "uprobes",
        has_probes("uprobe"),
        "CONFIG_UPROBE_EVENTS",
    )])
}

/// Every back end for kernel functions starts from the kernel's list of them.
fn tracefs() -> Result<Tracefs, CaptureError> {
    let tracefs = Tracefs::open()?;
    KernelFunction::all(&tracefs).map(|_| tracefs)
}

pub fn probe_kernel_hooks() -> Result<(), CaptureError> {
    tracefs()?;
    let has_fentry =
        !requirements::KernelConfig::read().lacks("CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS");
    let hooks =
        Requirement::kernel("kprobes", has_fentry || has_probes("kprobe"), "CONFIG_KPROBE_EVENTS");
    requirements::check(&[hooks, requirements::kernel_addresses()])
}

pub fn probe_graph() -> Result<(), CaptureError> {
    requirements::check(&[graph(&Tracefs::open()?)])?;
    tracefs().and_then(|_| requirements::check(&[requirements::kernel_addresses()]))
}

pub fn probe_profiler() -> Result<(), CaptureError> {
    requirements::check(&[profiler(&Tracefs::open()?)])?;
    tracefs().map(drop)
}

pub(super) fn graph(tracefs: &Tracefs) -> Requirement {
    Requirement::kernel(
        "function_graph tracer",
        tracefs.has_tracer("function_graph"),
        "CONFIG_FUNCTION_GRAPH_TRACER",
    )
}

pub(super) fn profiler(tracefs: &Tracefs) -> Requirement {
    Requirement::kernel(
        "function profiler",
        tracefs.has("function_profile_enabled"),
        "CONFIG_FUNCTION_PROFILER",
    )
}
