//! From one look at the threads to what holds up each of the examined ones.

use holdup_model::{Blocker, Evidence, Holders, TaskState, Tid};

use super::calls::{self, Call, Direction};
use super::file_locks::{FileLock, FileLocks, Sort};
use super::glibc::FutexWait;
use super::look::{Files, Threads};
use super::memory::Memory;
use super::wire::{self, ThreadSight};
use super::{Awaited, Finding, channels, children, futexes, polls};
use crate::CaptureError;
use crate::bpf::Object;
use crate::sched::futexes::Futexes;

pub struct Resolver<'a> {
    threads: &'a Threads,
    /// They are looked at only if some thread waits on a descriptor.
    files: Option<Files>,
    futexes: &'a mut Futexes,
    memory: Memory,
    locks: FileLocks,
}

/// The call that a thread is asleep in. Uninterruptible, it waits for something on the way to that.
fn call_of(thread: &ThreadSight) -> Option<Call> {
    calls::decode(thread.call, thread.arguments)
        .filter(|_| thread.task_state() == TaskState::Sleeping)
}

impl<'a> Resolver<'a> {
    pub fn new(
        threads: &'a Threads,
        object: &mut Object,
        futexes: &'a mut Futexes,
    ) -> Result<Self, CaptureError> {
        let mut calls = threads.all.iter().filter_map(call_of);
        let needs_files = calls.any(|call| !matches!(call, Call::Futex { .. } | Call::Children(_)));
        let files = needs_files.then(|| Files::look(object)).transpose()?;
        Ok(Self { threads, files, futexes, memory: Memory::default(), locks: FileLocks::default() })
    }

    pub fn resolve(&mut self, thread: &ThreadSight) -> Finding {
        let Some(call) = call_of(thread) else { return kernel_lock(thread) };
        let mut finding = match call {
            // A lock's function goes back to sleep after a signal.
            Call::Futex { address, operation, expected, has_timeout } => {
                let read = |at| self.memory.read(thread, at);
                let wait = FutexWait { address, operation, expected, has_timeout, read };
                return futexes::resolve(thread, wait, self.threads, self.futexes);
            }
            Call::Children(wanted) => children::resolve(thread, wanted, self.threads),
            call => {
                self.descriptors(thread, call).map_or_else(Finding::default, |(blocker, fd)| {
                    Finding { blocker, awaited: fd.map_or(Awaited::Unknown, Awaited::Descriptor) }
                })
            }
        };
        finding.blocker.can_time_out |= thread.has(wire::THREAD_HAS_ALARM);
        finding
    }

    fn descriptors(&mut self, thread: &ThreadSight, call: Call) -> Option<(Blocker, Option<u32>)> {
        let (files, pid) = (self.files.as_ref()?, thread.process());
        let channel = |fd, direction| {
            Some((channels::resolve(files.get(pid, fd)?, direction, files)?, Some(fd)))
        };
        let mut lock = |fd, wanted: FileLock| {
            let file = files.get(pid, fd).filter(|file| file.kind == wire::FILE_LOCKED)?;
            Some((self.locks.resolve(thread, file, &wanted, files), Some(fd)))
        };
        let (polled, has_timeout) = match call {
            Call::Futex { .. } | Call::Children(_) => return None,
            Call::Transfer { fd, direction } => return channel(fd, direction),
            Call::Splice { from, to } => {
                // A socket does not say whether it is the one, so it comes after a pipe that does.
                let mut both = [(from, Direction::In), (to, Direction::Out)];
                both.sort_by_key(|&(fd, _)| files.get(pid, fd).map(|file| file.kind));
                return both.into_iter().find_map(|(fd, direction)| channel(fd, direction));
            }
            Call::Flock { fd, is_exclusive } => return lock(fd, FileLock::of_flock(is_exclusive)),
            Call::RecordLock { fd, request, is_per_process } => {
                let sort = if is_per_process { Sort::Process } else { Sort::OpenFile };
                let request = self.memory.read(thread, request)?;
                return lock(fd, FileLock::of_fcntl(&request, sort, files.get(pid, fd)?)?);
            }
            Call::Poll { array, count, has_timeout } => {
                (polls::of_poll(thread, array, count, &mut self.memory)?, has_timeout)
            }
            Call::Select { count, reading, writing, has_timeout } => {
                let sets = [(reading, Direction::In), (writing, Direction::Out)];
                (polls::of_select(thread, count, sets, &mut self.memory)?, has_timeout)
            }
            Call::Epoll { fd, has_timeout } => (polls::of_epoll(thread, fd, files)?, has_timeout),
        };
        let (blocker, fd) = channels::resolve_several(pid, &polled, files)?;
        Some((Blocker { can_time_out: has_timeout, ..blocker }, fd))
    }
}

fn kernel_lock(thread: &ThreadSight) -> Finding {
    let lock = &thread.lock;
    let (name, holders) = match (lock.kind, lock.tid) {
        _ if thread.task_state() != TaskState::Uninterruptible => return Finding::default(),
        (wire::KERNEL_RWSEM_READERS, _) => ("rwsem", Holders::Readers(0)),
        // Under PREEMPT_RT a writer takes the inner mutex, and then waits for the readers.
        (wire::KERNEL_RWSEM, tid) if tid == thread.tid => ("rwsem", Holders::Readers(0)),
        (wire::KERNEL_RWSEM, tid @ 1..) => ("rwsem", Holders::Thread(Tid(tid))),
        (wire::KERNEL_RT_MUTEX, tid @ 1..) => ("rt_mutex", Holders::Thread(Tid(tid))),
        (wire::KERNEL_MUTEX, tid @ 1..) => ("mutex", Holders::Thread(Tid(tid))),
        _ => return Finding::default(),
    };
    Finding {
        blocker: Blocker { holders, evidence: Evidence::KernelLock, ..Blocker::default() },
        awaited: Awaited::KernelLock { key: lock.key, name },
    }
}
