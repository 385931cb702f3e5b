//! From a running kernel or a file to a report: the run loop, and the stages that events pass.

pub mod debug_files;
pub mod funcs;
pub mod input;
pub mod latency;
pub mod live;
mod messages;
pub mod output;
pub mod print;
pub mod sched;
pub mod trace;
pub mod watch;

pub use messages::{Usage, is_closed_pipe, notice};
