//! System calls from a trace's entry and exit events, or from `perf trace`'s text.

use holdup_model::{
    Ending, FileNote, Loss, Name, Nanos, Processor, StackId, SyscallId, SyscallSum, Tid, Timestamp,
};
use rustc_hash::FxHashMap;

use crate::{Body, Context, Header, Record, RecordSink, Tracepoint, syscalls};

/// Pairs each thread's entries and exits, and gives each call with its name.
pub struct SyscallPairs<F> {
    each: F,
    /// As `uname -m` has it, if the file says.
    machine: Option<Name>,
    /// `raw_syscalls` covers every call, so the `syscalls` events would repeat it.
    has_numbers: bool,
    has_sums: bool,
    open: FxHashMap<Tid, (Name, Timestamp)>,
    names: FxHashMap<Box<[u8]>, Name>,
    numbers: FxHashMap<i64, Name>,
    now: Timestamp,
}

impl<F: FnMut(Name, SyscallSum)> SyscallPairs<F> {
    pub fn new(each: F) -> Self {
        let (machine, open, names, numbers, now) = Default::default();
        Self { each, machine, has_numbers: false, has_sums: false, open, names, numbers, now }
    }

    pub fn finish(mut self) -> Loss {
        for (call, start) in std::mem::take(&mut self.open).into_values() {
            let sum = self.sum(&Context::default(), self.now - start);
            (self.each)(call, SyscallSum { partial: true, ..sum });
        }
        let mut loss = Loss::default();
        if self.has_numbers && self.machine.is_none() {
            loss.note(FileNote::CallsByNumber);
        }
        if self.has_sums {
            loss.note(FileNote::OnlySummary);
        }
        loss
    }

    fn name(&mut self, name: &[u8]) -> Name {
        let known = self.names.get(name).cloned();
        known.unwrap_or_else(|| {
            self.names.entry(name.into()).or_insert(Name::from_bytes(name)).clone()
        })
    }

    fn numbered(&mut self, number: i64) -> Name {
        let (processor, is_32_bit) = match self.machine.as_ref().map_or("x86_64", Name::as_str) {
            "i386" | "i686" => (Some(Processor::X86_64), true),
            machine => (Processor::named(machine), false),
        };
        let name = || match (processor, number.try_into()) {
            (Some(processor), Ok(number)) => {
                syscalls::name(SyscallId { number, processor, is_32_bit }).into_owned().into()
            }
            _ => format!("syscall_{number}").into(),
        };
        self.numbers.entry(number).or_insert_with(name).clone()
    }

    /// One call that succeeded.
    fn sum(&mut self, context: &Context<'_>, total: Nanos) -> SyscallSum {
        let comm = self.name(if context.comm.is_empty() { b"[unknown]" } else { context.comm });
        let (tid, stack) = (context.tid.unwrap_or_default(), StackId::EMPTY);
        SyscallSum {
            comm,
            tid,
            stack,
            error: None,
            partial: false,
            count: 1,
            total,
            min: total,
            max: total,
        }
    }

    fn event(&mut self, context: &Context<'_>, event: &Tracepoint<'_>) -> Option<()> {
        let entered = event.name.strip_prefix(b"sys_enter");
        let (call, is_anonymous) = match entered.or(event.name.strip_prefix(b"sys_exit"))? {
            [] => {
                self.has_numbers = true;
                // rt_sigreturn leaves with the number -1, so that it is not restarted.
                event.int("id").map(|number| (self.numbered(number), number == -1))?
            }
            [b'_', name @ ..] if !self.has_numbers => (self.name(name), false),
            _ => return None,
        };
        let tid = context.tid.unwrap_or_default();
        self.now = context.time?;
        let (call, sum) = match entered {
            Some(_) if never_returns(&call) => (call, self.sum(context, Nanos::ZERO)),
            Some(_) => return self.open.insert(tid, (call, self.now)).map(drop),
            None => match self.open.remove(&tid).filter(|entry| is_anonymous || entry.0 == call) {
                Some((call, start)) => {
                    let failure =
                        event.int("ret").and_then(|result| Ending::Returned(result).errno());
                    let error = failure.map(|errno| self.name(syscalls::error(errno).0.as_bytes()));
                    (call, SyscallSum { error, ..self.sum(context, self.now - start) })
                }
                None => (call, SyscallSum { partial: true, ..self.sum(context, Nanos::ZERO) }),
            },
        };
        (self.each)(call, sum);
        Some(())
    }
}

fn never_returns(call: &Name) -> bool {
    matches!(call.as_str(), "exit" | "exit_group")
}

impl<F: FnMut(Name, SyscallSum)> RecordSink for SyscallPairs<F> {
    fn header(&mut self, header: &Header) {
        self.machine = header.machine.clone().or(self.machine.take());
    }

    fn record(&mut self, record: &Record<'_>) {
        match record.body {
            Body::Event(event) => _ = self.event(&record.context, &event),
            Body::Syscalls { name, calls, errors, error, time, extremes } => {
                self.has_sums |= calls > 1;
                let (call, error) = (self.name(name), Some(self.name(error)));
                let (min, max) = extremes.unwrap_or_default();
                let partial = time.is_none() && !never_returns(&call);
                let all = SyscallSum {
                    partial,
                    min,
                    max,
                    ..self.sum(&record.context, time.unwrap_or_default())
                };
                // A summary does not say how much of the time the failed calls took.
                let succeeded = calls.saturating_sub(errors);
                if errors > 0 {
                    let total = if succeeded == 0 { all.total } else { Nanos::ZERO };
                    (self.each)(
                        call.clone(),
                        SyscallSum { count: errors, error, total, ..all.clone() },
                    );
                }
                if succeeded > 0 {
                    (self.each)(call, SyscallSum { count: succeeded, ..all });
                }
            }
            Body::Lost { .. } | Body::Elided | Body::BufferStarted => self.open.clear(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_pair_by_thread_and_never_across_a_gap() {
        let text = "a-1 [0] 1.0: sys_enter: NR 0 (3, 0)
            a-1 [0] 1.0: sys_read(fd: 3)
            b-2 [1] 1.5: sys_enter: NR 1 (3, 0)
            a-1 [1] 3.0: sys_read -> 0xfffffffffffffff5
            a-1 [1] 3.0: sys_exit: NR 0 = -11
            CPU:1 [LOST 2 EVENTS]
            b-2 [1] 4.0: sys_exit: NR 1 = 1";
        let mut calls = Vec::new();
        let mut pairs = SyscallPairs::new(|call, SyscallSum { error, total, partial, .. }| {
            calls.push(format!("{call} {} {total} {partial}", error.unwrap_or_default()));
        });
        crate::ftrace::read(&mut text.as_bytes(), &mut pairs).unwrap();
        pairs.finish();
        assert_eq!(calls, ["read EAGAIN 2.00 s false", "write  0 ns true"]);
    }
}
