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
        WhyNote::DetailsLeftOut => {
            "There were too many different objects or command lines: later waits lack theirs."
                .into()
        }
        WhyNote::SleepersUnread => {
            "This kernel cannot read what a thread was polling or opening when the trace began."
                .into()
        }
        WhyNote::SpoolFailed { error } => {
            format!("The trace ends early, because its temporary file took no more: {error}.")
        }
    }
}
