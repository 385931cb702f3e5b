//! System calls, tracepoints and page faults with their stacks, as lines or summed in the kernel.

mod decode;
pub(crate) mod wire;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aya::maps::{HashMap, MapData};
use holdup_formats::syscalls;
use holdup_model::{Cpu, LiveNote, Loss, Name, Nanos, StackId, SyscallSum, Timestamp, TraceEvent};
use holdup_symbols::StackUpdate;
use perf_event_open_sys::bindings as abi;

use self::decode::Decoder;
use crate::bpf::Mapped;
use crate::engine::Engine;
use crate::stream::syscalls::Job;
use crate::stream::{self, Needs};
use crate::{CaptureError, EngineOptions, Target, perf};

/// How long a call that never left its CPU is waited for.
const RUNNING_CALL: Nanos = Nanos::from_millis(100);

#[derive(Clone, Debug)]
pub struct TraceOptions {
    pub engine: EngineOptions,
    pub calls: syscalls::Selection,
    /// The ids that tracefs gives them.
    pub tracepoints: Vec<u16>,
    pub minor_faults: bool,
    pub major_faults: bool,
    /// Empty for all.
    pub cpus: Vec<Cpu>,
    pub shortest: Nanos,
    pub failures_only: bool,
    pub kernel_stacks: bool,
    /// How much of what is read and written to capture.
    pub buffer_bytes: u32,
    /// Report each call.
    pub lines: bool,
    pub sums: bool,
}

impl Default for TraceOptions {
    /// Every call, one by one, with its user stack.
    fn default() -> Self {
        Self {
            engine: EngineOptions {
                ring_size: crate::default_buffer(32 << 20),
                ..EngineOptions::default()
            },
            calls: syscalls::Selection::all(),
            tracepoints: Vec::new(),
            minor_faults: false,
            major_faults: false,
            cpus: Vec::new(),
            shortest: Nanos::ZERO,
            failures_only: false,
            kernel_stacks: false,
            buffer_bytes: 0,
            lines: true,
            sums: false,
        }
    }
}

pub struct Trace {
    /// Tracepoints and faults. Dropped first, so that none outlives the hooks.
    links: Vec<OwnedFd>,
    engine: Engine,
    decoder: Decoder,
    open_calls: Mapped<AtomicU64>,
    /// As of the last drain that emptied the rings.
    open: OpenCalls,
    started: Timestamp,
}

#[derive(Default)]
struct OpenCalls {
    /// When each call that was off its CPU had begun.
    began: Vec<Timestamp>,
    seen_at: Timestamp,
}

impl Trace {
    pub fn start(target: &Target, options: &TraceOptions) -> Result<Self, CaptureError> {
        let mut cpus = [if options.cpus.is_empty() { u64::MAX } else { 0 }; 16];
        options.cpus.iter().for_each(|cpu| cpus[cpu.0 as usize / 64 % 16] |= 1 << (cpu.0 % 64));
        let job = Job {
            cpus,
            min_ns: options.shortest.0,
            max_buffer: options.buffer_bytes,
            lines: options.lines,
            sums: options.sums,
            failures_only: options.failures_only,
            kernel_stacks: options.kernel_stacks,
            ..Job::default()
        };
        let needs =
            Needs { scheduler: Default::default(), requests: None, calls: &options.calls, job };
        let engine = stream::load(target, options.engine, needs)?;
        let open_calls = engine.object.map_array("open_calls")?;
        let mut trace = Self {
            links: Vec::new(),
            engine,
            decoder: Decoder::default(),
            open_calls,
            open: Default::default(),
            started: Timestamp(0),
        };
        trace.attach_events(options)?;
        trace.started = trace.engine.start()?;
        trace.drain();
        Ok(trace)
    }

    /// Whether the kernel takes the hooks. They trace nothing.
    pub fn probe() -> Result<(), CaptureError> {
        Self::start(&Target::Threads(Vec::new()), &TraceOptions::default()).map(drop)
    }

    fn attach_events(&mut self, options: &TraceOptions) -> Result<(), CaptureError> {
        let event = |type_, config| {
            let mut attributes = abi::perf_event_attr { type_, config, ..Default::default() };
            attributes.sample_period = 1;
            attributes
        };
        let online = perf::cpus("online");
        if !options.tracepoints.is_empty() {
            let program = self.engine.object.for_perf("trace_tracepoint")?;
            // A program on a tracepoint runs on every CPU, whichever one its event is for.
            for (&id, index) in options.tracepoints.iter().zip(0..) {
                let event = perf::open(
                    event(abi::PERF_TYPE_TRACEPOINT, id.into()),
                    online.first().copied().unwrap_or_default(),
                )?;
                self.links.push(perf::attach(&event, program, index)?);
            }
        }
        let faults = [
            (options.minor_faults, abi::PERF_COUNT_SW_PAGE_FAULTS_MIN),
            (options.major_faults, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
        ];
        if faults.iter().any(|fault| fault.0) {
            let online = self.engine.cpus_for_perf();
            let program = self.engine.object.for_perf("trace_fault")?;
            for ((_, config), major) in faults.into_iter().zip(0..).filter(|fault| fault.0.0) {
                for &cpu in &online {
                    let event = perf::open(event(abi::PERF_TYPE_SOFTWARE, config.into()), cpu)?;
                    self.links.push(perf::attach(&event, program, major)?);
                }
            }
        }
        Ok(())
    }

    pub fn started(&self) -> Timestamp {
        self.started
    }

    /// What has ended since the last call, in the order of ending.
    pub fn events(&mut self) -> std::vec::Drain<'_, TraceEvent> {
        self.decoder.events.drain(..)
    }

    /// The sums that have left the kernel, each with its call's name. After `stop`, all of them.
    pub fn sums(&mut self) -> std::vec::Drain<'_, (Name, SyscallSum)> {
        self.decoder.sums.drain(..)
    }

    /// Everything that began before this has been passed on, but for calls longer than `max_wait`.
    pub fn complete_before(&self, max_wait: Nanos) -> Timestamp {
        let OpenCalls { began, seen_at } = &self.open;
        began
            .iter()
            .copied()
            .filter(|&since| *seen_at - since < max_wait)
            .fold(*seen_at - RUNNING_CALL, Timestamp::min)
    }

    /// What a `Namer` needs to know the stacks of all events and sums so far.
    pub fn stack_update(&mut self) -> StackUpdate {
        self.engine.stack_update()
    }

    /// From now on the stacks start afresh whenever they have grown too large. Not with sums.
    pub fn use_epochs(&mut self) {
        self.engine.use_epochs();
    }

    /// The new id of a stack that was given out before the update that ended its epoch.
    pub fn carry_over(&mut self, stack: StackId) -> StackId {
        self.engine.resolver.carry_over(stack)
    }

    /// Ends the trace. The calls in progress and the kernel's sums become available.
    pub fn stop(&mut self) -> Result<Loss, CaptureError> {
        self.links.clear();
        self.engine.stop()?;
        self.drain();
        let table: HashMap<MapData, [u32; 6], [u64; 6]> = self.engine.object.take("sums")?;
        for entry in table.iter() {
            let (key, sum) = entry.map_err(CaptureError::of("cannot read the sums"))?;
            self.decoder.sum(
                &zerocopy::transmute!(key),
                &zerocopy::transmute!(sum),
                &mut self.engine.resolver,
            );
        }
        let mut loss = self.engine.loss();
        if self.decoder.saw_32_bit {
            loss.note(LiveNote::Calls32Bit);
        }
        Ok(loss)
    }
}

impl Trace {
    /// Whether the trace has ended, by `stop` or for its overhead.
    pub fn has_stopped(&self) -> bool {
        self.engine.has_stopped()
    }

    pub fn pause(&self) -> (BorrowedFd<'_>, Duration) {
        self.engine.pause()
    }

    pub fn drain(&mut self) {
        // Looked at first: a call that ends afterwards is either still listed or in the ring.
        let slots = self.open_calls.iter().map(|slot| Timestamp(slot.load(Ordering::Relaxed)));
        let open = OpenCalls {
            began: slots.filter(|since| since.0 != 0).collect(),
            seen_at: crate::now(),
        };
        if self.engine.drain(|delivery, resolver| self.decoder.decode(delivery, resolver)) {
            self.open = open;
        }
    }

    pub fn progress(&self) -> String {
        self.engine.progress()
    }
}
