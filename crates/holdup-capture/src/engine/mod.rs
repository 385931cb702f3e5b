//! The stack engine: a collector's BPF object, its rings, and the stacks that its hooks take.
//!
//! A hook names a stack with a u32. On a miss it sends a copy, which is unwound here and answered
//! with a memo. The rings are merged in order, so a copy is absorbed before any record that names it.
//!
//! A collector calls `load`, attaches its hooks, calls `start`, then `drain` whenever `pause` is
//! over, and at last `stop` and `drain`. After each `drain` it passes `stack_update` to a `Namer`.

mod dispatch;
mod epochs;
mod exits;
mod kernel;
mod lost;
mod memo;
mod overhead;
mod pages;
mod processes;
pub(crate) mod python;
mod resolver;
pub(crate) mod rings;
mod setup;
mod sideband;
mod skips;
mod tickets;
mod unmapped;
mod user;
pub(crate) mod wire;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use holdup_model::{Cpu, LiveNote, Loss, Nanos, Overrun, Timestamp};
use holdup_symbols::{Spaces, StackUpdate};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

pub(crate) use self::dispatch::Delivery;
use self::dispatch::Dispatcher;
pub(crate) use self::kernel::KernelStacks;
use self::lost::LostEvents;
use self::memo::Memos;
pub use self::overhead::Cost;
use self::overhead::Overhead;
use self::processes::Processes;
pub(crate) use self::processes::maps;
pub(crate) use self::resolver::Resolver;
use self::rings::{Reading, Rings};
pub use self::setup::EngineOptions;
use self::setup::Loaded;
pub(crate) use self::setup::{Hook, Hooks, IRQ_HOOKS, also_trace, in_initial_pid_namespace};
use self::sideband::Sideband;
use self::skips::SkippedHooks;
use crate::bpf::{Mapped, Object, Spec};
use crate::hotplug::NewCpus;
use crate::{CaptureError, Target, now, perf, processor, requirements};

/// How long ordinary records wait in the ring.
const TICK: Duration = Duration::from_millis(50);
/// While stacks keep missing, the reader comes by itself instead of being woken for each.
const BUSY_TICK: Duration = Duration::from_millis(1);
/// No hook takes this long from reading the clock to reserving its record.
const IN_FLIGHT: Nanos = Nanos::from_millis(20);

/// The rings are emptied after the iterator has been to this many threads, so that no number of them fills one.
const VISITED_AT_ONCE: usize = 256;

pub(crate) struct Engine {
    pub object: Object,
    pub resolver: Resolver,
    rings: Rings,
    shared: Mapped<wire::Shared>,
    /// Edge-triggered, because a ring itself is readable whenever it holds a record.
    wakeups: OwnedFd,
    pause: Duration,
    options: EngineOptions,
    overhead: Overhead,
    /// The iterator over the threads, until it has come to its end.
    visit: Option<File>,
    cpus_checked: Timestamp,
    /// Only for a collector that has perf events on each CPU.
    new_cpus: Option<NewCpus>,
    lost: LostEvents,
    skips: SkippedHooks,
    loss: Loss,
}

impl Engine {
    pub fn load(
        spec: Spec<'_>,
        target: &Target,
        options: EngineOptions,
    ) -> Result<Self, CaptureError> {
        Self::with_hooks(spec, target, options, Hooks::default())
    }

    /// The same, and attaches the collector's hooks. The kernel verifies all of them side by side.
    pub fn with_hooks(
        spec: Spec<'_>,
        target: &Target,
        options: EngineOptions,
        hooks: Hooks<'_>,
    ) -> Result<Self, CaptureError> {
        let Loaded { mut object, rings, kernel } = setup::load(spec, target, options, hooks)?;
        let irq_entries = processor::irq_entries(&kernel.symbols);
        let mut spaces = Spaces::live();
        spaces.keep_addresses(options.keep_addresses);
        let processes = options
            .user_stacks
            .then(Sideband::open)
            .transpose()?
            .map(|sideband| Processes::new(spaces, sideband));
        let memos = Memos::new(object.map_array("memo_table")?, object.map_array("memo_lists")?);
        let mut loss = Loss::default();
        if matches!(target, Target::All | Target::Cgroup(_)) && !in_initial_pid_namespace() {
            loss.note(LiveNote::PidNamespace);
        }
        let python = python::Python::new(object.take("python_runtimes")?);
        let mut engine = Self {
            resolver: Resolver::new(kernel, processes, memos, python, options.unwind),
            rings,
            shared: object.map_array("shared_memory")?,
            wakeups: epoll::create(CreateFlags::CLOEXEC)
                .map_err(CaptureError::of("epoll_create"))?,
            overhead: Overhead::new(object.take("hook_times")?),
            object,
            pause: Duration::ZERO,
            options,
            visit: None,
            cpus_checked: now(),
            new_cpus: None,
            lost: LostEvents::default(),
            skips: SkippedHooks::default(),
            loss,
        };
        engine.rings.descriptors().try_for_each(|ring| engine.watch(ring))?;
        for (shared, range) in engine.shared().irq_entries.iter().zip(irq_entries) {
            shared.start.store(range.start, Relaxed);
            shared.size.store(range.end - range.start, Relaxed);
        }
        engine.watch_sideband()?;
        engine.forget_memos();
        if let Target::Processes(pids) = target {
            pids.iter().for_each(|&pid| _ = engine.resolver.meet(pid));
        }
        Ok(engine)
    }

    fn shared(&self) -> &wire::Shared {
        &self.shared[0]
    }

    fn watch(&self, fd: BorrowedFd<'_>) -> Result<(), CaptureError> {
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&self.wakeups, fd, EventData::new_u64(0), flags)
            .map_err(CaptureError::of("epoll_ctl"))
    }

    fn watch_sideband(&self) -> Result<(), CaptureError> {
        self.resolver
            .processes
            .iter()
            .flat_map(|all| &all.sideband.rings)
            .try_for_each(|ring| self.watch(ring.as_fd()))
    }

    fn forget_memos(&self) {
        self.shared().seed.store(RandomState::new().hash_one(0), Relaxed);
    }

    /// Lets the hooks record. The next `drain` runs `on_existing` for the threads that are already there.
    pub fn start(&mut self) -> Result<Timestamp, CaptureError> {
        self.skips.start(&self.object);
        let started = now();
        self.shared().started.store(started.0, SeqCst);
        self.visit = Some(self.object.open_iterator(setup::VISITOR)?);
        Ok(started)
    }

    /// The online CPUs. Those that join them later are named in a note.
    pub fn cpus_for_perf(&mut self) -> Vec<Cpu> {
        self.new_cpus.get_or_insert_with(NewCpus::from_now);
        perf::cpus("online")
    }

    /// What to wait for before the next `drain`, and for how long at most.
    pub fn pause(&self) -> (BorrowedFd<'_>, Duration) {
        (self.wakeups.as_fd(), self.pause)
    }

    /// Passes on the collector's own records, and marks where events are missing.
    /// True if the rings were emptied, which they always are after `stop`.
    pub fn drain(
        &mut self,
        collector: impl FnMut(Delivery<'_>, &mut Resolver) -> Option<()>,
    ) -> bool {
        let began = now();
        self.limit_overhead(began);
        self.new_cpus.iter_mut().for_each(NewCpus::check_if_due);
        let ended = Some(Timestamp(self.shared().ended.load(Relaxed))).filter(|time| time.0 != 0);
        if ended.is_none() {
            self.skips.update_if_due(&self.object, began);
        }
        let dropped = self.shared().lost_events.load(Relaxed);
        let unwound = self.resolver.counts.unwound;
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 64];
        let _ = epoll::wait(&self.wakeups, &mut events, Some(&Default::default()));
        self.resolver.processes.iter_mut().for_each(Processes::read_sideband);
        let mut dispatcher = Dispatcher {
            resolver: &mut self.resolver,
            absorb: Resolver::absorb,
            lost: &mut self.lost,
            collector,
        };
        // A sleeper's stack is read from its memory, and is lost once it wakes. So all of them are
        // read before the trace is announced, however long that takes.
        while let Some(visit) = &mut self.visit {
            match visit.read(&mut [0; VISITED_AT_ONCE]) {
                Ok(1..) => {}
                Ok(0) => self.visit = None,
                Err(error) => {
                    self.loss.note(LiveNote::ThreadsUnlisted { error: error.to_string() });
                    self.visit = None;
                }
            }
            self.rings.read_older_than(now(), &mut |record| dispatcher.record(record));
        }
        let reading = match ended {
            Some(ended) => {
                let late = self.rings.read_last(|record| dispatcher.record(record));
                dispatcher.late(late, ended);
                Reading::Emptied
            }
            None => self.rings.read(began, |record| dispatcher.record(record)),
        };
        if reading != Reading::Emptied {
            self.pause = if reading == Reading::Waiting { BUSY_TICK } else { Duration::ZERO };
            return false;
        }
        dispatcher.catch_up(dropped, self.skips.count, ended.unwrap_or(began));
        self.tidy(began);
        let missing = self.resolver.counts.unwound > unwound;
        self.pause = if missing { BUSY_TICK } else { TICK };
        self.shared().armed.store((!missing).into(), SeqCst);
        true
    }

    fn limit_overhead(&mut self, now: Timestamp) {
        let Some(limit) =
            self.options.max_overhead.filter(|_| self.shared().ended.load(Relaxed) == 0)
        else {
            return;
        };
        let Some(percent) = self.overhead.percent(now).filter(|&percent| percent > limit) else {
            return;
        };
        let after = now - Timestamp(self.shared().started.load(Relaxed));
        let remedy: fn(_) -> _ = if self.shared().shed_stacks.swap(1, Relaxed) == 0 {
            |overrun| LiveNote::StacksShed { overrun }
        } else {
            // A failure here loses only the open waits, and detaching matters more.
            let _ = self.stop();
            self.object.detach_all();
            |overrun| LiveNote::Detached { overrun }
        };
        self.loss.note(remedy(Overrun { after, percent, limit }));
    }

    /// Every stack from well before `emptied` has been unwound.
    fn tidy(&mut self, emptied: Timestamp) {
        self.resolver.forget_exited();
        let Some(processes) = &mut self.resolver.processes else { return };
        processes.advance(emptied - IN_FLIGHT);
        let mut reopened = false;
        if emptied - self.cpus_checked > Nanos::from(TICK) {
            self.cpus_checked = emptied;
            // If it fails, a CPU is changing state, and the next check tries again.
            if processes.sideband.misses_a_cpu()
                && let Ok(sideband) = Sideband::open()
            {
                (processes.sideband, reopened) = (sideband, true);
                processes.reset();
            }
        }
        if std::mem::take(&mut processes.has_stale_memos) {
            self.forget_memos();
        }
        if reopened {
            // The tick still drains rings that cannot wake us.
            let _ = self.watch_sideband();
        }
    }

    /// Stops the hooks from recording, and the next `drain` runs `on_remaining` for the threads that are left.
    pub fn stop(&mut self) -> Result<Timestamp, CaptureError> {
        if let earlier @ 1.. = self.shared().ended.load(Relaxed) {
            return Ok(Timestamp(earlier));
        }
        let ended = now();
        self.shared().ended.store(ended.0, SeqCst);
        self.skips.update(&self.object);
        self.new_cpus.iter_mut().for_each(NewCpus::check);
        self.visit = Some(self.object.open_iterator(setup::VISITOR)?);
        Ok(ended)
    }

    /// The part of the lost events that are hooks which the kernel skipped, in any thread.
    pub fn skipped_hooks(&self) -> u64 {
        self.skips.count
    }

    pub fn cost(&self) -> Cost {
        self.overhead.cost(now())
    }

    pub fn has_stopped(&self) -> bool {
        self.shared().ended.load(Relaxed) != 0
    }

    /// For the status line.
    pub fn progress(&self) -> String {
        format!(
            "{} stacks unwound, {} events lost",
            self.resolver.counts.unwound,
            self.lost.total()
        )
    }

    /// For a `Namer`, which must get every update. It may end the epoch, and with it every
    /// `StackId` that has been given out.
    pub fn stack_update(&mut self) -> StackUpdate {
        let update = self.resolver.stack_update();
        if update.ends_epoch() {
            self.forget_memos();
        }
        update
    }

    /// From now on the stacks start afresh whenever they have grown too large.
    pub fn use_epochs(&mut self) {
        self.resolver.epochs.are_used = true;
    }

    /// All that was lost up to the last `drain`.
    pub fn loss(&self) -> Loss {
        let mut loss = self.loss.clone();
        loss.merge(self.resolver.loss());
        loss.events += self.lost.total();
        self.rings.note().into_iter().for_each(|note| loss.note(note));
        for cpu in self.new_cpus.iter().flat_map(NewCpus::found) {
            loss.note(LiveNote::CpuCameOnline { cpu });
        }
        self.lost.notes().for_each(|note| loss.note(note));
        if let switches @ 1.. = self.shared().unseen_switches.load(Relaxed) {
            loss.note(LiveNote::UnseenSwitches { switches });
        }
        if let threads @ 1.. = self.shared().lost_threads.load(Relaxed) {
            loss.note(LiveNote::ThreadsWithoutState { threads });
        }
        if let Some(problem) = self
            .resolver
            .kernel
            .symbols
            .is_empty()
            .then(|| requirements::kernel_addresses().problem)
            .flatten()
        {
            loss.note(LiveNote::NoKernelNames { problem });
        }
        if self.options.hook_times {
            loss.note(self.overhead.summary());
        }
        if self.options.verify {
            let counts = &self.resolver.counts;
            loss.note(LiveNote::Verified { checked: counts.checked, differed: counts.differed });
        }
        loss
    }
}
