//! The sentences for notes about looking for latency.

use holdup_model::LatencyNote;

pub(super) fn words(note: &LatencyNote) -> String {
    match note {
        LatencyNote::TracerMissedWorst { traced } => format!(
            "The kernel's tracer missed the worst section, so it has no steps here; the \
             tracer's own worst was {traced}. It drops a section when another ends meanwhile, \
             and follows one wakeup at a time. One CPU in --cpus helps."
        ),
        LatencyNote::CutInSection { after, seen, kept } => format!(
            "The trace is cut short: it stops {after} into the section, after {seen} of \
             {kept} entries."
        ),
        LatencyNote::CutBeforeStack { seen, kept } => {
            format!("The trace is cut short after {seen} of {kept} entries, before its stack.")
        }
        LatencyNote::SectionsOverrun => {
            "Sections came faster than they could be read; raise --threshold.".into()
        }
        LatencyNote::HooksSkipped { skipped } => format!(
            "The kernel skipped {skipped} runs of a hook that was already running, so a \
             section that ended just then may be missing."
        ),
        LatencyNote::NoKernelNames { problem } => format!("Functions have no names: {problem}."),
        LatencyNote::NewCpuUnwatched { cpu } => {
            format!(
                "CPU {cpu} came online during the run, and may have had sections that are not shown."
            )
        }
        LatencyNote::TimerStopped { cpu } => format!(
            "The timer on CPU {cpu} had stopped by the end: the CPU went offline, or is still \
             in a section."
        ),
        LatencyNote::StolenTime { stolen } => format!(
            "The hypervisor took {stolen} from these CPUs. Where that fell in kernel code, it \
             looks like a section."
        ),
        LatencyNote::LowerBounds { why } => format!(
            "The counts are lower bounds: only the longest section between two looks at the \
             tracer was kept, because {why}."
        ),
        LatencyNote::IsolatedCpusSpared { list } => format!(
            "The timer spared the isolated and nohz_full CPUs ({list}); --cpus can name them."
        ),
    }
}
