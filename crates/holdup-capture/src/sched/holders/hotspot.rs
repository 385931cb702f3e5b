//! Who has the Java monitor that a thread is blocked on. The JVM's own books say.

use holdup_model::{Blocker, Holders, Pid};
use holdup_symbols::JavaMonitor;
use rustc_hash::FxHashMap;

use super::look::Threads;
use super::wire::ThreadSight;
use super::{Awaited, Finding};
use crate::engine::Resolver;

/// Each process is read once in a look.
#[derive(Default)]
pub struct Monitors(FxHashMap<Pid, FxHashMap<u32, JavaMonitor>>);

impl Monitors {
    pub fn resolve(
        &mut self,
        waiter: &ThreadSight,
        threads: &Threads,
        resolver: &Resolver,
    ) -> Option<Finding> {
        let pid = waiter.process();
        let read = || resolver.contended_monitors(pid).into_iter().collect();
        let monitor = self.0.entry(pid).or_insert_with(read).get(&waiter.own_tid)?;
        let owner = threads.calling_themselves(monitor.owner?).find(|it| it.pid == waiter.pid)?;
        // It has just got the monitor.
        (owner.tid != waiter.tid).then_some(())?;
        Some(Finding {
            blocker: Blocker { holders: Holders::Thread(owner.thread()), ..Blocker::default() },
            awaited: Awaited::JavaMonitor { address: monitor.address },
        })
    }
}
