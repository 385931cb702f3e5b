//! What every live command shares: its target, the command that it launches, and when it stops.

mod launch;
mod session;
mod stacks;
mod target;

pub use launch::Caller;
pub use session::{Session, StopArgs, raise_file_limit};
pub use stacks::{StackArgs, percent, size};
pub use target::{Subject, TargetArgs};
