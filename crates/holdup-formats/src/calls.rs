//! Records to call events, for the function profile.

use holdup_model::{CallEvent, CallKind, CallSink, Cpu, Level, Tid};

use crate::sched::fields;
use crate::text::Cursor;
use crate::{Body, Context, Flags, Record, RecordSink, Tracepoint};

/// A [`RecordSink`] that passes on what bears on function calls.
pub struct Calls<S> {
    pub sink: S,
    /// The thread whose name was last passed on, and enough of that name to notice an exec cheaply.
    named: Option<(Tid, usize, Option<[u8; 2]>)>,
}

impl<S: CallSink> Calls<S> {
    pub fn new(sink: S) -> Self {
        Self { sink, named: None }
    }

    /// Ends one trace, so that nothing is paired with the next.
    pub fn end_trace(&mut self) {
        let (time, cpu, tid, level) = (None, Cpu(0), None, Level::Task);
        self.sink.event(&CallEvent { time, cpu, tid, level, kind: CallKind::Break });
    }

    #[inline]
    fn name(&mut self, tid: Tid, comm: &[u8]) {
        let named = Some((tid, comm.len(), comm.first_chunk().copied()));
        if self.named != named {
            self.named = named;
            self.sink.thread(tid, comm);
        }
    }

    #[inline(always)]
    fn send(&mut self, context: &Context<'_>, kind: CallKind) {
        if let Some(tid) = context.tid.filter(|_| !context.comm.is_empty()) {
            self.name(tid, context.comm);
        }
        self.sink.event(&CallEvent {
            time: context.time,
            cpu: context.cpu.unwrap_or_default(),
            tid: context.tid,
            level: context.flags.map_or(Level::Task, level),
            kind,
        });
    }

    #[inline(never)]
    fn other(&mut self, record: &Record<'_>) {
        let sink = &mut self.sink;
        let kind = match record.body {
            Body::Function { function, caller, .. } => CallKind::Hit {
                function: sink.function(function.name),
                caller: caller.map(|caller| sink.function(caller.name)),
                times: repeats(record).unwrap_or(1),
            },
            Body::Banner { prev, prev_comm, next, next_comm } => {
                sink.thread(prev, prev_comm);
                sink.thread(next, next_comm);
                CallKind::Banner { prev, next }
            }
            Body::InterruptEntry => CallKind::InterruptEntry(Level::Hardirq),
            Body::InterruptExit => CallKind::InterruptExit,
            Body::Lost { .. } | Body::BufferStarted => CallKind::Lost,
            Body::Elided => CallKind::Break,
            Body::Event(event) if let Some(kind) = self.tracepoint(&event) => kind,
            _ => return,
        };
        self.send(&record.context, kind);
    }

    fn tracepoint(&mut self, event: &Tracepoint<'_>) -> Option<CallKind> {
        Some(match event.name {
            b"sched_switch" => {
                let mut side = |keys| {
                    let (tid, comm) = fields::task(event, keys)?;
                    self.sink.thread(tid, comm);
                    Some(tid)
                };
                let (prev, next) = (side(fields::PREV)?, side(fields::NEXT)?);
                CallKind::Switch { prev, next }
            }
            b"softirq_entry" => CallKind::InterruptEntry(Level::Softirq),
            b"softirq_exit" => CallKind::InterruptExit,
            name => {
                let is_hard =
                    |stem: &[u8]| HARD_INTERRUPTS.iter().any(|hard| hard.as_bytes() == stem);
                if name.strip_suffix(b"_entry").is_some_and(is_hard) {
                    CallKind::InterruptEntry(Level::Hardirq)
                } else {
                    name.strip_suffix(b"_exit")
                        .is_some_and(is_hard)
                        .then_some(CallKind::InterruptExit)?
                }
            }
        })
    }
}

/// Each has the events `NAME_entry` and `NAME_exit`, around a hardware interrupt's handler.
pub const HARD_INTERRUPTS: [&str; 7] = [
    "irq_handler",
    "local_timer",
    "reschedule",
    "call_function",
    "call_function_single",
    "irq_work",
    "ipi",
];

/// Under `func-no-repeats`, one record stands for a run of equal calls.
pub(crate) fn repeats(record: &Record<'_>) -> Option<u64> {
    if let Some(raw) = record.raw {
        return raw.int("count").map(|count| u64::from(count as u32));
    }
    let mut at = Cursor(record.text.strip_suffix(b")")?);
    at.until_text(b"(repeats: ").and_then(|_| at.small()).map(u64::from)
}

#[inline]
fn level(flags: Flags) -> Level {
    if flags.hardirq() || flags.nmi() {
        Level::Hardirq
    } else if flags.softirq() {
        Level::Softirq
    } else {
        Level::Task
    }
}

impl<S: CallSink> RecordSink for Calls<S> {
    /// Each kind of call has its own copy of `send`, in which the sink's match on it folds away.
    fn record(&mut self, record: &Record<'_>) {
        let context = &record.context;
        match record.body {
            Body::Enter { function, depth, .. } => {
                let function = self.sink.function(function.name);
                self.send(context, CallKind::Enter { function, depth });
            }
            Body::Leaf { function, depth, duration, .. } => {
                let function = self.sink.function(function.name);
                self.send(context, CallKind::Leaf { function, depth, duration });
            }
            Body::Exit { function, depth, duration } => {
                let function = function.map(|function| self.sink.function(function.name));
                self.send(context, CallKind::Exit { function, depth, duration });
            }
            _ => self.other(record),
        }
    }
}
