//! The stack engine: a collector's BPF object, its ring, and the stacks that its hooks take.
//!
//! A hook names a stack with a u32. On a miss it sends a copy, which is unwound here and answered
//! with a memo. The ring is in order, so a copy is always absorbed before a record that names it.
//!
//! A collector calls `load`, attaches its hooks, calls `start`, then `drain` whenever `pause` is
//! over, and at last `stop`, `drain` and `finish`.

mod kernel;
mod memo;
mod overhead;
mod processes;
mod resolver;
mod setup;
mod sideband;
mod tickets;
mod user;
pub(crate) mod wire;
mod x86_64;

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use holdup_model::{LiveNote, Loss, Nanos, Overrun, Stacks, Timestamp};
use holdup_symbols::{Namer, Spaces};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use zerocopy::FromBytes;

pub(crate) use self::kernel::KernelStacks;
use self::memo::Memos;
use self::overhead::Overhead;
use self::processes::Processes;
pub(crate) use self::resolver::Resolver;
pub use self::setup::EngineOptions;
pub(crate) use self::setup::in_initial_pid_namespace;
use self::sideband::Sideband;
use crate::bpf::{Mapped, Object, Spec};
use crate::{CaptureError, Target, now, requirements};

/// How long ordinary records wait in the ring.
const TICK: Duration = Duration::from_millis(50);
/// While stacks keep missing, the reader comes by itself instead of being woken for each.
const BUSY_TICK: Duration = Duration::from_millis(1);
/// One call of `drain` gives way after about this long, so that a storm cannot hide Ctrl-C.
const LONGEST_DRAIN: Nanos = Nanos::from_millis(50);
/// No hook takes this long from reading the clock to reserving its record.
const IN_FLIGHT: Nanos = Nanos::from_millis(20);

pub(crate) struct Engine {
    pub object: Object,
    pub resolver: Resolver,
    ring: RingBuf<MapData>,
    shared: Mapped<wire::Shared>,
    /// Edge-triggered, because the ring itself is readable whenever it holds a record.
    wakeups: OwnedFd,
    pause: Duration,
    options: EngineOptions,
    overhead: Overhead,
    resets: u64,
    cpus_checked: Timestamp,
    loss: Loss,
}

impl Engine {
    pub fn load(
        spec: Spec<'_>,
        target: &Target,
        options: EngineOptions,
    ) -> Result<Self, CaptureError> {
        requirements::check(&requirements::bpf())?;
        let kernel = KernelStacks::new(options.keep_addresses);
        let mut object = setup::load(spec, target, options, &kernel.symbols)?;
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
        let engine = Self {
            resolver: Resolver::new(kernel, processes, memos, options.unwind),
            ring: object.take("ring")?,
            shared: object.map_array("shared_memory")?,
            wakeups: epoll::create(CreateFlags::CLOEXEC)
                .map_err(CaptureError::of("epoll_create"))?,
            overhead: Overhead::new(object.take("hook_times")?),
            object,
            pause: Duration::ZERO,
            options,
            resets: 0,
            cpus_checked: now(),
            loss,
        };
        engine.watch(engine.ring.as_fd())?;
        engine.watch_sideband()?;
        engine.forget_memos();
        Ok(engine)
    }

    /// For objects that include `waker.h`.
    pub fn attach_irq_hooks(&mut self) -> Result<(), CaptureError> {
        self.object.attach("engine_irq_exit", "irq_handler_exit")?;
        self.object.attach("engine_irq_entry", "irq_handler_entry")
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

    /// Lets the hooks record, and runs `on_existing` for the threads that are already there.
    pub fn start(&mut self) -> Result<Timestamp, CaptureError> {
        let started = now();
        self.shared().started.store(started.0, SeqCst);
        self.object.iterate(setup::VISITOR).map(|()| started)
    }

    /// What to wait for before the next `drain`, and for how long at most.
    pub fn pause(&self) -> (BorrowedFd<'_>, Duration) {
        (self.wakeups.as_fd(), self.pause)
    }

    /// Passes on the collector's own records, each with its kind counted from `FIRST_OWN_RECORD`.
    /// True if the ring was emptied, which it always is after `stop`.
    pub fn drain(&mut self, mut each: impl FnMut(u32, &[u8], &mut Resolver)) -> bool {
        let began = now();
        self.limit_overhead(began);
        let stopped = self.shared().ended.load(Relaxed) != 0;
        let unwound = self.resolver.counts.unwound;
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 64];
        let _ = epoll::wait(&self.wakeups, &mut events, Some(&Default::default()));
        self.resolver.processes.iter_mut().for_each(Processes::read_sideband);
        for count in 1u32.. {
            let Some(record) = self.ring.next() else { break };
            match u32::read_from_prefix(&record).map_or(0, |(kind, _)| kind) {
                kind @ wire::FIRST_OWN_RECORD.. => {
                    each(kind - wire::FIRST_OWN_RECORD, &record, &mut self.resolver)
                }
                kind => _ = self.resolver.absorb(kind, &record),
            }
            if count % 256 == 0 && !stopped && now() - began > LONGEST_DRAIN {
                self.pause = Duration::ZERO;
                return false;
            }
        }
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
        if std::mem::replace(&mut self.resets, processes.resets) != processes.resets {
            self.forget_memos();
        }
        if reopened {
            // The tick still drains rings that cannot wake us.
            let _ = self.watch_sideband();
        }
        self.resolver.forget_exited();
    }

    /// Stops the hooks from recording, and runs `on_remaining` for the threads that are still there.
    pub fn stop(&mut self) -> Result<Timestamp, CaptureError> {
        if let earlier @ 1.. = self.shared().ended.load(Relaxed) {
            return Ok(Timestamp(earlier));
        }
        let ended = now();
        self.shared().ended.store(ended.0, SeqCst);
        self.object.iterate(setup::VISITOR).map(|()| ended)
    }

    /// Events that the hooks have counted as lost so far.
    pub fn lost_events(&self) -> u64 {
        self.shared().lost_events.load(Relaxed)
    }

    /// For the status line.
    pub fn progress(&self) -> String {
        format!(
            "{} stacks unwound, {} events lost",
            self.resolver.counts.unwound,
            self.lost_events()
        )
    }

    /// Names user frames, on this thread or another.
    pub fn namer(&self) -> Namer {
        self.resolver
            .processes
            .as_ref()
            .map_or_else(|| Spaces::live().namer(), |all| all.spaces.namer())
    }

    /// All that was lost so far.
    pub fn loss(&self) -> Loss {
        let mut loss = self.loss.clone();
        loss.merge(self.resolver.loss());
        // The kernel skips a hook that interrupts itself.
        loss.events += self.lost_events()
            + self.object.statistic("recursion_misses", |name| !name.starts_with("engine_"));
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

    /// Detaches the hooks, then names every frame.
    pub fn finish(self) -> (Stacks, Loss) {
        let (namer, mut loss) = (self.namer(), self.loss());
        let mut stacks = self.into_stacks();
        namer.finish(&mut stacks, &mut loss);
        (stacks, loss)
    }

    fn into_stacks(self) -> Stacks {
        self.resolver.stacks
    }
}
