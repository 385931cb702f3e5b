//! Who has CPython's GIL.

use holdup_model::{Blocker, Holders};
use holdup_symbols::python::is_pthread;

use super::calls::{self, Call};
use super::look::Threads;
use super::wire::ThreadSight;
use super::{Awaited, Finding};
use crate::engine::Resolver;

/// For a thread that waits for a GIL. It wakes every few milliseconds, but never gives up, so it
/// counts as waiting even if it is ready to run.
pub fn resolve(waiter: &ThreadSight, threads: &Threads, engine: &mut Resolver) -> Option<Finding> {
    let Call::Futex { address, .. } = calls::decode(waiter.call, waiter.arguments)? else {
        return None;
    };
    let id = engine.gil_holder(waiter.process(), address)?;
    let mut others = threads.of_process(waiter.process()).filter(|it| it.tid != waiter.tid);
    let holders = Holders::Thread(others.find(|it| is_pthread(it.thread_pointer, id))?.thread());
    Some(Finding {
        blocker: Blocker { holders, ..Blocker::default() },
        awaited: Awaited::Gil { address },
    })
}
