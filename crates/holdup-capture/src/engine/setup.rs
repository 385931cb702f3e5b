//! Loading a collector's object with the engine's settings, and attaching the engine's own hooks.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aya::maps::{HashMap, MapData};
use holdup_symbols::{KernelSymbols, UnwindOptions};
use zerocopy::IntoBytes;

use super::{wire, x86_64};
use crate::bpf::{Object, Spec};
use crate::{CaptureError, Target};

#[derive(Clone, Copy, Debug)]
pub struct EngineOptions {
    pub user_stacks: bool,
    pub unwind: UnwindOptions,
    /// The most bytes of a user stack that a hook copies. At most 256 KiB.
    pub max_copy: u32,
    /// Give each frame its address in the process.
    pub keep_addresses: bool,
    /// Unwind every stack in full, and compare with what the memos said.
    pub verify: bool,
    /// Also trace the processes that traced ones start.
    pub follow_children: bool,
    /// Rounded up to a power of two.
    pub ring_size: u32,
    /// Report how long the hooks took.
    pub hook_times: bool,
    /// In percent. Past it, stacks are shed and then the hooks are detached.
    pub max_overhead: Option<f64>,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            user_stacks: true,
            unwind: UnwindOptions::default(),
            max_copy: wire::MAX_COPY,
            keep_addresses: false,
            verify: false,
            follow_children: true,
            ring_size: 16 << 20,
            hook_times: false,
            max_overhead: None,
        }
    }
}

pub(super) const VISITOR: &str = "engine_visit";

pub(super) fn load(
    spec: Spec<'_>,
    target: &Target,
    options: EngineOptions,
    kernel: &KernelSymbols,
) -> Result<Object, CaptureError> {
    let inode = |path: &Path| fs::metadata(path).map(|found| found.ino());
    let (kind, listed, cgroup) = match target {
        Target::All => (0, Vec::new(), 0),
        Target::Processes(pids) => (1, pids.iter().map(|pid| pid.0).collect(), 0),
        Target::Threads(tids) => (2, tids.iter().map(|tid| tid.0).collect(), 0),
        Target::Cgroup(path) => {
            (3, Vec::new(), inode(path).map_err(CaptureError::of(path.display().to_string()))?)
        }
        Target::Launched(pid) => (4, vec![pid.0], 0),
    };
    let irq_entries = x86_64::irq_entries(kernel);
    let settings = wire::Settings {
        cgroup,
        irq_entry_start: irq_entries.start,
        irq_entry_end: irq_entries.end,
        pid_namespace: pid_namespace(),
        own_pid: std::process::id(),
        target: kind,
        ring_size: options.ring_size.clamp(4096, 1 << 30).next_power_of_two(),
        max_copy: options.max_copy.min(wire::MAX_COPY),
        follow_children: options.follow_children,
        user_stacks: options.user_stacks,
        verify: options.verify,
        timed: options.hook_times || options.max_overhead.is_some(),
    };
    let mut spec: Spec<'_> = spec;
    spec.constants.push(("settings", settings.as_bytes()));
    spec.sizes.extend([("ring", settings.ring_size), ("listed", listed.len() as u32 + 1)]);
    let mut object = Object::load(&spec)?;

    let mut map: HashMap<MapData, u32, u8> = object.take("listed")?;
    listed
        .iter()
        .try_for_each(|id| map.insert(id, 1, 0))
        .map_err(CaptureError::of("cannot list the targets"))?;
    object.load_iterator(VISITOR)?;
    object.attach("engine_fork", "sched_process_fork")?;
    object.attach("engine_exec", "sched_process_exec")?;
    if options.user_stacks && object.has("engine_sys_enter") {
        object.attach("engine_sys_enter", "sys_enter")?;
    }
    Ok(object)
}

const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

pub(crate) fn in_initial_pid_namespace() -> bool {
    pid_namespace() == INITIAL_PID_NAMESPACE
}

fn pid_namespace() -> u32 {
    fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |found| found.ino() as u32)
}
