//! What a Java thread waits for. The kernel sees a futex for a sleep, a monitor and a pause alike.
//!
//! A collection is asked for by one thread, which then waits for the VM thread to carry it out. The
//! other threads' stacks say only that they were stopped, so their waits count as the collection's
//! if they overlap such a request in their process.

use holdup_model::{Pid, StackId, Stacks};
use rustc_hash::FxHashMap;

use super::frames::{Marked, has_function};
use super::idle::WaitSort;
use crate::sched::{Schedule, Span, State, ThreadId};

const VM_THREAD: &str = "VM Thread";
const WAITS_FOR_VM_THREAD: [&str; 2] = ["VMThread::wait_until_executed", "VMThread::execute"];
/// A program's thread is under one of these when it needs memory or calls `System.gc`.
const NEEDS_MEMORY: [&str; 4] =
    ["CollectedHeap::", "ParallelScavengeHeap::", "MemAllocator::", "JVM_GC"];
/// The threads of the concurrent collectors, which ask for the pauses between their phases.
const COLLECTORS: [&str; 4] =
    ["G1ConcurrentMarkThread::", "ZDriver", "XDriver", "ShenandoahControlThread::"];
const STOPPED: [&str; 2] = ["SafepointSynchronize::block", "WaitBarrier::wait"];
const VM_LOCK: [&str; 1] = ["Mutex::lock"];
const MONITOR: [&str; 3] =
    ["ObjectMonitor::enter", "ObjectMonitor::EnterI", "ObjectMonitor::ReenterI"];
const LOCKS: [&str; 4] = [
    "java.util.concurrent.locks.ReentrantLock.lock",
    "java.util.concurrent.locks.ReentrantReadWriteLock$ReadLock.lock",
    "java.util.concurrent.locks.ReentrantReadWriteLock$WriteLock.lock",
    "java.util.concurrent.locks.StampedLock.acquire",
];
const SLEEP: [&str; 1] = ["JVM_Sleep"];

/// What the stacks say about Java threads' waits.
#[derive(Default)]
pub(super) struct JavaWaits {
    sleeps: Marked,
    monitors: Marked,
    locks: Marked,
    stopped: Marked,
    joins: Marked,
    main: Marked,
    on_vm_thread: Marked,
    on_vm_lock: Marked,
    needs_memory: Marked,
    collectors: Marked,
}

impl JavaWaits {
    pub fn new(stacks: &Stacks) -> Self {
        let mut waits = Self::default();
        waits.update(stacks);
        waits
    }

    /// Takes in the stacks that were added since.
    pub fn update(&mut self, stacks: &Stacks) {
        let is_java = |path: &str| path.ends_with("libjvm.so");
        if !stacks.modules().iter().any(|module| is_java(module.path.as_str())) {
            return;
        }
        for (marked, functions) in [
            (&mut self.sleeps, &SLEEP[..]),
            (&mut self.monitors, &MONITOR),
            (&mut self.locks, &LOCKS),
            (&mut self.stopped, &STOPPED),
            (&mut self.joins, &["java.lang.Thread.join"]),
            (&mut self.main, &["JavaMain"]),
            (&mut self.on_vm_thread, &WAITS_FOR_VM_THREAD),
            (&mut self.on_vm_lock, &VM_LOCK),
            (&mut self.needs_memory, &NEEDS_MEMORY),
            (&mut self.collectors, &COLLECTORS),
        ] {
            marked.update(stacks, |at| has_function(at, functions));
        }
    }

    pub fn sleeps(&self, stack: StackId) -> bool {
        self.sleeps.has(stack) && !self.stopped.has(stack)
    }

    pub fn is_on_monitor(&self, stack: StackId) -> bool {
        self.monitors.has(stack) && !self.stopped.has(stack)
    }

    /// What to call the lock, if the wait is for one. The futex is the waiter's own, so its address
    /// says nothing.
    pub fn lock(&self, stack: StackId) -> Option<&'static str> {
        match () {
            _ if self.is_on_monitor(stack) => Some("[Java monitor]"),
            _ if self.locks.has(stack) && !self.stopped.has(stack) => Some("[Java lock]"),
            _ => None,
        }
    }

    /// For a wait that would otherwise pass for one on a queue.
    pub fn sort(&self, stack: StackId) -> WaitSort {
        match () {
            _ if self.may_be_paused(stack) || self.on_vm_thread.has(stack) => WaitSort::Incidental,
            _ if self.joins.has(stack) => WaitSort::Supervising,
            // The launcher runs `main` on a second thread, which waits for its own helpers.
            _ if self.sleeps.has(stack) || self.main.has(stack) => WaitSort::Other,
            _ => WaitSort::Queue,
        }
    }

    fn asks_for_collection(&self, stack: StackId) -> bool {
        self.on_vm_thread.has(stack) && (self.needs_memory.has(stack) || self.collectors.has(stack))
    }

    /// Threads that need memory at the same time queue up for the heap's lock.
    fn may_be_paused(&self, stack: StackId) -> bool {
        self.stopped.has(stack)
            || self.asks_for_collection(stack)
            || self.needs_memory.has(stack) && self.on_vm_lock.has(stack)
    }
}

/// When each JVM was collecting garbage.
pub(super) struct Collections(FxHashMap<Pid, Pauses>);

struct Pauses {
    vm_thread: ThreadId,
    /// In order, and apart.
    spans: Vec<Span>,
}

impl Collections {
    pub fn new(schedule: &Schedule, waits: &JavaWaits) -> Self {
        let roster = &schedule.roster;
        let vm_threads = roster.ids().filter_map(|id| {
            let thread = roster.thread(id);
            let pid =
                thread.pid.filter(|_| roster.name(thread.last_name()).as_str() == VM_THREAD)?;
            Some((pid, Pauses { vm_thread: id, spans: Vec::new() }))
        });
        let mut all: FxHashMap<_, _> = vm_threads.collect();
        for id in roster.ids() {
            let pauses = roster.thread(id).pid.and_then(|pid| all.get_mut(&pid));
            let Some((pauses, life)) = pauses.zip(schedule.life(id)) else { continue };
            let requests = schedule.during(id, life).filter(|(_, segment)| {
                matches!(segment.state, State::Blocked(..))
                    && !segment.suspect
                    && waits.asks_for_collection(segment.stack)
            });
            pauses.spans.extend(requests.map(|request| request.0));
        }
        for Pauses { spans, .. } in all.values_mut() {
            spans.sort_unstable_by_key(|span| span.start);
            spans.dedup_by(|later, earlier| {
                let touches = later.start <= earlier.end;
                earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
                touches
            });
        }
        Self(all)
    }

    /// The VM thread, if a thread of the process waited through `span` at `stack` for a collection.
    pub fn collector(
        &self,
        waits: &JavaWaits,
        pid: Option<Pid>,
        (span, stack): (Span, StackId),
    ) -> Option<ThreadId> {
        waits.may_be_paused(stack).then_some(())?;
        let Pauses { vm_thread, spans } = self.0.get(&pid?)?;
        let next = spans.get(spans.partition_point(|pause| pause.end <= span.start))?;
        next.overlap(span).map(|_| *vm_thread)
    }
}
