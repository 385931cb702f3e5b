//! Call events to a function table, in one pass and in memory that does not grow with their number.
//!
//! Calls are paired for each thread, so one that sleeps on one CPU and returns on another is one
//! call. A call of which one end is missing is in no row; it is counted as cut.

mod names;
mod sums;
#[cfg(test)]
mod tests;
mod thread;
mod threads;

use holdup_model::{
    CallEvent, CallKind, CallSink, Cpu, Cut, Detail, FuncsNote, FunctionId, FunctionTable, Level,
    Name, Nanos, Split, Tid, Timestamp,
};
use rustc_hash::FxHashMap;

use names::{MAX_FUNCTIONS, Names, Role};
use sums::{ROOT, Shown, Sums};
use thread::{Call, Frame, MAX_DEPTH, Span};
use threads::Threads;

/// Which kinds of event the source has had so far.
#[derive(Clone, Copy, Default)]
struct Seen {
    entries: bool,
    switches: bool,
    scheduler: bool,
    interrupts: bool,
    /// A thread was switched out twice in a row.
    missed_switch: bool,
    gaps: bool,
    too_deep: bool,
}

#[derive(Default)]
pub struct Profiler {
    detail: Detail,
    names: Names,
    threads: Threads,
    comms: FxHashMap<Tid, Name>,
    sums: Sums,
    /// Named ends without a start. Under `tracing_thresh` they are all there is, and whole calls.
    ends: Sums,
    seen: Seen,
    now: Option<Timestamp>,
}

impl Profiler {
    pub fn new(detail: Detail) -> Self {
        let ends = Sums::new(Detail { tree: false, ..detail });
        Self { detail, sums: Sums::new(detail), ends, ..Self::default() }
    }

    /// For a source that records every switch and interrupt, so that none seen means none happened.
    pub fn with_switches_and_interrupts(mut self) -> Self {
        (self.seen.switches, self.seen.interrupts) = (true, true);
        self
    }

    fn age(&self, frame: &Frame) -> Nanos {
        self.now.zip(frame.start).map(|(now, start)| now - start).unwrap_or_default()
    }

    fn cut(&mut self, function: Option<FunctionId>, length: Nanos) {
        self.sums.cut.entry(function).or_default().add(length);
    }

    /// Gives up all but the outermost `keep` calls. When they ended is not known.
    fn cut_down_to(&mut self, thread: usize, keep: usize) {
        while self.threads.all[thread].frames.len() > keep {
            let frame = self.threads.all[thread].abandon();
            self.cut(frame.map(|frame| frame.function), Nanos::ZERO);
        }
    }

    /// Opens a call without putting it among the thread's frames.
    #[inline(always)]
    fn open(
        &mut self,
        event: &CallEvent,
        function: FunctionId,
        depth: Option<u32>,
    ) -> (usize, Frame) {
        let mut thread = self.threads.on(event.cpu, event.tid);
        let encloses = |frame: &Frame| depth.is_none() || frame.depth < depth;
        match self.threads.all[thread].frames.last() {
            Some(caller) if encloses(caller) => {}
            Some(_) => {
                thread = self.threads.doubt(event.cpu, thread);
                let frames = &self.threads.all[thread].frames;
                self.cut_down_to(thread, frames.iter().rposition(encloses).map_or(0, |at| at + 1));
            }
            None if event.tid.is_none() && depth > Some(0) => {
                thread = self.threads.follow(event.cpu, thread, depth, None);
            }
            None => {}
        }
        let role = self.names.role(function);
        self.seen.entries = true;
        self.seen.scheduler |= matches!(role, Role::Scheduler | Role::Resume);
        self.seen.interrupts |= matches!(role, Role::Interrupt(_)) || event.level > Level::Task;
        let calls = &mut self.threads.all[thread];

        let path = self.sums.path(calls.frames.last().map_or(ROOT, |caller| caller.path), function);
        let mut frame = calls.frame(function, role, event.level);
        (frame.depth, frame.start, frame.path) = (depth, event.time, path);
        (thread, frame)
    }

    #[inline(always)]
    fn close(&mut self, thread: usize, frame: &Frame, length: Option<Nanos>, cpu: Cpu) {
        let thread = &mut self.threads.all[thread];
        match length {
            Some(length) => {
                let call = thread.close(frame, length, !self.seen.switches);
                self.sums.add(&call, cpu, thread);
            }
            None => self.sums.hit(frame.function, None, 1, cpu, thread.tid),
        }
    }

    #[inline(always)]
    fn exit(
        &mut self,
        event: &CallEvent,
        function: Option<FunctionId>,
        depth: Option<u32>,
        length: Option<Nanos>,
    ) {
        let mut thread = self.threads.on(event.cpu, event.tid);
        let ends = |frame: &Frame| {
            function.is_none_or(|function| function == frame.function)
                && (depth.is_none() || frame.depth.is_none() || frame.depth == depth)
        };
        if !self.threads.all[thread].frames.last().is_some_and(ends) {
            thread = self.threads.doubt(event.cpu, thread);
            if event.tid.is_none()
                && function.is_some()
                && self.threads.all[thread].frames.is_empty()
            {
                thread = self.threads.follow(event.cpu, thread, depth, function);
            }
            let frames = &self.threads.all[thread].frames;
            let Some(at) = frames.iter().rposition(ends) else {
                let outer = frames.iter().rposition(|frame| depth.is_none() || frame.depth < depth);
                self.cut_down_to(thread, outer.map_or(0, |at| at + 1));
                return self.end_without_start(thread, event.cpu, function, depth, length);
            };
            self.cut_down_to(thread, at + 1);
        }
        if let Some(frame) = self.threads.all[thread].frames.pop() {
            self.close(thread, &frame, length, event.cpu);
        }
    }

    fn end_without_start(
        &mut self,
        thread: usize,
        cpu: Cpu,
        function: Option<FunctionId>,
        depth: Option<u32>,
        length: Option<Nanos>,
    ) {
        let (Some(function), Some(length)) = (function, length) else {
            return self.cut(function, length.unwrap_or_default());
        };
        let thread = &mut self.threads.all[thread];
        let fresh =
            if self.seen.entries { length } else { thread.returned(function, depth, length) };
        let fresh = Span { length: fresh, ..Span::default() };
        let call = Call { function, path: ROOT, length, own: length, fresh, untimed_sleep: false };
        self.ends.add(&call, cpu, thread);
    }

    fn switch(&mut self, event: CallEvent, prev: Tid, next: Tid) {
        self.seen.switches = true;
        let prev = self.threads.leaving(event.cpu, prev);
        let prev = &mut self.threads.all[prev];
        self.seen.missed_switch |= prev.left.is_some() && !prev.frames.is_empty();
        prev.left = event.time;
        // `prev` keeps the CPU for a few more calls.
        let next = self.threads.find(event.cpu, Some(next));
        self.threads.all[next].resume(event.time);
    }

    fn banner(&mut self, cpu: Cpu, prev: Tid, next: Tid) {
        let prev = self.threads.leaving(cpu, prev);
        if !self.seen.switches
            && self.threads.last_ran_on(prev, cpu)
            && let Some(frame) = self.threads.all[prev].frames.last_mut()
        {
            frame.switched = true;
        }
        self.threads.on(cpu, Some(next));
    }

    /// `None` is every CPU.
    fn lose(&mut self, cpu: Option<Cpu>) {
        self.seen.gaps |= cpu.is_some();
        for thread in self.threads.touched_by_loss(cpu) {
            self.cut_down_to(thread, 0);
            self.threads.all[thread].forget_events();
        }
    }
}

impl CallSink for Profiler {
    #[inline(always)]
    fn function(&mut self, name: &[u8]) -> FunctionId {
        self.names.intern(name)
    }

    fn thread(&mut self, tid: Tid, comm: &[u8]) {
        let wanted = self.detail.slowest || self.detail.split == Some(Split::Thread);
        // function_graph cuts names short, so a longer one from an event is kept.
        let says_less = |known: &Name| known.as_str().as_bytes().starts_with(comm);
        if wanted && comm != b"<...>" && !self.comms.get(&tid).is_some_and(says_less) {
            self.comms.insert(tid, Name::from_bytes(comm));
        }
    }

    #[inline(always)]
    fn event(&mut self, event: &CallEvent) {
        self.now = event.time.or(self.now);
        match event.kind {
            CallKind::Enter { function, depth } => {
                let (thread, frame) = self.open(event, function, depth);
                if self.threads.all[thread].frames.len() == MAX_DEPTH {
                    self.seen.too_deep = true;
                    self.cut_down_to(thread, 0);
                }
                self.threads.all[thread].frames.push(frame);
            }
            CallKind::Leaf { function, depth, duration } => {
                let (thread, frame) = self.open(event, function, depth);
                self.close(thread, &frame, duration, event.cpu);
            }
            CallKind::Exit { function, depth, duration } => {
                self.exit(event, function, depth, duration)
            }
            CallKind::Hit { function, caller, times } => {
                self.sums.hit(function, caller, times, event.cpu, event.tid)
            }
            CallKind::Switch { prev, next } => self.switch(*event, prev, next),
            CallKind::Banner { prev, next } => self.banner(event.cpu, prev, next),
            CallKind::InterruptEntry(level) => {
                self.seen.interrupts = true;
                let thread = self.threads.on(event.cpu, event.tid);
                self.threads.all[thread].enter_interrupt(level, event.time);
            }
            CallKind::InterruptExit => {
                let thread = self.threads.on(event.cpu, event.tid);
                self.threads.all[thread].exit_interrupt(event.time);
            }
            CallKind::Lost => self.lose(Some(event.cpu)),
            CallKind::Break => self.lose(None),
        }
    }

    fn table(&self) -> FunctionTable {
        let Seen { entries, switches, scheduler, interrupts, missed_switch, gaps, too_deep } =
            self.seen;
        let only_ends = !entries && self.ends.as_cut().next().is_some();
        let shown = Shown {
            callees: entries,
            sleep: entries && (switches || scheduler),
            interrupts: entries && interrupts,
        };
        let sums = if only_ends { &self.ends } else { &self.sums };
        let mut table = sums.table(&self.names, &self.comms, shown);

        let open = self.threads.all.iter().flat_map(|thread| &thread.frames);
        let open = open.map(|f| (Some(f.function), Cut { calls: 1, longest: self.age(f) }));
        let ends = self.ends.as_cut().filter(|_| !only_ends).map(|(id, cut)| (Some(id), cut));
        for (id, cut) in self.sums.cut.iter().map(|(&id, &cut)| (id, cut)).chain(open).chain(ends) {
            let name = id.map(|id| self.names.name(id).clone()).unwrap_or_default();
            let sum = table.cut.entry(name).or_default();
            *sum = Cut { calls: sum.calls + cut.calls, longest: sum.longest.max(cut.longest) };
        }

        let timed = table.rows.values().any(|row| row.total.is_some());
        let notes = [
            (only_ends, FuncsNote::OnlyEnds),
            (shown.sleep && !switches && timed, FuncsNote::NoSwitches),
            (missed_switch, FuncsNote::SwitchesMissing),
            (gaps, FuncsNote::CutAtGaps),
            (too_deep, FuncsNote::TooDeep { limit: MAX_DEPTH }),
            (self.names.overflowed(), FuncsNote::TooManyFunctions { limit: MAX_FUNCTIONS }),
        ];
        notes.into_iter().filter(|note| note.0).for_each(|note| table.loss.note(note.1));
        table
    }
}
