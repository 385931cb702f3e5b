//! The sentences for notes about profiling functions.

use holdup_model::FuncsNote;

const RETURN_PROBES: &str =
    "--return-probes can time them, but may crash a program that throws or switches stacks.";

pub(super) fn words(note: &FuncsNote) -> String {
    match note {
        FuncsNote::PathsCountAsCaller { limit } => format!(
            "The call tree stops at {limit} paths; later ones count as their caller's self \
             time."
        ),
        FuncsNote::SplitTablesFull => {
            "The tables for each CPU or thread ran out of room, and lack calls that the first \
             table has."
                .into()
        }
        FuncsNote::DeepRecursion => {
            "The deepest recursive calls count as hits, but have no times of their own.".into()
        }
        FuncsNote::UnseenSwitches { missed } => format!(
            "The kernel did not report the end of {missed} sleeps. Their lengths were worked \
             out from CPU time, to within a tick."
        ),
        FuncsNote::PathsLeftOut { limit } => {
            format!("The call tree stops at {limit} paths, and lacks later ones.")
        }
        FuncsNote::ChildrenProbedLate { name, children } => format!(
            "Other processes use {name}, so each of the command's {children} child processes \
             was probed only once it had started, and its first calls may be missing. \
             --cgroup and -a probe all processes at once."
        ),
        FuncsNote::ProbesPlacedAgain { processes } => format!(
            "In {processes} of the processes, a thread's exit or exec ended the probes, and calls \
             may be missing until they were placed again. --cgroup and -a have no such gap."
        ),
        FuncsNote::SkippedElsewhere { hooks } => format!(
            "The kernel skipped {hooks} hooks that seem to have been other threads', since no \
             traced call lacks an end for them. A call that lost both ends would go unnoticed."
        ),
        FuncsNote::CostAssumed { cost } => {
            format!("The cost of a hit could not be measured, so --max-overhead assumed {cost}.")
        }
        FuncsNote::GraphOverrun => {
            "The kernel made events faster than they were read. Name fewer functions, or a \
             target."
                .into()
        }
        FuncsNote::Clones { clones, pattern } => {
            format!("The compiler made {clones} from {pattern}.")
        }
        FuncsNote::FirstMethodFailed { error } => {
            format!("The first choice of method failed: {error}.")
        }
        FuncsNote::NotHooked { functions } => format!("Not hooked: {functions}."),
        FuncsNote::Inlined { functions } => {
            format!("Calls that were inlined are not seen: some or all of {functions}.")
        }
        FuncsNote::Hazard { file, hazard } => format!("{file} {hazard}."),
        FuncsNote::ExitsUnknown { functions } => format!(
            "Counted and not timed, since their exits are not certain: {functions}. {RETURN_PROBES}"
        ),
        FuncsNote::LeftOutOfSight { functions } => format!(
            "Counted and not timed, since calls ended in a jump that could not be followed, such as \
             one through a pointer: {functions}. {RETURN_PROBES}"
        ),
        FuncsNote::Switched { functions } => format!(
            "Calls on goroutines or fibers belong to no one thread, so On-CPU and Off-CPU are not \
             known for {functions}."
        ),
        FuncsNote::StrayHits { hits } => format!(
            "Probes that end tail calls also fired {hits} times for other callers, each at about \
             the cost of a hit."
        ),
        FuncsNote::Killed { pid, comm, signal } => {
            format!("{comm} (pid {pid}) died during the run, of {signal}.")
        }
        FuncsNote::Failed { pid, comm, status } => {
            format!("{comm} (pid {pid}) exited with status {status} during the run.")
        }
        FuncsNote::MoreDied { processes } => format!("{processes} more processes died."),
        FuncsNote::Longjmp { file } => format!(
            "{file} uses longjmp: a call that it leaves never returns, and is counted as cut."
        ),
        FuncsNote::Stopped { after, why } => format!("Profiling stopped after {after}: {why}."),
        FuncsNote::KernelRefused { functions } => {
            format!("Not hooked: {functions}. --method graph can trace them all.")
        }
        FuncsNote::OnlyEnds => {
            "The trace holds only the ends of calls, as with tracing_thresh, so faster calls \
             are missing."
                .into()
        }
        FuncsNote::NoSwitches => {
            "The trace has no sched_switch events, so time off the CPU is the time in \
             schedule(). A sleep whose schedule() was not traced counts as time on the CPU."
                .into()
        }
        FuncsNote::SwitchesMissing => {
            "Some threads come back without a sched_switch event. Those sleeps count as time \
             on the CPU."
                .into()
        }
        FuncsNote::CutAtGaps => {
            "Events were lost. Calls that were open at a gap are counted as cut.".into()
        }
        FuncsNote::TooDeep { limit } => {
            format!("Calls nested deeper than {limit} are counted as cut.")
        }
        FuncsNote::TooManyFunctions { limit } => {
            format!("Functions past the first {limit} share one row.")
        }
        FuncsNote::WholeSystem => {
            "The kernel's profiler saw the whole system while the command ran.".into()
        }
        FuncsNote::NoSleepTime => "Time leaves out time off the CPU (--no-sleep-time).".into(),
        FuncsNote::NoGraphTime => "Time leaves out profiled callees (--no-graph-time).".into(),
        FuncsNote::CgroupMembersAtStart => {
            "function_graph followed the threads that were in the cgroup at the start, \
             and all that they started."
                .into()
        }
    }
}
