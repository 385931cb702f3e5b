//! Loading a collector's object with the engine's settings, and attaching the engine's own hooks.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;

use aya::maps::{HashMap, MapData};
use holdup_symbols::UnwindOptions;
use zerocopy::IntoBytes;

use super::rings::{Layout, Rings, default_buffer};
use super::{KernelStacks, wire};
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

/// A program, and the tracepoint that it attaches to.
pub(crate) type Hook = (&'static str, &'static str);

/// For objects that include `waker.h`.
pub(crate) const IRQ_HOOKS: [Hook; 2] =
    [("engine_irq_exit", "irq_handler_exit"), ("engine_irq_entry", "irq_handler_entry")];

/// Together these stand in for a hook on system calls. The newest came with Linux 6.10.
const INSTEAD_OF_CALLS: [&str; 5] = [
    "sched_prepare_exec",
    "mmap_lock_start_locking",
    "sock_send_length",
    "sock_recv_length",
    "writeback_mark_inode_dirty",
];

/// It is there if the kernel counts each thread's reads and writes.
const COUNTS_OF_CALLS: &str = "/proc/self/io";

/// A collector's own programs. Hooks are attached in the order of the lists.
#[derive(Default)]
pub(crate) struct Hooks<'a> {
    /// These are left out where the kernel lacks the tracepoint.
    pub optional: &'a [Hook],
    /// These are for when the engine hooks system calls, and for when it does not.
    pub with_calls: &'a [Hook],
    pub without_calls: &'a [Hook],
    pub always: &'a [Hook],
    /// Programs for perf events, which the collector attaches itself.
    pub for_perf: &'a [&'static str],
}

pub(super) fn load(
    spec: Spec<'_>,
    target: &Target,
    options: EngineOptions,
    hooks: Hooks<'_>,
) -> Result<Loaded, CaptureError> {
    // The kernel's symbols take about as long to read as all the rest.
    thread::scope(|scope| {
        let symbols = thread::Builder::new()
            .spawn_scoped(scope, || KernelStacks::new(options.keep_addresses))
            .map_err(CaptureError::of("cannot start a thread"))?;
        let (object, rings) = load_object(spec, target, options, hooks)?;
        let kernel = symbols.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok(Loaded { object, rings, kernel })
    })
}

fn load_object(
    spec: Spec<'_>,
    target: &Target,
    options: EngineOptions,
    hooks: Hooks<'_>,
) -> Result<(Object, Rings), CaptureError> {
    let loader = Loader::new(spec.bytes)?;
    let watches_calls = hooks.always.iter().any(|hook| hook.1 == "sys_enter")
        || !hooks.without_calls.is_empty() && !Path::new(COUNTS_OF_CALLS).exists()
        || !INSTEAD_OF_CALLS.iter().all(|name| loader.has_tracepoint(name));
    let optional: Vec<_> =
        hooks.optional.iter().copied().filter(|hook| loader.has_tracepoint(hook.1)).collect();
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
    let settings = wire::Settings {
        cgroup,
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
        watches_calls,
        unused: [0; 3],
        word_type: loader.word_type(),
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
    let by_calls = if watches_calls { hooks.with_calls } else { hooks.without_calls };
    let all =
        [&own_hooks(&object, options, watches_calls), &optional, by_calls, hooks.always].concat();
    // The hooks send nothing until the engine starts.
    let rings = Rings::open(&mut object, layout, |object| {
        let others = hooks.for_perf.iter().map(|&name| (name, ""));
        object.verify_side_by_side(
            &all.iter().copied().chain(others).chain([(VISITOR, "task")]).collect::<Vec<_>>(),
        );
        object.load_iterator(VISITOR)?;
        all.iter().try_for_each(|(program, tracepoint)| object.attach(program, tracepoint))
    })?;
    Ok((object, rings))
}

fn own_hooks(object: &Object, options: EngineOptions, watches_calls: bool) -> Vec<Hook> {
    let mut hooks =
        vec![("engine_fork", "sched_process_fork"), ("engine_exec", "sched_process_exec")];
    if options.user_stacks && !watches_calls {
        hooks.push(("engine_address_space", "mmap_lock_start_locking"));
        hooks.push(("engine_address_space", "sched_prepare_exec"));
    } else if options.user_stacks && object.has("engine_sys_enter") {
        hooks.push(("engine_sys_enter", "sys_enter"));
    }
    hooks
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
