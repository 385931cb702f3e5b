//! The sentences for notes about writing a report.

use holdup_model::ReportNote;

pub(super) fn words(note: &ReportNote) -> String {
    match note {
        ReportNote::UnitAssumed => {
            "One side gives no unit. Its values are taken for microseconds.".into()
        }
        ReportNote::SavedWithTop => {
            "It was saved with --top, so the functions that it lacks show as new or gone.".into()
        }
        ReportNote::CallsInProgress { count, time } => format!(
            "Not in the table: {count} in progress when the trace began or ended, for {time}."
        ),
        ReportNote::OutputTooSlow { lines } => {
            format!("The output was too slow for {lines} lines.")
        }
        ReportNote::OfSide { side, note } => format!("{side}: {}", super::words(note)),
    }
}
