//! Who has CPython's GIL.

use holdup_model::{Blocker, Holders};

use super::look::Threads;
use super::wire::ThreadSight;
use super::{Awaited, Finding};
use crate::engine::Resolver;

/// Gives a wait on a futex its holder, if the futex is a GIL's.
pub fn resolve(
    waiter: &ThreadSight,
    finding: &mut Finding,
    threads: &Threads,
    engine: &mut Resolver,
) {
    let Awaited::Futex { address, .. } = finding.awaited else { return };
    let Some(pointer) = engine.gil_holder(waiter.process(), address) else { return };
    if let Some(holder) =
        threads.of_process(waiter.process()).find(|it| it.thread_pointer == pointer)
        && holder.tid != waiter.tid
    {
        // Its waiters wake every few milliseconds, but never give up.
        finding.blocker =
            Blocker { holders: Holders::Thread(holder.thread()), ..Blocker::default() };
        finding.awaited = Awaited::Gil { address };
    }
}
