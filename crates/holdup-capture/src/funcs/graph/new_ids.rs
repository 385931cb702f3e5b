//! Following single threads through exec, which gives a thread the id of its main thread.
//!
//! The tracer knows threads only by their ids, so it has to be told the new one.

use std::time::{Duration, Instant};

use holdup_model::{FuncsNote, Pid, Tid};

use crate::funcs::threads::process_of;
use crate::tracefs::Guard;
use crate::{CaptureError, Target, ThreadHandle};

const CHECK_PERIOD: Duration = Duration::from_millis(50);

struct Thread {
    tid: Tid,
    pid: Pid,
    handle: ThreadHandle,
}

pub(super) struct NewIds {
    /// The traced threads that are not main threads.
    threads: Vec<Thread>,
    checked: Instant,
    followed: usize,
}

impl NewIds {
    pub fn watch(target: &Target) -> Self {
        let tids = if let Target::Threads(tids) = target { &tids[..] } else { &[] };
        let thread = |&tid: &Tid| {
            let pid = process_of(tid).filter(|pid| pid.0 != tid.0)?;
            Some(Thread { tid, pid, handle: ThreadHandle::open(tid).ok()? })
        };
        Self {
            threads: tids.iter().filter_map(thread).collect(),
            checked: Instant::now(),
            followed: 0,
        }
    }

    pub fn follow(&mut self, guard: &mut Guard) -> Result<(), CaptureError> {
        if self.checked.elapsed() < CHECK_PERIOD {
            return Ok(());
        }
        self.checked = Instant::now();
        let without_id = self.threads.extract_if(.., |thread| process_of(thread.tid).is_none());
        for thread in without_id.filter(|thread| !thread.handle.has_hung_up()) {
            self.followed += 1;
            guard.extend("set_event_pid", &thread.pid.to_string())?;
            guard.extend("set_ftrace_pid", &thread.pid.to_string())?;
        }
        Ok(())
    }

    pub fn note(&self) -> Option<FuncsNote> {
        (self.followed > 0).then_some(FuncsNote::ProbesPlacedAgain { processes: self.followed })
    }
}
