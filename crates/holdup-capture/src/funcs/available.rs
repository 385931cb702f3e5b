//! The kernel functions that can be traced, and how to choose among them.

use wildmatch::WildMatch;

use crate::CaptureError;
use crate::tracefs::{Guard, Tracefs};

/// Stands for a weak function that was replaced. It keeps the later lines' numbers right.
const PLACEHOLDER: &str = "__ftrace_invalid_address__";

/// function_graph guards itself against all of these. BPF's trampolines and kretprobes do not.
const UNSAFE_FOR_BPF: [(&str, &[&str]); 3] = [
    (
        "the hook itself calls it",
        &[
            "__bpf_prog_*",
            "__bpf_tramp_*",
            "bpf_get_*",
            "bpf_ktime_*",
            "bpf_map_*",
            "bpf_probe_read*",
            "bpf_ringbuf_*",
            "bpf_task_storage_*",
            "bpf_local_storage_*",
            "*htab_*",
            "lookup_nulls_elem_raw",
            "*migrate_disable",
            "*migrate_enable",
            "*preempt_count_add",
            "*preempt_count_sub",
            "*rcu_read_lock*",
            "*rcu_read_unlock*",
            "rcu_is_watching",
            "*kprobe*",
            "*rethook*",
            "ktime_get_mono_fast_ns",
            "*copy_from_kernel_nofault*",
            "trace_call_bpf",
        ],
    ),
    (
        "it does not return to its caller",
        &[
            "do_exit",
            "do_group_exit",
            "do_task_dead",
            "make_task_dead",
            "*_sys_exit",
            "*_sys_exit_group",
            "kthread_exit",
            "*_and_exit",
            "*_and_kthread_exit",
            "cpu_startup_entry",
            "panic",
            "*play_dead*",
            "__switch_to",
            "__switch_to_asm",
        ],
    ),
    (
        "it runs where RCU is not watching",
        &[
            "ct_*",
            "rcu_idle_*",
            "rcu_eqs_*",
            "rcu_dynticks_*",
            "rcu_irq_e*",
            "rcu_nmi_*",
            "arch_cpu_idle",
            "default_idle",
            "default_idle_call",
            "cpuidle_enter_state",
            "mwait_idle*",
            "intel_idle*",
            "poll_idle",
        ],
    ),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFunction {
    pub name: String,
    pub module: Option<String>,
    /// Its line in `available_filter_functions`, from 1.
    line: usize,
}

impl KernelFunction {
    /// The kernel leaves out what no tracer may touch.
    pub fn all(tracefs: &Tracefs) -> Result<Vec<Self>, CaptureError> {
        const LIST: &str = "available_filter_functions";
        if !tracefs.has(LIST) {
            let why = "this kernel cannot trace its functions: it needs CONFIG_DYNAMIC_FTRACE";
            return Err(CaptureError::Refused(why.into()));
        }
        Ok(Self::parse(&tracefs.read(LIST)?))
    }

    fn parse(list: &str) -> Vec<Self> {
        let function = |(text, line): (&str, usize)| {
            let mut words = text.split_whitespace();
            let name = words.next().filter(|name| !name.starts_with(PLACEHOLDER))?.to_owned();
            Some(Self {
                name,
                module: words.next().map(|m| m.trim_matches(['[', ']']).to_owned()),
                line,
            })
        };
        list.lines().zip(1..).filter_map(function).collect()
    }
}

/// Splits off the functions that BPF must not hook, each with the reason.
pub(super) fn safe_for_bpf(functions: &[KernelFunction]) -> (Vec<&KernelFunction>, Vec<String>) {
    let globs = UNSAFE_FOR_BPF.iter().flat_map(|(why, globs)| globs.iter().map(move |g| (why, g)));
    let hazards: Vec<_> = globs.map(|(why, glob)| (why, WildMatch::new(glob))).collect();
    let (mut safe, mut refused) = (Vec::new(), Vec::new());
    for function in functions {
        let stem = function.name.split('.').next().unwrap_or_default();
        match hazards.iter().find(|(_, glob)| glob.matches(stem)) {
            Some((why, _)) => refused.push(format!("{} ({why})", function.name)),
            None => safe.push(function),
        }
    }
    (safe, refused)
}

/// Traces these functions and no others.
///
/// The kernel searches all its functions for each name that is written, so line numbers are written
/// instead. Loading a module can shift them, which reading the filter back shows.
pub(super) fn filter(
    guard: &mut Guard,
    chosen: &[KernelFunction],
    available: usize,
) -> Result<(), CaptureError> {
    const FILTER: &str = "set_ftrace_filter";
    if chosen.len() == available {
        return guard.set(FILTER, "");
    }
    let lines: Vec<_> = chosen.iter().map(|function| function.line.to_string()).collect();
    guard.set(FILTER, &lines.join(" "))?;
    let set = KernelFunction::parse(&guard.read(FILTER)?);
    if !set.iter().map(|f| &f.name).eq(chosen.iter().map(|f| &f.name)) {
        let why = "the kernel's list of functions changed while holdup was starting; try again";
        return Err(CaptureError::Refused(why.into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_keep_their_line_and_hazards_are_set_aside() {
        let all =
            KernelFunction::parse("do_exit\n__ftrace_invalid_address___64\nsync.isra.0 [ext4]\n");
        let sync =
            KernelFunction { name: "sync.isra.0".into(), module: Some("ext4".into()), line: 3 };
        let refused = vec!["do_exit (it does not return to its caller)".to_owned()];
        assert_eq!(safe_for_bpf(&all), (vec![&sync], refused));
    }
}
