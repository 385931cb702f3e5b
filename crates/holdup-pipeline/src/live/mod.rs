//! What every live command shares: its target, the command that it launches, and when it stops.

mod collector;
mod launch;
mod lifetime;
mod session;
mod signals;
mod status_line;
mod tracee;

pub use collector::{Collector, Stop};
pub use launch::Caller;
pub use session::{Session, raise_file_limit};
pub use tracee::{Tracee, descendants, process};
