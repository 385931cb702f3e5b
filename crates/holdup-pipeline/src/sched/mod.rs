//! Scheduler events on their way from the kernel to `why`, to a recording and to the flight recorder.
//!
//! The thread that drains the rings only decodes. Another names the frames and feeds the rest, so that
//! neither debug information nor a slow disk keeps the kernel's buffers waiting.

mod answers;
mod consumer;
mod flight;
mod irqs_off;
mod recorder;
mod requests;
mod spool;
mod tracing;
mod window;

pub use answers::Answers;
pub(crate) use consumer::BACKLOG;
pub(crate) use recorder::header;
pub use recorder::{Keep, Recorded, provenance};
pub use requests::write_requests;
pub use spool::history;
pub use tracing::{Traced, Tracing, TracingOptions};
pub(crate) use window::{Replayed, Window};
