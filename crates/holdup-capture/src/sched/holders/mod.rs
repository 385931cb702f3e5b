//! Who holds up the waits that are still open when the trace ends.
//!
//! Holders are followed from process to process until no new one turns up. Then everything is worked out
//! a second time, between two more looks. A thread that was asleep at all three, with no switch in between,
//! slept while its holders were read, and so did those of them that had not moved either.

mod calls;
mod channels;
mod children;
mod file_locks;
mod futexes;
mod glibc;
mod hotspot;
mod look;
mod memory;
mod polls;
mod python;
mod resolve;
pub(crate) mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aya::maps::{HashMap, MapData};
use holdup_model::{
    Blocker, EventKind, Examined, Holders, Name, ObjectKind, Pid, TaskState, Tid, Timestamp,
    WaitObject, WhyNote,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::look::Threads;
use self::resolve::Resolver;
use self::wire::ThreadSight;
use super::{Scheduler, commands};
use crate::CaptureError;

/// Each round follows the holders into further processes. Beyond the last, they are only named.
const ROUNDS: usize = 32;
/// It gives a lock that is merely contended the time to change hands.
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// The stacks of this many threads are taken, of those that the trace does not have.
const MOST_DESCRIBED: usize = 2048;

#[derive(Default)]
struct Finding {
    blocker: Blocker,
    awaited: Awaited,
}

/// What a thread waits on, before that has its name.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Awaited {
    #[default]
    Unknown,
    Descriptor(u32),
    Futex {
        address: u64,
        operation: i32,
    },
    Gil {
        address: u64,
    },
    JavaMonitor {
        address: u64,
    },
    Thread(Tid),
    /// The child, if it asks for one in particular.
    Child(Option<Pid>),
    KernelLock {
        key: u64,
        name: &'static str,
    },
}

type Findings = FxHashMap<Tid, Finding>;

fn processes(pids: impl Iterator<Item = u32>) -> Holders {
    let pids: BTreeSet<_> = pids.map(Pid).collect();
    if pids.is_empty() { Holders::Unknown } else { Holders::Processes(pids.into_iter().collect()) }
}

/// The traced threads that are still in their waits, and all who hold them up, the nearest first.
struct Involved {
    threads: Vec<Tid>,
    findings: Findings,
    /// The holders' processes that have yet to be examined.
    unexamined: FxHashSet<Pid>,
}

impl Scheduler {
    /// Gives an `Examined` event for each blocked thread, and for each thread that can end such a wait.
    pub(super) fn examine_open_waits(&mut self) -> Result<(), CaptureError> {
        let mut examined: HashMap<MapData, u32, u8> = self.engine.object.take("examined")?;
        let (mut new, mut rounds) = (self.decoder.threads.traced_processes(), 0);
        if new.is_empty() {
            return Ok(());
        }
        let (first, earlier) = loop {
            let added = new.iter().try_for_each(|pid| examined.insert(pid.0, 1, 0));
            added.map_err(CaptureError::of("cannot list the processes"))?;
            let threads = Threads::look(&mut self.engine.object)?;
            let mut involved = self.involved(&threads)?;
            (new, rounds) = (std::mem::take(&mut involved.unexamined), rounds + 1);
            if new.is_empty() || rounds == ROUNDS {
                break (threads, involved.findings);
            }
        };
        if earlier.values().any(|finding| finding.blocker.holders != Holders::Unknown) {
            std::thread::sleep(BETWEEN_LOOKS);
        }
        let second = Threads::look(&mut self.engine.object)?;
        let Involved { threads, mut findings, .. } = self.involved(&second)?;
        self.ask_for_descriptions(&threads, &second, &findings)?;
        let last = Threads::look(&mut self.engine.object)?;
        self.drain();
        let newcomers = last.all.iter().filter(|it| second.get(it.thread()).is_none());
        let have_grown: FxHashSet<_> = newcomers.map(|it| it.pid).collect();
        for thread in threads.iter().filter_map(|&tid| last.get(tid)) {
            let tid = thread.thread();
            let is_same = |other: &ThreadSight| {
                (other.switches, other.state) == (thread.switches, thread.state)
            };
            let mut finding = findings.remove(&tid).unwrap_or_default();
            let before = earlier.get(&tid).map(|finding| &finding.blocker.holders);
            // These waiters wake now and then to look at their lock, and their runtime says that they still wait.
            let waits_on =
                matches!(finding.awaited, Awaited::Gil { .. } | Awaited::JavaMonitor { .. })
                    && before == Some(&finding.blocker.holders);
            if !second.get(tid).is_some_and(is_same) && !waits_on {
                finding = Finding::default();
            }
            let has_slept =
                first.get(tid).is_some_and(is_same) && second.get(tid).is_some_and(is_same);
            let has_moved = !has_slept || have_grown.contains(&thread.pid);
            // A lock's next owner may have come and gone between two looks, so one reading proves no absence.
            if before != Some(&finding.blocker.holders)
                && (has_slept || matches!(finding.blocker.holders, Holders::Absent(_)))
            {
                (finding.blocker.holders, finding.blocker.inherited_from) =
                    (Holders::Changing, None);
            }
            let examined = self.examined(thread, finding, has_moved);
            self.decoder.push(tid, EventKind::Examined(Box::new(examined)));
        }
        Ok(())
    }

    fn involved(&mut self, threads: &Threads) -> Result<Involved, CaptureError> {
        let mut resolver =
            Resolver::new(threads, &mut self.engine.object, &mut self.decoder.futexes)?;
        let (known, own) = (&self.decoder.threads.known, std::process::id());
        let engine = &mut self.engine.resolver;
        let mut monitors = hotspot::Monitors::default();
        let is_traced = |it: &&ThreadSight| {
            it.has(wire::THREAD_EXAMINED)
                && (it.task_state() != TaskState::Runnable
                    || python::resolve(it, threads, engine).is_some()
                    || monitors.resolve(it, threads, engine).is_some())
                && known.get(&it.thread()).is_some_and(|known| known.traced)
        };
        let mut queue: Vec<_> = threads.all.iter().filter(is_traced).collect();
        let mut queued: FxHashSet<_> = queue.iter().map(|it| it.tid).collect();
        let (mut findings, mut unexamined, mut whole) =
            (Findings::default(), FxHashSet::default(), FxHashSet::default());
        while let Some(&thread) = queue.get(findings.len()) {
            let mut finding = python::resolve(thread, threads, engine)
                .or_else(|| monitors.resolve(thread, threads, engine))
                .unwrap_or_else(|| resolver.resolve(thread));
            // holdup itself is about to do something else.
            if let Holders::Processes(pids) = &finding.blocker.holders
                && pids.contains(&Pid(own))
            {
                finding.blocker.holders =
                    processes(pids.iter().map(|pid| pid.0).filter(|&pid| pid != own));
                finding.blocker.is_open_to_others = true;
            }
            let holders: Vec<_> = match &finding.blocker.holders {
                Holders::Thread(tid) => threads.get(*tid).into_iter().collect(),
                Holders::Processes(pids) => pids
                    .iter()
                    .filter(|&&pid| whole.insert(pid))
                    .flat_map(|&pid| threads.of_process(pid))
                    .collect(),
                _ => Vec::new(),
            };
            unexamined.extend(
                holders.iter().filter(|it| !it.has(wire::THREAD_EXAMINED)).map(|it| it.process()),
            );
            queue.extend(holders.into_iter().filter(|it| queued.insert(it.tid)));
            findings.insert(thread.thread(), finding);
        }
        Ok(Involved { threads: queue.iter().map(|it| it.thread()).collect(), findings, unexamined })
    }

    fn ask_for_descriptions(
        &mut self,
        involved: &[Tid],
        threads: &Threads,
        findings: &Findings,
    ) -> Result<(), CaptureError> {
        let mut described: HashMap<MapData, u32, i32> = self.engine.object.take("described")?;
        let descriptor = |tid: Tid| match findings[&tid].awaited {
            Awaited::Descriptor(fd) => Some(fd as i32),
            _ => None,
        };
        let (traced, others): (Vec<Tid>, Vec<Tid>) = involved
            .iter()
            .partition(|&&tid| threads.get(tid).is_some_and(|it| it.has(wire::THREAD_AS_TRACED)));
        if let count @ 1.. = others.len().saturating_sub(MOST_DESCRIBED) {
            self.loss.note(WhyNote::HoldersUndescribed { count });
        }
        // The trace has these threads' stacks, but not which of a poll's descriptors matters.
        let polling = traced.into_iter().filter(|&tid| descriptor(tid).is_some());
        let mut wanted =
            others.into_iter().take(MOST_DESCRIBED).chain(polling.take(MOST_DESCRIBED));
        wanted
            .try_for_each(|tid| described.insert(tid.0, descriptor(tid).unwrap_or(-1), 0))
            .map_err(CaptureError::of("cannot list the threads"))
    }

    fn examined(
        &mut self,
        thread: &ThreadSight,
        Finding { blocker, awaited }: Finding,
        has_moved: bool,
    ) -> Examined {
        let (pid, resolver) = (thread.process(), &mut self.engine.resolver);
        let made =
            |kind, key, name: &str| Some(Arc::new(WaitObject { kind, key, name: name.into() }));
        let object = match awaited {
            Awaited::Unknown | Awaited::Descriptor(_) => self.decoder.files.get(thread.file),
            Awaited::Futex { address, operation } => {
                Some(self.decoder.futexes.object(pid, address, operation as u32, resolver))
            }
            Awaited::Gil { address } => {
                Some(self.decoder.futexes.object(pid, address, 0, resolver))
            }
            Awaited::JavaMonitor { address } => {
                let operation = libc::FUTEX_PRIVATE_FLAG as u32;
                Some(self.decoder.futexes.object(pid, address, operation, resolver))
            }
            Awaited::Thread(tid) => made(ObjectKind::Thread, tid.0.into(), ""),
            Awaited::Child(only) => made(ObjectKind::Child, only.map_or(0, |pid| pid.0.into()), ""),
            Awaited::KernelLock { key, name } => {
                made(ObjectKind::Lock, key, &format!("[kernel {name}]"))
            }
        };
        let since = thread
            .has(wire::THREAD_AS_TRACED)
            .then(|| self.decoder.relative(Timestamp(thread.since)));
        let lacks_command =
            self.decoder.commands && since.is_none() && thread.has(wire::THREAD_DESCRIBED);
        Examined {
            pid,
            comm: Name::from_bytes(&thread.comm),
            command: lacks_command.then(|| commands::read(pid, thread.thread())).flatten(),
            state: thread.task_state(),
            since,
            stack: resolver.stack(thread.user, thread.kernel),
            object,
            has_moved,
            blocker,
        }
    }
}
