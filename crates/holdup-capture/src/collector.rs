//! What a live run's loop needs from whatever it is running.

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub trait Collector {
    /// What to wait for before the next `drain`, and for how long at most.
    fn pause(&self) -> (BorrowedFd<'_>, Duration);

    /// Takes in what the kernel has gathered.
    fn drain(&mut self);

    /// Whether the run should end although its target has not.
    fn is_done(&self) -> bool {
        false
    }

    /// For the status line.
    fn progress(&self) -> String;
}
