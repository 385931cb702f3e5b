//! Bytes to events and back.

mod abi;
mod calls;
mod detect;
mod digits;
mod error;
mod event;
pub mod ftrace;
mod latency;
mod lost;
mod record;
pub mod ring;
mod survey;
pub mod text;
pub mod trace_dat;
pub mod trace_stat;
mod tracepoint;
mod unpack;

pub use abi::Abi;
pub use calls::{Calls, HARD_INTERRUPTS};
pub use detect::{Kind, detect};
pub use error::ReadError;
pub use event::{Decoder, EventFormat, Field, Kernel, Raw};
pub use holdup_model::Flags;
pub use latency::LatencySteps;
pub use record::{Body, Context, Handover, Header, HeaderTask, Place, Record, RecordSink};
pub use survey::Survey;
pub use tracepoint::Tracepoint;
pub use unpack::unpack;
