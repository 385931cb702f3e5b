//! What text and binary traces say alike about what they lack.

use holdup_model::Loss;

pub const COUNTER_CLOCK: &str = "The trace's clock is a counter with no unit, and each count is \
    taken for a nanosecond. For true times, record with the local or mono trace_clock.";

/// A gap in a CPU's records.
pub fn count(loss: &mut Loss, count: Option<u64>) {
    loss.events = loss.events.saturating_add(count.unwrap_or(1));
    if count.is_none() {
        loss.note("Events were lost that the kernel did not count; each such gap counts as one.");
    }
}

/// Records that newer ones replaced before the buffer was read.
pub fn overwritten(loss: &mut Loss, count: u64) {
    if count > 0 {
        loss.events = loss.events.saturating_add(count);
        loss.note(format!(
            "The buffer wrapped, and its oldest {count} entries were overwritten. \
             A larger buffer_size_kb keeps more."
        ));
    }
}

pub fn cut(size: u64) -> String {
    format!(
        "The file is cut short at offset {size}. What is whole was read, and later events are missing."
    )
}
