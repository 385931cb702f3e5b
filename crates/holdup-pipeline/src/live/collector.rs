//! What the run loop needs from whatever it runs, and why a run stops.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use holdup_capture::offwake::Offwake;

pub trait Collector {
    /// What to wait for before the next `collect`, and for how long at most.
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration);

    /// Takes in what the kernel has gathered. A reason ends the run, and so does an error.
    fn collect(&mut self) -> Result<Option<Stop>>;

    /// Ends the trace and takes in the rest. It is called once, whatever the reason, and before
    /// the command gets any signal, so that its death is not in the trace.
    fn stop(&mut self) -> Result<()>;

    /// The text of the status line.
    fn progress(&self) -> String;
}

/// Why a run stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The command or the last target has ended.
    TargetEnded,
    /// The time of `--for` is over.
    TimeUp,
    /// The user sent SIGINT, SIGTERM or SIGHUP.
    Signal,
    /// What the user was waiting for has happened.
    Trigger,
    /// holdup reached a limit. The text completes "stopped tracing: ".
    Limit(String),
    /// Nobody reads the output any more.
    OutputClosed,
    /// A part of holdup has failed. Whoever says so must give the error when the run is over.
    Failed,
}

impl Stop {
    /// The reason to give once the stack engine has detached its hooks.
    pub fn overhead() -> Self {
        Self::Limit("the overhead was over --max-overhead".into())
    }

    /// Only what the user asked for may end a launched command. Nothing of holdup's own does.
    pub(super) fn ends_command(&self) -> bool {
        match self {
            Self::TimeUp | Self::Signal | Self::Trigger => true,
            Self::TargetEnded | Self::Limit(_) | Self::OutputClosed | Self::Failed => false,
        }
    }
}

impl Collector for Offwake {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let (source, tick) = self.pause();
        (Some(source), tick)
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        self.drain();
        Ok(self.has_stopped().then(Stop::overhead))
    }

    fn stop(&mut self) -> Result<()> {
        Ok(Offwake::stop(self)?)
    }

    fn progress(&self) -> String {
        Offwake::progress(self)
    }
}
