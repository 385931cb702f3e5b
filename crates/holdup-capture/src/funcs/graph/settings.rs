//! Setting function_graph up: in an instance where the kernel allows it, at the top level otherwise.

use std::fs;
use std::path::Path;

use holdup_formats::{Abi, Decoder, EventFormat, HARD_INTERRUPTS, Kernel};

use super::pages::statistic;
use crate::engine::in_initial_pid_namespace;
use crate::funcs::probe;
use crate::tracefs::{Guard, Tracefs};
use crate::{CaptureError, Target, requirements};

pub(super) const TRACER: &str = "function_graph";
/// These belong to the top level, and yet limit function_graph in every instance.
const SHARED: [&str; 4] =
    ["tracing_thresh", "max_graph_depth", "set_graph_function", "set_graph_notrace"];
const UNUSED: [&str; 9] = [
    "current_tracer",
    "set_event",
    "function_profile_enabled",
    "set_ftrace_filter",
    "set_ftrace_notrace",
    "set_ftrace_pid",
    "set_ftrace_notrace_pid",
    "set_event_pid",
    "set_event_notrace_pid",
];
/// Also shared. Each is on by default.
const OPTIONS: [&str; 2] = ["options/sleep-time", "options/funcgraph-irqs"];
const ALL_BUFFERS_KB: usize = 128 << 10;

fn refused<T>(why: impl Into<String>) -> Result<T, CaptureError> {
    Err(CaptureError::Refused(why.into()))
}

/// A stopped and empty buffer, on the clock that [`crate::now`] reads.
pub(super) fn claim() -> Result<Guard, CaptureError> {
    let tracefs = Tracefs::open()?;
    requirements::check(&[probe::graph(&tracefs), requirements::kernel_addresses()])?;
    tracefs.ensure_unused(&SHARED)?;
    let is_off = |option: &&&str| tracefs.read(option).is_ok_and(|value| value.trim() == "0");
    // Before Linux 6.10 no instance has the tracer.
    let has_tracer =
        |guard: &Guard| guard.read("available_tracers").is_ok_and(|all| all.contains(TRACER));
    let instance = OPTIONS.iter().find(is_off).is_none().then(|| tracefs.instance()).transpose()?;
    let mut guard = match instance.filter(has_tracer) {
        Some(instance) => instance,
        None => top_level(&tracefs)?,
    };
    let cpus = guard.list("per_cpu")?.len().max(1);
    guard.set("tracing_on", "0")?;
    guard.set("trace_clock", "mono")?;
    guard.set("buffer_size_kb", &(ALL_BUFFERS_KB / cpus).clamp(2 << 10, 32 << 10).to_string())?;

    Ok(guard)
}

fn top_level(tracefs: &Tracefs) -> Result<Guard, CaptureError> {
    let mut guard = tracefs.top_level(&UNUSED)?;
    // It could not be written back.
    if guard.read("buffer_size_kb")?.trim() == "X" {
        return refused(
            "tracing is already in use: the CPUs' tracefs buffers differ in size".to_owned(),
        );
    }
    let stats = guard
        .list("per_cpu")?
        .into_iter()
        .filter_map(|cpu| guard.read(&format!("per_cpu/{cpu}/stats")).ok());
    if let entries @ 1.. = stats.map(|stats| statistic(&stats, "entries")).sum::<u64>() {
        return refused(format!(
            "tracing is already in use: the tracefs buffer holds {entries} entries, which function_graph would erase; \
             save them, then clear it with echo > /sys/kernel/tracing/trace"
        ));
    }
    OPTIONS
        .into_iter()
        .chain(["options/overwrite"])
        .try_for_each(|option| guard.set(option, "1"))?;
    ["options/stacktrace", "options/userstacktrace"].into_iter().try_for_each(
        |option| match guard.has(option) {
            true => guard.set(option, "0"),
            false => Ok(()),
        },
    )?;
    Ok(guard)
}

/// Enables the events that tell sleep and interrupts, and learns their layouts and function_graph's.
pub(super) fn events(guard: &mut Guard) -> Result<Decoder, CaptureError> {
    let kallsyms = fs::read_to_string("/proc/kallsyms")
        .map_err(CaptureError::of("cannot read /proc/kallsyms"))?;
    let mut decoder = Decoder::new(Kernel::new(Abi::NATIVE, kallsyms, b""));

    let interrupts = HARD_INTERRUPTS.into_iter().chain(["softirq"]);
    let interrupts =
        interrupts.flat_map(|name| ["entry", "exit"].map(|end| format!("{name}_{end}")));
    let interrupts = interrupts
        .flat_map(|name| ["irq", "irq_vectors", "ipi"].map(|system| (system, name.clone())));
    let others = [
        ("sched", "sched_switch"),
        ("sched", "sched_process_exec"),
        ("ftrace", "funcgraph_entry"),
        ("ftrace", "funcgraph_exit"),
    ];
    for (system, name) in interrupts.chain(others.map(|(system, name)| (system, name.to_owned()))) {
        let folder = format!("events/{system}/{name}");
        if system == "ftrace" || system == "sched" || guard.has(&folder) {
            let Some(format) =
                EventFormat::parse(system, &guard.bytes(&format!("{folder}/format"))?, Abi::NATIVE)
            else {
                return refused(format!("cannot understand tracefs {folder}/format"));
            };
            decoder.add_format(format);
            if system != "ftrace" {
                guard.set(&format!("{folder}/enable"), "1")?;
            }
        }
    }
    Ok(decoder)
}

/// tracefs knows threads only by their ids in the initial PID namespace.
pub(super) fn check(target: &Target) -> Result<(), CaptureError> {
    match in_initial_pid_namespace() || *target == Target::All {
        true => Ok(()),
        false => refused(
            "function_graph cannot follow a target from inside a PID namespace; run holdup on the host, or use --method kprobe",
        ),
    }
}

/// Traces only the target's threads, and all that they start.
pub(super) fn follow(guard: &mut Guard, target: &Target) -> Result<(), CaptureError> {
    let threads = match target {
        Target::All if in_initial_pid_namespace() => {
            // Reading the buffer would otherwise keep filling it.
            return guard.set("set_ftrace_notrace_pid", &std::process::id().to_string());
        }
        Target::All => return Ok(()),
        Target::Launched(pid) => vec![pid.to_string()],
        Target::Threads(tids) => tids.iter().map(ToString::to_string).collect(),
        Target::Processes(pids) => {
            pids.iter().flat_map(|pid| names_in(format!("/proc/{pid}/task").as_ref())).collect()
        }
        Target::Cgroup(folder) => threads_of_cgroup(folder),
    };
    if threads.is_empty() {
        return refused("the target has no threads");
    }
    let forks = if matches!(target, Target::Threads(_)) { "0" } else { "1" };
    for (option, list) in
        [("options/function-fork", "set_ftrace_pid"), ("options/event-fork", "set_event_pid")]
    {
        guard.set(option, forks)?;
        guard.set(list, &threads.join(" "))?;
    }
    Ok(())
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
}

fn threads_of_cgroup(folder: &Path) -> Vec<String> {
    let (own, holdup) = (
        fs::read_to_string(folder.join("cgroup.threads")).unwrap_or_default(),
        std::process::id().to_string(),
    );
    let below = names_in(folder).flat_map(|child| threads_of_cgroup(&folder.join(child)));
    own.lines().map(str::to_owned).chain(below).filter(|tid| *tid != holdup).collect()
}
