//! The thread that names, decodes and writes lines, so that a slow output never holds up the ring.
//!
//! It has its own copy of the stacks, which it brings up to date from each batch.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use holdup_analysis::waker::Source;
use holdup_formats::{Abi, EventFormat, Kernel, Raw, syscalls};
use holdup_model::{Argument, Happening, Loss, Name, Nanos, Occurrence, Shown, Stacks, Timestamp};
use holdup_render::{Line, LineWriter};
use holdup_symbols::{Namer, StackUpdate};

pub type Lines = LineWriter<Box<dyn Write + Send>>;

pub struct Batch {
    pub stacks: StackUpdate,
    /// In time order.
    pub occurrences: Vec<Occurrence>,
    /// Their share of `Printer::backlog`.
    pub weight: u64,
}

pub struct Printed {
    pub writers: Vec<Lines>,
    pub stacks: Stacks,
    pub loss: Loss,
    pub longest: Nanos,
    /// How many lines had a stack, and how many of those were whole.
    pub whole: (u64, u64),
}

pub struct Printer {
    batches: mpsc::Sender<Batch>,
    backlog: Arc<AtomicU64>,
    thread: JoinHandle<io::Result<Printed>>,
}

impl Printer {
    pub fn spawn(writers: Vec<Lines>, tracepoints: Vec<EventFormat>) -> io::Result<Self> {
        let (batches, received) = mpsc::channel::<Batch>();
        let backlog = Arc::new(AtomicU64::new(0));
        let waiting = Arc::clone(&backlog);
        let print = move || {
            let symbols = (!tracepoints.is_empty())
                .then(|| std::fs::read_to_string("/proc/kallsyms").ok())
                .flatten();
            let kernel = Kernel::new(Abi::NATIVE, symbols.unwrap_or_default(), &[]);
            let (stacks, loss, longest, whole, arguments, latest, gaps) = Default::default();
            let printed = Printed { writers, stacks, loss, longest, whole };
            let mut state = State { printed, tracepoints, kernel, arguments, latest, gaps };
            let mut namer = Namer::default();
            for batch in received {
                let changes = namer.absorb(batch.stacks);
                if changes.ended_epoch.is_some() || !changes.late.is_empty() {
                    state.printed.writers.iter_mut().for_each(Lines::forget_stacks);
                    state.gaps.clear();
                }
                batch.occurrences.iter().try_for_each(|line| state.print(line, namer.stacks()))?;
                state.printed.writers.iter_mut().try_for_each(|writer| writer.out().flush())?;
                waiting.fetch_sub(batch.weight, Ordering::Relaxed);
            }
            let (stacks, loss) = namer.finish();
            Ok(Printed { stacks, loss, ..state.printed })
        };
        Ok(Self {
            batches,
            backlog,
            thread: thread::Builder::new().name("holdup-print".into()).spawn(print)?,
        })
    }

    pub fn send(&self, batch: Batch) {
        self.backlog.fetch_add(batch.weight, Ordering::Relaxed);
        // If the thread has ended, `finish` gives the reason.
        let _ = self.batches.send(batch);
    }

    /// About how many bytes wait to be printed.
    pub fn backlog(&self) -> u64 {
        self.backlog.load(Ordering::Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<Printed> {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct State {
    printed: Printed,
    tracepoints: Vec<EventFormat>,
    kernel: Kernel,
    arguments: Vec<Argument>,
    latest: Timestamp,
    /// By stack: whether it has a gap, once known.
    gaps: Vec<Option<bool>>,
}

impl State {
    fn print(&mut self, occurrence: &Occurrence, stacks: &Stacks) -> io::Result<()> {
        let Printed { writers, longest, whole, .. } = &mut self.printed;
        let (mut error, mut waker, mut returns_address) = (None, None, false);
        self.arguments.clear();
        let name = match &occurrence.what {
            Happening::Lost(count) => {
                return writers.iter_mut().try_for_each(|writer| writer.lost(*count));
            }
            Happening::Fault { major, .. } => if *major { "majfault" } else { "minfault" }.into(),
            Happening::Tracepoint(index, data) => {
                let format = &self.tracepoints[*index];
                fields(&Raw { format, data, kernel: &self.kernel }, &mut self.arguments);
                format!("{}:{}", format.system, format.name).into()
            }
            Happening::Call(call) => {
                syscalls::arguments(call, &mut self.arguments);
                (error, returns_address) =
                    (call.ending.errno().map(syscalls::error), syscalls::returns_address(call.id));
                waker = call.blocked.as_ref().and_then(|blocked| blocked.waker.as_ref()).map(
                    |(on_cpu, context)| {
                        let label = Source::of(stacks, on_cpu.stack, context, &on_cpu.comm).label();
                        label.map_or_else(|| (on_cpu.comm.clone(), true), |label| (label, false))
                    },
                );
                *longest = call.duration.max(*longest);
                syscalls::name(call.id)
            }
        };
        if let index @ 1.. = occurrence.stack.0 as usize {
            self.gaps.resize(self.gaps.len().max(index + 1), None);
            let gap =
                *self.gaps[index].get_or_insert_with(|| stacks.gap(occurrence.stack).is_some());
            *whole = (whole.0 + 1, whole.1 + u64::from(!gap));
        }
        let late = occurrence.time < self.latest;
        self.latest = self.latest.max(occurrence.time);
        let error = error.as_ref().map(|(name, meaning)| (&**name, *meaning));
        let line = Line {
            occurrence,
            name: &name,
            arguments: &self.arguments,
            error,
            returns_address,
            waker,
            late,
        };
        writers.iter_mut().try_for_each(|writer| writer.write(&line, stacks))
    }
}

/// A tracepoint's fields. An address in the kernel is shown as its function.
fn fields(raw: &Raw<'_>, out: &mut Vec<Argument>) {
    for field in raw.format.own_fields() {
        let mut text = Vec::new();
        field.print(raw.data, &mut text);
        let text = Name::from_bytes(&text);
        let function =
            field.int(raw.data).and_then(|address| raw.kernel.symbols().lookup(address as u64));
        let value = match (function, text.as_str().parse()) {
            _ if field.is_string() => Shown::Text { text, cut: false },
            (Some(function), _) => Shown::Words(function.name.into()),
            (None, Ok(number)) => Shown::Signed(number),
            (None, Err(_)) => Shown::Words(text),
        };
        out.push(Argument { name: field.name.clone().into(), value });
    }
}
