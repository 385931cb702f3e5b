//! Who can end a wait on a futex: a thread that is joined, or a lock's owner.

use holdup_model::{Blocker, Holders, Pid, Tid};

use super::glibc::{FutexWait, Owner};
use super::look::Threads;
use super::wire::{THREAD_FORKED, ThreadSight};
use super::{Awaited, Finding};
use crate::sched::futexes::Futexes;

/// Parents are followed this far in search of the thread that took a lock before a fork.
const ANCESTORS: usize = 16;

pub fn resolve(
    waiter: &ThreadSight,
    mut wait: FutexWait<impl FnMut(u64) -> Option<[u32; 7]>>,
    threads: &Threads,
    futexes: &mut Futexes,
) -> Finding {
    let (operation, can_time_out) = (wait.operation, wait.has_timeout);
    let plain = Blocker { can_time_out, ..Blocker::default() };
    if let Some(joined) = threads.joined_at(waiter.process(), wait.address) {
        let blocker = Blocker { holders: Holders::Thread(joined.thread()), ..plain };
        return Finding { blocker, awaited: Awaited::Thread(joined.thread()) };
    }
    let Some(lock) = wait.lock() else {
        let awaited = Awaited::Futex { address: wait.address, operation };
        return Finding { blocker: plain, awaited };
    };
    let (holders, inherited_from) = match lock.owner {
        Owner::Thread(tid) => find_owner(waiter, lock.address, tid, threads, futexes),
        Owner::Readers(count) => (Holders::Readers(count), None),
        Owner::Nobody => (Holders::Changing, None),
    };
    Finding {
        blocker: Blocker { holders, inherited_from, evidence: lock.evidence, ..plain },
        awaited: Awaited::Futex { address: lock.address, operation },
    }
}

/// An owner writes the id that it has in its own PID namespace, and must have the lock's memory.
fn find_owner(
    waiter: &ThreadSight,
    address: u64,
    tid: u32,
    threads: &Threads,
    futexes: &mut Futexes,
) -> (Holders, Option<Pid>) {
    let (pid, namesakes) = (waiter.process(), || threads.calling_themselves(tid));
    let owners: Vec<_> = namesakes()
        .filter(|it| it.pid == waiter.pid || futexes.share(pid, address, it.process()))
        .collect();
    match owners[..] {
        [owner] => (Holders::Thread(owner.thread()), None),
        [] => {
            let parent_of = |&pid: &Pid| threads.of_process(pid).next().map(|it| Pid(it.parent));
            let mut ancestors = std::iter::successors(parent_of(&pid), parent_of).take(ANCESTORS);
            let taker = ancestors.find(|&pid| namesakes().any(|it| it.process() == pid));
            (Holders::Absent(Tid(tid)), taker.filter(|_| waiter.has(THREAD_FORKED)))
        }
        _ => (Holders::Unknown, None),
    }
}
