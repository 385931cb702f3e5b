//! The running kernel to events.

mod bpf;
mod collector;
mod engine;
mod error;
pub mod funcs;
pub mod latency;
pub mod offwake;
pub mod perf;
pub mod requirements;
pub mod sched;
mod stream;
mod target;
pub mod trace;
pub mod tracefs;

pub use collector::Collector;
pub use engine::EngineOptions;
pub use error::CaptureError;
pub use target::{Target, now};
