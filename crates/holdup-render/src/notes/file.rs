//! The sentences for notes about reading a file.

use holdup_model::FileNote;

pub(super) fn words(note: &FileNote) -> String {
    match note {
        FileNote::LinesElided => "Lines were left out where the text has [...].".into(),
        FileNote::UncountedLoss => {
            "Events were lost that the kernel did not count; each such gap counts as one.".into()
        }
        FileNote::BufferWrapped { count } => format!(
            "The buffer wrapped, and its oldest {count} entries were overwritten. A larger \
             buffer_size_kb keeps more."
        ),
        FileNote::StraySamples { count } => {
            format!("{count} samples belong to no event of the file, and count as lost.")
        }
        FileNote::OnlyGroupLeaders => {
            "Only each group's leader is read. The counts of its other events are left out.".into()
        }
        FileNote::LateRecords { late } => format!(
            "{late} records came too late to be put in order, so times around them may be \
             wrong."
        ),
        FileNote::PerfEndingMissing => {
            "perf keeps build ids and the descriptions of tracepoints at the end, so those \
             may be missing."
                .into()
        }
        FileNote::RecordingCut { whole } => format!(
            "The recording is cut: holdup was killed, the disk was full, or the copy is \
             incomplete. It is whole up to {whole}."
        ),
        FileNote::EventChosen { chosen, others } => {
            format!("These are the stacks of {chosen}. --event picks another: {others}.")
        }
        FileNote::UnreadableSchedulerEvents { count } => {
            format!("{count} scheduler events lack a time or fields, and count as lost.")
        }
        FileNote::NoWakingEvents => {
            "The trace has sched_wakeup but no sched_waking, so a wakeup from another CPU may \
             show as an interrupt. Record sched:sched_waking."
                .into()
        }
        FileNote::NoWakeups => {
            "The trace has no wakeups, so it cannot say who ended a wait. Record \
             sched:sched_waking."
                .into()
        }
        FileNote::OnlySwitchOuts => {
            "The file has only one process's switch-outs: it shows where its threads left the CPU, \
             but not when they came back, and nothing of other threads. Record the whole system, \
             with perf record -a -g -e sched:sched_switch -e sched:sched_waking, or use holdup record."
                .into()
        }
        FileNote::StateNumberInDoubt => {
            "prev_state=64 is taken for an exit, as before Linux 4.14. On a later kernel it is a \
             parked kernel thread, and nothing in the file says which this is."
                .into()
        }
        FileNote::FractionsRounded { scale: 1 } => {
            "The file's values have fractions. Each is rounded up or down so that the total stays."
                .into()
        }
        FileNote::FractionsRounded { scale } => {
            format!("The file's values are small fractions, and are shown multiplied by {scale}.")
        }
        FileNote::ToolWarning { said } => format!("The tool that made the file said: {said}"),
        FileNote::TimesWrapped => {
            "The file's microseconds add up to centuries: a subtraction wrapped around in the \
             tool that made it. They are shown as they are, and mean nothing."
                .into()
        }
        FileNote::CallsByNumber => {
            "The text gives calls by number and not its machine. They are named as on x86-64."
                .into()
        }
        FileNote::OnlySummary => {
            "The file is a summary, so only its counts, totals and extremes are exact.".into()
        }
        FileNote::CutAfterLine { lines } => format!("The file is cut short after line {lines}."),
        FileNote::ColourCodes => "The text has colour codes, which were left out.".into(),
        FileNote::LineNotUnderstood { number, line } => {
            format!("1 line was not understood, line {number}: {line}")
        }
        FileNote::LinesNotUnderstood { count, number, line } => {
            format!("{count} lines were not understood. The first is line {number}: {line}")
        }
        FileNote::InstancesMerged { names } => format!(
            "The instances {names} are merged, so an event that several recorded counts each \
             time. --instance picks one."
        ),
        FileNote::CpuTableCut => {
            "The table of CPUs is cut off, so they are numbered in the order of their data.".into()
        }
        FileNote::CounterClock => {
            "The trace's clock is a counter with no unit, and each count is taken for a \
             nanosecond. For true times, record with the local or mono trace_clock."
                .into()
        }
        FileNote::CutAtOffset { offset } => format!(
            "The file is cut short at offset {offset}. What is whole was read, and later \
             events are missing."
        ),
        FileNote::NothingForView { file, view } => {
            format!("{file} is left out: it has nothing for the {view} view.")
        }
        FileNote::Saved { sentence } => sentence.to_string(),
    }
}
