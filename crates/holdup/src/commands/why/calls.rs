//! System calls, as events beside the scheduler's.

use anyhow::Result;
use holdup_capture::trace::{Trace, TraceOptions};
use holdup_capture::{EngineOptions, Target};
use holdup_formats::syscalls;
use holdup_model::{Cpu, EndedCall, Ending, Event, EventKind, Happening, Occurrence, Timestamp};

pub struct Calls {
    pub trace: Trace,
    /// The moment that events count as 0.
    origin: Timestamp,
}

impl Calls {
    pub fn start(target: &Target, engine: EngineOptions, origin: Timestamp) -> Result<Self> {
        let options = TraceOptions { engine, ..TraceOptions::default() };
        Ok(Self { trace: Trace::start(target, &options)?, origin })
    }

    /// The calls that have ended since the last time. Their stacks are the trace's.
    pub fn take(&mut self) -> Vec<Event> {
        let event = |Occurrence { time, tid, comm, stack, what, .. }| {
            let (end, kind) = match what {
                Happening::Call(call) => {
                    let ended = EndedCall {
                        name: (*syscalls::name(call.id)).into(),
                        comm,
                        length: call.duration,
                        error: call.ending.errno().map(|errno| (*syscalls::error(errno).0).into()),
                        partial: call.began_before_trace || call.ending == Ending::Unfinished,
                        stack,
                    };
                    (time + call.duration, EventKind::Syscall(Box::new(ended)))
                }
                Happening::Lost(count) => (time, EventKind::LostCalls { count }),
                _ => return None,
            };
            Some(Event { time: Timestamp((end - self.origin).0), cpu: Cpu(0), tid, kind })
        };
        self.trace.occurrences().filter_map(event).collect()
    }
}
