//! Sections in which a CPU could not respond, from the running kernel.
//!
//! [`KernelTracer`] drives a latency tracer, which explains one section, and [`every_section`] counts all
//! of them beside it. [`Timer`] needs neither, and works on a distribution's kernel.

mod feed;
mod timer;
mod toggles;
mod tracer;
pub(crate) mod wire;

pub use feed::Feed;
pub use timer::Timer;
pub use toggles::every_section;
pub use tracer::{KernelTracer, Tracer};
