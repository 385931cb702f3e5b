//! The sentences for notes about a live run of the hooks.

use holdup_model::{GroupLoss, LiveNote, Overrun};

pub(super) fn words(note: &LiveNote) -> String {
    match note {
        LiveNote::PidNamespace => {
            "holdup ran in a PID namespace, so only the threads inside it were traced.".into()
        }
        LiveNote::UnseenSwitches { switches } => format!(
            "Returns to a CPU that the kernel did not report: {switches}. CPU time gives their times."
        ),
        LiveNote::ThreadsWithoutState { threads } => {
            format!("{threads} threads were not traced: the kernel had no memory for their state.")
        }
        LiveNote::ThreadsUnlisted { error } => {
            format!("Threads are missing, because the kernel stopped listing them: {error}.")
        }
        LiveNote::Undecodable { records } => format!(
            "{records} of the lost events were records that holdup could not decode, which is a \
             bug in holdup."
        ),
        LiveNote::HooksSkipped { times } => format!(
            "{times} of the lost events came in an interrupt of holdup's own hook, which the \
             kernel does not run twice at once. A larger buffer would not help."
        ),
        LiveNote::Unfinished { records } => format!(
            "{records} of the lost events were still being written long after the trace had ended."
        ),
        LiveNote::LostByRing { rings, size, groups } => format!(
            "The buffer is divided into {rings} rings of {} KiB. Their losses: {}.",
            size >> 10,
            groups.iter().map(group).collect::<Vec<_>>().join(", ")
        ),
        LiveNote::NoKernelNames { problem } => format!(
            "Kernel frames have no names, and an interrupt may pass for the thread that it \
             landed on: {problem}."
        ),
        LiveNote::Verified { checked, differed } => format!(
            "Checked {checked} remembered stacks against a full unwind: {differed} differed."
        ),
        LiveNote::IsolatedCpusNotSampled => {
            "Isolated and nohz_full CPUs were not sampled, so running there has no stacks.".into()
        }
        LiveNote::CpuCameOnline { cpu } => format!(
            "CPU {cpu} came online during the run. Its waits and calls were traced, but it has no \
             samples of running code and no page faults."
        ),
        LiveNote::Calls32Bit => {
            "32-bit calls have their own names, but their arguments are not decoded.".into()
        }
        LiveNote::StacksShed { overrun } => {
            format!("{}: no stacks were taken from then on.", over(overrun))
        }
        LiveNote::Detached { overrun } => {
            format!("{}: holdup detached, and the trace ends there.", over(overrun))
        }
        LiveNote::HookTimes { calls, mean_ns, p99, p999, worst_ns } => format!(
            "The hooks ran {calls} times: mean {mean_ns} ns, 99% under {p99}, 99.9% under \
             {p999}, worst {worst_ns} ns."
        ),
    }
}

fn group(GroupLoss { first, last, events }: &GroupLoss) -> String {
    if first == last {
        format!("{events} on CPU {}", first.0)
    } else {
        format!("{events} on CPUs {}-{}", first.0, last.0)
    }
}

fn over(Overrun { after, percent, limit }: &Overrun) -> String {
    format!("After {after} the overhead was {percent:.1}%, over the limit of {limit}%")
}
