//! Bytes to events and back.

mod calls;
mod detect;
mod error;
pub mod ftrace;
mod latency;
mod lost;
mod record;
mod survey;
pub mod text;
pub mod trace_stat;
mod tracepoint;
mod unpack;

pub use calls::{Calls, HARD_INTERRUPTS};
pub use detect::{Kind, detect};
pub use error::ReadError;
pub use holdup_model::Flags;
pub use latency::LatencySteps;
pub use record::{Body, Context, Handover, Header, HeaderTask, Place, Record, RecordSink};
pub use survey::Survey;
pub use tracepoint::Tracepoint;
pub use unpack::unpack;
