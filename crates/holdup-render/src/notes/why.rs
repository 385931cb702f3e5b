//! The sentences for notes about explaining waits.

use holdup_model::WhyNote;

pub(super) fn words(note: &WhyNote) -> String {
    match note {
        WhyNote::SubjectGuessed { comm, tid } => format!(
            "No thread was named, so this is about {comm} (tid {tid}); --thread NAME|TID \
             picks another."
        ),
        WhyNote::EventsMissing { time } => format!(
            "Events are missing during {time} of this time. It counts under the last state \
             seen, and its cause is unknown."
        ),
        WhyNote::ChainsShortened => {
            "There were too many different chains: the later ones show only their two ends.".into()
        }
        WhyNote::WaitsLeftOut { unpaired } => {
            format!("{unpaired} of waiting is left out, because events are missing from it.")
        }
        WhyNote::FileLeftOut { name, error } => format!("{name} is left out: {error}."),
        WhyNote::NoIrqsOff { error } => {
            format!("Sections with interrupts off were not looked for: {error}.")
        }
        WhyNote::NothingMatched => {
            "Nothing matched --thread or --within, so this report is without them.".into()
        }
        WhyNote::ChildrenLeftOut { count: 1 } => {
            "The target has a child process from before the trace, which --children traces too."
                .into()
        }
        WhyNote::ChildrenLeftOut { count } => format!(
            "The target has {count} processes below it from before the trace; --children traces them."
        ),
        WhyNote::SleepersLeftOut { count } => format!(
            "Threads left out, as they mostly sleep and never wait for new work: {count}. --thread picks one."
        ),
        WhyNote::NoSuchTime { why } => format!("This report has all of the time, because {why}."),
        WhyNote::DetailsLeftOut => {
            "There were too many different objects or command lines: later waits lack theirs."
                .into()
        }
        WhyNote::SplicesUnseen => {
            "The server splices from sockets, and the kernel refused the hook for that. Such requests \
             have their lengths, but their causes may be wrong."
                .into()
        }
        WhyNote::LateUnixListener => {
            "The server had no unix listener when the trace began, so holdup does not see those \
             connections open, close or splice. Their counts may be wrong: start it again."
                .into()
        }
        WhyNote::SleepersUnread => {
            "This kernel cannot read what a thread was polling or opening when the trace began."
                .into()
        }
        WhyNote::HoldersUnread { error } => {
            format!("The holders of the waits that are still open were not looked for: {error}.")
        }
        WhyNote::HoldersUndescribed { count } => {
            format!("Too many threads hold others up: {count} of them lack their stacks.")
        }
        WhyNote::NoFaultFiles => "This kernel cannot say which file a major fault was in.".into(),
        WhyNote::SpoolFailed { error } => {
            format!("The trace ends early, because its temporary file took no more: {error}.")
        }
    }
}
