//! The running kernel to events.

mod bpf;
mod engine;
mod error;
pub mod funcs;
pub mod hotplug;
pub mod latency;
pub mod offwake;
pub mod perf;
mod processor;
pub mod requirements;
pub mod sched;
mod stream;
mod target;
mod thread_handle;
pub mod trace;
pub mod tracefs;

pub use engine::rings::{default_buffer, merge};
pub use engine::{Cost, EngineOptions};
pub use error::CaptureError;
pub use target::{Target, now};
pub use thread_handle::ThreadHandle;
