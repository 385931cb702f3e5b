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
        WhyNote::EventLimit => {
            "Tracing stopped at 20 million events, to spare memory; holdup record has no such \
             limit."
                .into()
        }
    }
}
