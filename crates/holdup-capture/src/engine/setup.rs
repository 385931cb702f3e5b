//! Loading a collector's object with the engine's settings, and attaching the engine's own hooks.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;

use aya::maps::{HashMap, MapData};
use holdup_symbols::UnwindOptions;
use zerocopy::IntoBytes;

use super::rings::{Layout, Rings, default_buffer};
use super::{KernelStacks, wire, x86_64};
use crate::bpf::{Loader, Object, Spec};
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
    /// How many processes may be added with `also_trace`.
    pub more_processes: u32,
    /// Of all rings together. Rounded up to a power of two.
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
            more_processes: 0,
            ring_size: default_buffer(16 << 20),
            hook_times: false,
            max_overhead: None,
        }
    }
}

pub(super) const VISITOR: &str = "engine_visit";

pub(super) struct Loaded {
    pub object: Object,
    pub rings: Rings,
    pub kernel: KernelStacks,
}

pub(super) fn load(
    spec: Spec<'_>,
    target: &Target,
    options: EngineOptions,
) -> Result<Loaded, CaptureError> {
    let (loader, kernel) = read_the_kernel(options.keep_addresses)?;
    let layout = Layout::of_this_machine(options.ring_size)?;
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
    let irq_entries = x86_64::irq_entries(&kernel.symbols);
    let settings = wire::Settings {
        cgroup,
        irq_entry_start: irq_entries.start,
        irq_entry_end: irq_entries.end,
        pid_namespace: pid_namespace(),
        own_pid: std::process::id(),
        target: kind,
        rings: layout.rings,
        cpus: layout.cpus,
        ring_size: layout.size,
        max_copy: options.max_copy.min(wire::MAX_COPY),
        follow_children: options.follow_children,
        user_stacks: options.user_stacks,
        verify: options.verify,
        timed: options.hook_times || options.max_overhead.is_some(),
    };
    let mut spec: Spec<'_> = spec;
    spec.constants.push(("settings", settings.as_bytes()));
    spec.sizes.extend([
        ("first_ring", layout.size),
        ("other_rings", layout.rings),
        ("lost_by_ring", layout.rings),
        ("listed", listed.len() as u32 + options.more_processes + 1),
    ]);
    let mut object = loader.load(&spec)?;

    let mut map: HashMap<MapData, u32, u8> = object.take("listed")?;
    listed
        .iter()
        .try_for_each(|id| {
            map.insert(
                id,
                if matches!(target, Target::Launched(_)) { TRACED_FROM_EXEC } else { TRACED },
                0,
            )
        })
        .map_err(CaptureError::of("cannot list the targets"))?;
    let rings = Rings::open(&mut object, layout, |object| attach(object, options))?;
    Ok(Loaded { object, rings, kernel })
}

/// The kernel's types and its symbols each take long to read, so they are read side by side.
fn read_the_kernel(keep_addresses: bool) -> Result<(Loader, KernelStacks), CaptureError> {
    thread::scope(|scope| {
        let symbols = thread::Builder::new()
            .spawn_scoped(scope, || KernelStacks::new(keep_addresses))
            .map_err(CaptureError::of("cannot start a thread"))?;
        let loader = Loader::new()?;
        Ok((loader, symbols.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}

/// The hooks send nothing until the engine starts.
fn attach(object: &mut Object, options: EngineOptions) -> Result<(), CaptureError> {
    object.load_iterator(VISITOR)?;
    object.attach("engine_fork", "sched_process_fork")?;
    object.attach("engine_exec", "sched_process_exec")?;
    if options.user_stacks && object.has("engine_sys_enter") {
        object.attach("engine_sys_enter", "sys_enter")?;
    }
    Ok(())
}

/// The marks of `bpf/tasks.h`.
const TRACED: u8 = 1;
const TRACED_FROM_EXEC: u8 = 2;

/// Adds running processes to a target of processes or a launched command, before the start.
pub(crate) fn also_trace(
    object: &mut Object,
    pids: &[holdup_model::Pid],
) -> Result<(), CaptureError> {
    let mut map: HashMap<MapData, u32, u8> = object.take("listed")?;
    pids.iter()
        .try_for_each(|pid| map.insert(pid.0, TRACED, 0))
        .map_err(CaptureError::of("cannot list the targets"))
}

const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

pub(crate) fn in_initial_pid_namespace() -> bool {
    pid_namespace() == INITIAL_PID_NAMESPACE
}

fn pid_namespace() -> u32 {
    fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |found| found.ino() as u32)
}
