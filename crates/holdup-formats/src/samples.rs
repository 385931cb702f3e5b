//! Weighted stacks from records that come with stacks: samples, tracepoints and system calls.

use holdup_model::{FileNote, Loss, Name, Profile, StackId, Stacks, Tid, Unit, WeightedStack};
use rustc_hash::FxHashMap;

use crate::callers::Stacked;
use crate::sched::is_cpu_time;
use crate::{Body, Record, RecordSink, Unwinder};

/// perf's sums of time off the CPU.
const OFF_CPU: &[u8] = b"offcpu-time";

/// A profile, and what its weight is.
#[derive(Debug)]
pub struct Weights {
    pub title: String,
    pub profile: Profile,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Source {
    event: usize,
    comm: usize,
    tid: Option<Tid>,
    is_sample: bool,
}

#[derive(Default)]
struct Interned {
    ids: FxHashMap<Box<[u8]>, usize>,
    names: Vec<Name>,
}

impl Interned {
    fn id(&mut self, name: &[u8]) -> usize {
        self.ids.get(name).copied().unwrap_or_else(|| {
            self.ids.insert(name.into(), self.names.len());
            self.names.push(Name::from_bytes(name));
            self.names.len() - 1
        })
    }
}

/// Different events do not add up, so one is reported: the one asked for, or the most frequent.
pub struct Samples<'a> {
    queue: Stacked<'a, (Source, u64)>,
    wanted: Option<&'a str>,
    events: Interned,
    comms: Interned,
    sums: FxHashMap<(Source, StackId), (u64, u64)>,
}

impl<'a> Samples<'a> {
    /// What the system calls of `perf trace` text are called together.
    const SYSCALLS: &'static [u8] = b"syscalls";
    /// What the stacks that belong to no event are called.
    const STACKS: &'static [u8] = b"stacks";

    pub fn new(
        stacks: &'a mut Stacks,
        unwinder: &'a mut dyn Unwinder,
        wanted: Option<&'a str>,
    ) -> Self {
        let (events, comms, sums) = Default::default();
        Self { queue: Stacked::new(stacks, unwinder), wanted, events, comms, sums }
    }

    fn release(&mut self, over: bool) {
        while let Some(((source, value), stack)) = self.queue.pop(over) {
            let stack = if source.is_sample { stack } else { self.queue.without_tracing(stack) };
            let sum = self.sums.entry((source, stack)).or_default();
            *sum = (sum.0.saturating_add(value), sum.1 + 1);
        }
    }

    /// `None` if no such record had a stack.
    pub fn finish(mut self, loss: &mut Loss) -> Option<Weights> {
        self.release(true);
        let mut with_stacks = vec![0; self.events.names.len()];
        for ((source, stack), (_, count)) in &self.sums {
            with_stacks[source.event] += if *stack == StackId::EMPTY { 0 } else { *count };
        }
        let name = |event: usize| &self.events.names[event];
        let candidates = || (0..with_stacks.len()).filter(|&event| with_stacks[event] > 0);
        let chosen = candidates().rev().max_by_key(|&event| {
            (name(event).as_str().as_bytes() == OFF_CPU, with_stacks[event])
        })?;
        let others: Vec<_> = candidates()
            .filter(|&event| event != chosen)
            .map(|event| name(event).to_string())
            .collect();
        if !others.is_empty() {
            loss.note(FileNote::EventChosen {
                chosen: name(chosen).clone(),
                others: others[..others.len().min(10)].join(", "),
            });
        }
        let mut sums: Vec<_> =
            self.sums.iter().filter(|((source, _), _)| source.event == chosen).collect();
        sums.sort_by_key(|((source, stack), sum)| (sum.0, source.tid, source.comm, *stack));
        let rows = sums.into_iter().map(|(&(source, stack), &(value, count))| WeightedStack {
            value,
            count: Some(count),
            comm: self.comms.names[source.comm].clone(),
            tid: source.tid,
            stack,
            waker: None,
        });
        let is_timed =
            self.sums.iter().any(|((source, _), sum)| source.event == chosen && sum.0 != sum.1);
        let (title, unit) = match name(chosen).as_str().as_bytes() {
            OFF_CPU => ("Blocked time".into(), Unit::Nanoseconds),
            Self::SYSCALLS => ("Time in system calls".into(), Unit::Nanoseconds),
            event if is_cpu_time(event) && is_timed => ("CPU time".into(), Unit::Nanoseconds),
            _ => (format!("Count of {}", name(chosen)), Unit::Count),
        };
        Some(Weights { title, profile: Profile { unit, rows: rows.collect() } })
    }
}

impl RecordSink for Samples<'_> {
    fn record(&mut self, record: &Record<'_>) {
        // A stacktrace trigger records stacks that follow no event, so each is an event itself.
        if matches!(record.body, Body::Stack { .. }) && self.queue.owner(record).is_none() {
            self.add(record, Self::STACKS, 1);
        }
        if self.queue.absorb(record) {
            return;
        }
        match record.body {
            Body::Sample { name, period } => self.add(record, name, period.unwrap_or(1)),
            Body::Event(event) => self.add(record, event.name, 1),
            Body::Function { .. } => self.add(record, b"function", 1),
            Body::Print { .. } => self.add(record, b"print", 1),
            Body::Syscalls { time, .. } => {
                self.add(record, Self::SYSCALLS, time.unwrap_or_default().0);
            }
            _ => {}
        }
    }
}

impl Samples<'_> {
    fn add(&mut self, record: &Record<'_>, name: &[u8], value: u64) {
        // `cycles` asks for `cycles:u`, and `sched:sched_switch` for `sched_switch`.
        let is_wanted = |wanted: &str| {
            let plain = name.split(|&byte| byte == b':').next();
            name == wanted.as_bytes() || plain == wanted.rsplit(':').next().map(str::as_bytes)
        };
        if self.wanted.is_none_or(is_wanted) {
            let context = &record.context;
            let comm =
                self.comms.id(if context.comm.is_empty() { b"[unknown]" } else { context.comm });
            let is_sample = matches!(record.body, Body::Sample { .. });
            let source = Source { event: self.events.id(name), comm, tid: context.tid, is_sample };
            self.queue.push_open(context, (source, value));
            self.release(false);
        }
    }
}
