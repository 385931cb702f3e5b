//! Noticing that the last traced process or thread has ended.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdup_capture::{Target, ThreadHandle};
use holdup_model::{Pid, Tid};
use rustix::process::{PidfdFlags, pidfd_open};

use super::tracee::Status;

const THREAD_CHECK_PERIOD: Duration = Duration::from_millis(100);

pub(super) enum Lifetime {
    /// The system and a cgroup outlast any run.
    Endless,
    /// A pidfd for each process that is left. It is readable once all of its threads have ended.
    Processes(Vec<OwnedFd>),
    /// A pidfd for one thread needs Linux 6.9, so those that are left are looked at now and then.
    Threads { left: Vec<Thread>, checked: Instant },
}

pub(super) struct Thread {
    tid: Tid,
    handle: Option<ThreadHandle>,
}

impl Thread {
    /// A thread that calls exec gives up its id and takes the main thread's, so a vanished id
    /// is not enough.
    fn has_ended(&self) -> bool {
        Status::of(self.tid.0).is_none_or(|status| status.is_dead())
            && self.handle.as_ref().is_none_or(ThreadHandle::has_hung_up)
    }
}

impl Lifetime {
    pub fn of(target: &Target) -> Result<Self> {
        Ok(match target {
            Target::All | Target::Cgroup(_) => Self::Endless,
            Target::Launched(pid) => Self::Processes(vec![pidfd(*pid)?]),
            Target::Processes(pids) => {
                Self::Processes(pids.iter().copied().map(pidfd).collect::<Result<_>>()?)
            }
            Target::Threads(tids) => {
                let thread = |&tid| Thread { tid, handle: ThreadHandle::open(tid).ok() };
                Self::Threads { left: tids.iter().map(thread).collect(), checked: Instant::now() }
            }
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let pidfds = if let Self::Processes(pidfds) = self { &pidfds[..] } else { &[] };
        pidfds.iter().map(AsFd::as_fd)
    }

    /// `readable` says for each of the `descriptors` what a poll has just found.
    pub fn is_over(&mut self, mut readable: impl Iterator<Item = bool>) -> bool {
        match self {
            Self::Endless => false,
            Self::Processes(pidfds) => {
                pidfds.retain(|_| readable.next() != Some(true));
                pidfds.is_empty()
            }
            Self::Threads { left, checked } => {
                if checked.elapsed() >= THREAD_CHECK_PERIOD {
                    *checked = Instant::now();
                    left.retain(|thread| !thread.has_ended());
                }
                left.is_empty()
            }
        }
    }
}

fn pidfd(pid: Pid) -> Result<OwnedFd> {
    let gone = || format!("there is no process {pid}; it may have exited");
    let id =
        i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw).with_context(gone)?;
    pidfd_open(id, PidfdFlags::empty()).with_context(gone)
}
