//! Events to findings. Pure and streaming: no I/O, no privileges.

pub mod calls;
mod event_counts;
pub mod latency;
pub mod syscalls;
pub mod waits;
pub mod waker;

pub use event_counts::{EventCount, EventCounts, EventSummary};
pub mod sched;
pub mod why;
