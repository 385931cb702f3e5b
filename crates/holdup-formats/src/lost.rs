//! What text and binary traces say alike about what they lack.

use holdup_model::{FileNote, Loss};

/// A gap in a CPU's records.
pub fn count(loss: &mut Loss, count: Option<u64>) {
    loss.events = loss.events.saturating_add(count.unwrap_or(1));
    if count.is_none() {
        loss.note(FileNote::UncountedLoss);
    }
}

/// Records that newer ones replaced before the buffer was read.
pub fn overwritten(loss: &mut Loss, count: u64) {
    if count > 0 {
        loss.events = loss.events.saturating_add(count);
        loss.note(FileNote::BufferWrapped { count });
    }
}
