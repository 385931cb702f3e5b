//! Off-CPU time with the sleeper's and the waker's stacks, summed in the kernel.
//!
//! Time is never dropped. A wait goes to the kernel's table, else to the ring, else to a counter
//! that has no stacks.

pub(crate) mod wire;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use aya::maps::{Array, HashMap, MapData};
use holdup_model::{Loss, Name, Nanos, StackId, Stacks, Tid, Timestamp, WaitEnd, Waits};
use holdup_symbols::NamerThread;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

use crate::bpf::{Spec, object_bytes};
use crate::engine::wire::STACK_LOST;
use crate::engine::{Delivery, Engine, Hooks, IRQ_HOOKS, Resolver};
use crate::{CaptureError, EngineOptions, Target};

/// Beyond this many sums, new ones are kept by name and not by thread, so that threads which come
/// and go cannot make the table grow.
const MAX_SUMS_BY_THREAD: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    All,
    User,
    Kernel,
}

#[derive(Clone, Copy, Debug)]
pub struct OffwakeOptions {
    pub engine: EngineOptions,
    pub threads: Threads,
    pub kernel_stacks: bool,
    pub wakers: bool,
    pub shortest: Nanos,
    pub longest: Nanos,
    /// A mask of the kernel's task states, or 0 for runnable.
    pub state: Option<u16>,
    pub table_size: u32,
}

pub struct OffCpu {
    pub waits: Vec<Waits>,
    pub stacks: Stacks,
    pub loss: Loss,
    pub duration: Nanos,
}

pub struct Offwake {
    engine: Engine,
    namer: NamerThread,
    sums: Sums,
    started: Timestamp,
    duration: Nanos,
}

/// The last field says that the waits began before the trace.
type SumKey = (Name, Option<Tid>, StackId, WaitEnd, bool);

#[derive(Default)]
struct Sums(FxHashMap<SumKey, [u64; 2]>);

impl Offwake {
    pub fn start(target: &Target, options: OffwakeOptions) -> Result<Self, CaptureError> {
        let filter = wire::Filter {
            min_ns: options.shortest.0,
            max_ns: options.longest.0,
            state: options.state.map_or(-1, i32::from),
            threads: options.threads as u8,
            kernel_stacks: options.kernel_stacks,
            unused: 0,
        };
        let spec = Spec {
            bytes: object_bytes!("offwake"),
            constants: vec![("filter", filter.as_bytes())],
            sizes: vec![("sums", options.table_size)],
        };
        let wakers = IRQ_HOOKS.into_iter().chain([("offwake_waking", "sched_waking")]);
        let always: Vec<_> =
            wakers.filter(|_| options.wakers).chain([("offwake_switch", "sched_switch")]).collect();
        let hooks = Hooks { always: &always, ..Hooks::default() };
        let mut engine = Engine::with_hooks(spec, target, options.engine, hooks)?;
        let namer = NamerThread::spawn().map_err(CaptureError::of("cannot start a thread"))?;
        let started = engine.start()?;
        let mut offwake =
            Self { engine, namer, sums: Sums::default(), started, duration: Nanos::ZERO };
        offwake.drain();
        Ok(offwake)
    }

    /// Whether the kernel takes the hooks. They trace nothing.
    pub fn probe() -> Result<(), CaptureError> {
        let options = OffwakeOptions {
            engine: EngineOptions::default(),
            threads: Threads::All,
            kernel_stacks: true,
            wakers: true,
            shortest: Nanos::ZERO,
            longest: Nanos::ZERO,
            state: None,
            table_size: 1,
        };
        Self::start(&Target::Threads(Vec::new()), options).map(drop)
    }

    /// Ends the trace, and counts the waits that are still open.
    pub fn stop(&mut self) -> Result<(), CaptureError> {
        self.duration = self.engine.stop()? - self.started;
        self.drain();
        Ok(())
    }

    pub fn finish(mut self) -> Result<OffCpu, CaptureError> {
        let table: HashMap<MapData, wire::Wait, [u64; 2]> = self.engine.object.take("sums")?;
        for entry in table.iter() {
            let (wait, sum) = entry.map_err(CaptureError::of("cannot read the sums"))?;
            self.sums.add(&wait, sum, &mut self.engine.resolver);
        }
        let overflow: Array<MapData, [u64; 2]> = self.engine.object.take("overflow")?;
        for (sum, kind) in overflow.iter().zip([0, wire::WAKER_PREEMPTED]) {
            let mut wait = wire::Wait {
                user: STACK_LOST,
                comm: *b"[lost]\0\0\0\0\0\0\0\0\0\0",
                ..Default::default()
            };
            wait.waker.kind = kind;
            self.sums.add(
                &wait,
                sum.map_err(CaptureError::of("cannot read the sums"))?,
                &mut self.engine.resolver,
            );
        }
        let sums = self.sums.0.into_iter().filter(|(_, [_, count])| *count > 0);
        let waits = sums.map(|((comm, tid, stack, end, began_before), [ns, count])| Waits {
            time: Nanos(ns),
            count,
            comm,
            tid,
            stack,
            end,
            began_before,
        });
        self.namer.send(self.engine.stack_update());
        let mut loss = self.engine.loss();
        // The hooks need not run while the last frames are named.
        drop(self.engine);
        let (stacks, unnamed) = self.namer.finish();
        loss.merge(unnamed);
        Ok(OffCpu { waits: waits.collect(), stacks, loss, duration: self.duration })
    }
}

impl Offwake {
    /// Whether the trace has ended, by `stop` or for its overhead.
    pub fn has_stopped(&self) -> bool {
        self.engine.has_stopped()
    }

    pub fn pause(&self) -> (BorrowedFd<'_>, Duration) {
        self.engine.pause()
    }

    pub fn drain(&mut self) {
        self.engine.drain(|delivery, resolver| match delivery {
            Delivery::Record { kind: wire::RECORD_WAIT, bytes } => {
                let record = wire::WaitRecord::ref_from_bytes(bytes).ok()?;
                self.sums.add(&record.wait, [record.ns, 1], resolver);
                Some(())
            }
            Delivery::Record { .. } => None,
            // Sums have no order, so the total says it all.
            Delivery::Lost { .. } => Some(()),
        });
        self.namer.send(self.engine.stack_update());
    }

    pub fn progress(&self) -> String {
        self.engine.progress()
    }
}

impl Sums {
    fn add(&mut self, wait: &wire::Wait, [ns, count]: [u64; 2], resolver: &mut Resolver) {
        let end = match (resolver.waker(&wait.waker), wait.waker.kind) {
            (Some((waker, context)), _) => WaitEnd::Woken(waker, context),
            (None, wire::WAKER_PREEMPTED) => WaitEnd::Preempted,
            (None, wire::WAKER_PENDING) => WaitEnd::Open,
            (None, _) => WaitEnd::Unseen,
        };
        let tid = Some(Tid(wait.tid)).filter(|&tid| tid != Tid::IDLE);
        let stack = resolver.stack(wait.user, wait.kernel);
        let mut key = (Name::from_bytes(&wait.comm), tid, stack, end, wait.began_before != 0);
        if self.0.len() >= MAX_SUMS_BY_THREAD && !self.0.contains_key(&key) {
            key.1 = None;
            if let WaitEnd::Woken(waker, _) = &mut key.3 {
                waker.tid = None;
            }
        }
        let sum = self.0.entry(key).or_default();
        *sum = [sum[0] + ns, sum[1] + count];
    }
}
