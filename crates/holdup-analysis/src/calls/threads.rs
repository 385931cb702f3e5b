//! Which thread a line belongs to.
//!
//! Without the task column, function_graph names threads only in a banner, and prints none for a
//! CPU's first thread. So a CPU starts with a nameless thread, which is joined with another when it
//! plainly continues that one's calls, and parted from it again if the two then disagree.

use holdup_model::{Cpu, FunctionId, Tid};
use rustc_hash::FxHashMap;

use super::thread::Thread;

/// The kernel's own limit. Higher numbers share the last seat.
const MAX_CPUS: usize = 8192;
/// Blank threads are dropped when there are this many, or twice as many as last time.
const FIRST_SWEEP: usize = 4096;

#[derive(Clone, Copy)]
struct Seat {
    thread: usize,
    /// The thread was worked out from the calls and not stated.
    inferred: bool,
}

#[derive(Default)]
pub(super) struct Threads {
    pub all: Vec<Thread>,
    /// The CPU on which each thread last ran.
    last_cpu: Vec<Cpu>,
    /// The idle task's key has its CPU.
    by_tid: FxHashMap<(Tid, Cpu), usize>,
    seats: Vec<Option<Seat>>,
    free: Vec<usize>,
    sweep_at: usize,
}

fn key(tid: Tid, cpu: Cpu) -> (Tid, Cpu) {
    (tid, if tid == Tid::IDLE { cpu } else { Cpu(0) })
}

impl Threads {
    fn seat(&mut self, cpu: Cpu) -> &mut Option<Seat> {
        let cpu = (cpu.0 as usize).min(MAX_CPUS);
        if cpu >= self.seats.len() {
            self.seats.resize(cpu + 1, None);
        }
        &mut self.seats[cpu]
    }

    /// The thread on a CPU, which is `tid` if the source says so.
    #[inline(always)]
    pub fn on(&mut self, cpu: Cpu, tid: Option<Tid>) -> usize {
        let seat = self.seats.get((cpu.0 as usize).min(MAX_CPUS)).copied().flatten();
        let thread = match seat {
            Some(seat) if tid.is_none() || self.all[seat.thread].tid == tid => seat.thread,
            _ => self.take_seat(cpu, tid),
        };
        self.last_cpu[thread] = cpu;
        thread
    }

    /// A new thread if `tid` is `None`, or has not been seen.
    pub fn find(&mut self, cpu: Cpu, tid: Option<Tid>) -> usize {
        let known = tid.and_then(|tid| self.by_tid.get(&key(tid, cpu)).copied());
        known.unwrap_or_else(|| self.add(cpu, tid))
    }

    fn take_seat(&mut self, cpu: Cpu, tid: Option<Tid>) -> usize {
        let thread = self.find(cpu, tid);
        *self.seat(cpu) = Some(Seat { thread, inferred: false });
        thread
    }

    fn add(&mut self, cpu: Cpu, tid: Option<Tid>) -> usize {
        if self.free.is_empty() && self.all.len() >= self.sweep_at.max(FIRST_SWEEP) {
            self.sweep();
        }
        let thread = self.free.pop().unwrap_or_else(|| {
            self.all.push(Thread::default());
            self.last_cpu.push(cpu);
            self.all.len() - 1
        });
        self.all[thread].tid = tid;
        self.by_tid.extend(tid.map(|tid| (key(tid, cpu), thread)));
        thread
    }

    fn sweep(&mut self) {
        let mut kept: Vec<bool> = self.all.iter().map(|thread| !thread.is_blank()).collect();
        self.seats.iter().flatten().for_each(|seat| kept[seat.thread] = true);
        self.by_tid.retain(|_, thread| kept[*thread]);
        self.free = (0..kept.len()).filter(|&thread| !kept[thread]).collect();
        self.free.iter().for_each(|&thread| self.all[thread] = Thread::default());
        self.sweep_at = 2 * (kept.len() - self.free.len());
    }

    /// The thread that is leaving a CPU. A nameless one turns out to be `tid`.
    pub fn leaving(&mut self, cpu: Cpu, tid: Tid) -> usize {
        if let Some(Seat { thread, .. }) = *self.seat(cpu)
            && self.all[thread].tid.is_none()
            && self.by_tid.get(&key(tid, cpu)).is_none_or(|&known| self.all[known].is_blank())
        {
            self.all[thread].tid = Some(tid);
            self.by_tid.insert(key(tid, cpu), thread);
        }
        let before = self.by_tid.get(&key(tid, cpu)).map(|&thread| self.last_cpu[thread]);
        let thread = self.on(cpu, Some(tid));
        self.last_cpu[thread] = before.unwrap_or(cpu);
        thread
    }

    pub fn last_ran_on(&self, thread: usize, cpu: Cpu) -> bool {
        self.last_cpu[thread] == cpu
    }

    /// The threads that last ran on a CPU, and those asleep, which may have run there unseen.
    pub fn touched_by_loss(&mut self, cpu: Option<Cpu>) -> Vec<usize> {
        let Some(cpu) = cpu else {
            self.seats.clear();
            return (0..self.all.len()).collect();
        };
        let running_elsewhere: Vec<_> = (self.seats.iter().flatten().map(|seat| seat.thread))
            .filter(|&thread| self.last_cpu[thread] != cpu && self.all[thread].left.is_none())
            .collect();
        *self.seat(cpu) = None;
        (0..self.all.len()).filter(|thread| !running_elsewhere.contains(thread)).collect()
    }

    /// For a line without a task, at `depth`, that `thread` has no open call for: the thread of
    /// another CPU that it continues, if there is exactly one. `closes` is the function it ends.
    pub fn follow(
        &mut self,
        cpu: Cpu,
        thread: usize,
        depth: Option<u32>,
        closes: Option<FunctionId>,
    ) -> usize {
        let nameless = self.all[thread].tid.is_none();
        let continues = |&other: &usize| {
            let other = &self.all[other];
            (nameless || other.tid.is_none())
                && other.tid != Some(Tid::IDLE)
                && other.frames.last().is_some_and(|top| match closes {
                    Some(function) => (top.function, top.depth) == (function, depth),
                    None => top.schedules && top.depth.is_some_and(|at| Some(at + 1) == depth),
                })
        };
        let mut found = self.seats.iter().flatten().map(|seat| seat.thread).filter(continues);
        let Some(other) = found.next().filter(|&first| found.all(|next| next == first)) else {
            return thread;
        };
        let (kept, dropped) = if nameless { (other, thread) } else { (thread, other) };
        let frames = std::mem::take(&mut self.all[other].frames);
        self.all[kept].frames = frames;
        for seat in self.seats.iter_mut().flatten().filter(|seat| seat.thread == dropped) {
            *seat = Seat { thread: kept, inferred: true };
        }
        self.last_cpu[kept] = cpu;
        kept
    }

    /// A line on `cpu` does not fit its thread's calls. Takes back the inference, if there was one.
    pub fn doubt(&mut self, cpu: Cpu, thread: usize) -> usize {
        let shared = |seat: &Seat| seat.thread == thread;
        let sharers = self.seats.iter().flatten().filter(|seat| shared(seat));
        if sharers.clone().count() < 2 || !sharers.clone().any(|seat| seat.inferred) {
            return thread;
        }
        self.take_seat(cpu, None)
    }
}
