//! Makes a line of each event: its name, its decoded arguments, its error and its waker.

use std::io::{self, Write};

use holdup_analysis::waker::Source;
use holdup_formats::{Abi, EventFormat, Kernel, Raw, syscalls};
use holdup_model::{
    Argument, ArgumentValue, Name, Nanos, StackId, Stacks, Syscall, Timestamp, TraceEvent,
    TraceEventKind,
};
use holdup_render::{Line, LineWriter};

pub type Writer = LineWriter<Box<dyn Write + Send>>;

/// Of the lines so far.
#[derive(Default)]
pub struct Totals {
    pub longest_call: Nanos,
    with_stack: u64,
    with_whole_stack: u64,
}

impl Totals {
    /// The share of the stacks that are whole, if there were any.
    pub fn whole_share(&self) -> Option<f64> {
        (self.with_stack > 0).then(|| self.with_whole_stack as f64 / self.with_stack as f64)
    }
}

pub struct LinePrinter {
    pub writers: Vec<Writer>,
    pub totals: Totals,
    tracepoints: Vec<EventFormat>,
    kernel: Kernel,
    /// The present line's. It is kept for its memory.
    arguments: Vec<Argument>,
    latest: Timestamp,
    /// By stack, once known.
    is_whole: Vec<Option<bool>>,
}

impl LinePrinter {
    pub fn new(writers: Vec<Writer>, tracepoints: Vec<EventFormat>) -> Self {
        // Only a tracepoint's fields need the symbols, which are slow to read.
        let symbols = (!tracepoints.is_empty()).then(|| std::fs::read_to_string("/proc/kallsyms"));
        Self {
            writers,
            totals: Totals::default(),
            tracepoints,
            kernel: Kernel::new(Abi::NATIVE, symbols.and_then(Result::ok).unwrap_or_default(), &[]),
            arguments: Vec::new(),
            latest: Timestamp(0),
            is_whole: Vec::new(),
        }
    }

    /// For when ids have changed their meaning, or frames their names.
    pub fn forget_stacks(&mut self) {
        self.is_whole.clear();
        self.writers.iter_mut().for_each(LineWriter::forget_stacks);
    }

    pub fn print(&mut self, event: &TraceEvent, stacks: &Stacks) -> io::Result<()> {
        let (mut error, mut waker, mut returns_address) = (None, None, false);
        self.arguments.clear();
        let name = match &event.kind {
            TraceEventKind::Lost(count) => {
                return self.writers.iter_mut().try_for_each(|writer| writer.lost(*count));
            }
            TraceEventKind::Fault { major: true, .. } => "majfault".into(),
            TraceEventKind::Fault { major: false, .. } => "minfault".into(),
            TraceEventKind::Tracepoint(index, data) => {
                let format = &self.tracepoints[*index];
                decode_fields(&Raw { format, data, kernel: &self.kernel }, &mut self.arguments);
                format!("{}:{}", format.system, format.name).into()
            }
            TraceEventKind::Call(call) => {
                syscalls::arguments(call, &mut self.arguments);
                error = call.ending.errno().map(syscalls::error);
                returns_address = syscalls::returns_address(call.id);
                waker = waker_of(call, stacks);
                self.totals.longest_call = self.totals.longest_call.max(call.duration);
                syscalls::name(call.id)
            }
        };
        self.count_stack(event.stack, stacks);
        let line = Line {
            event,
            name: &name,
            arguments: &self.arguments,
            error: error.as_ref().map(|(name, meaning)| (&**name, *meaning)),
            returns_address,
            waker,
            late: event.time < self.latest,
        };
        self.latest = self.latest.max(event.time);
        self.writers.iter_mut().try_for_each(|writer| writer.write(&line, stacks))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writers.iter_mut().try_for_each(|writer| writer.out().flush())
    }

    fn count_stack(&mut self, stack: StackId, stacks: &Stacks) {
        if stack == StackId::EMPTY {
            return;
        }
        let index = stack.0 as usize;
        self.is_whole.resize(self.is_whole.len().max(index + 1), None);
        let is_whole = *self.is_whole[index].get_or_insert_with(|| stacks.gap(stack).is_none());
        self.totals.with_stack += 1;
        self.totals.with_whole_stack += u64::from(is_whole);
    }
}

/// The name of what ended a call's longest sleep, and whether that is a thread.
fn waker_of(call: &Syscall, stacks: &Stacks) -> Option<(Name, bool)> {
    let (on_cpu, context) = call.blocked.as_ref()?.waker.as_ref()?;
    Some(match Source::of(stacks, on_cpu.stack, context, &on_cpu.comm).label() {
        Some(interrupt) => (interrupt, false),
        None => (on_cpu.comm.clone(), true),
    })
}

/// A tracepoint's fields. An address in the kernel is shown as its function.
fn decode_fields(raw: &Raw<'_>, out: &mut Vec<Argument>) {
    for field in raw.format.own_fields() {
        let mut text = Vec::new();
        field.print(raw.data, &mut text);
        let text = Name::from_bytes(&text);
        let function =
            field.int(raw.data).and_then(|address| raw.kernel.symbols().lookup(address as u64));
        let value = match (function, text.as_str().parse()) {
            _ if field.is_string() => ArgumentValue::Text { text, cut: false },
            (Some(function), _) => ArgumentValue::Words(function.name.into()),
            (None, Ok(number)) => ArgumentValue::Signed(number),
            (None, Err(_)) => ArgumentValue::Words(text),
        };
        out.push(Argument { name: field.name.clone().into(), value });
    }
}
