//! One thread's open calls, and the arithmetic of closing one.
//!
//! A call hands its length, its time off the CPU and its time in interrupts to the call around it.
//! A call inside another of the same function is counted when it ends, and the outer one then adds
//! only the rest; so nothing is lost if the outer one never ends.

use holdup_model::{FunctionId, Level, Nanos, Tid, Timestamp};

use super::names::Role;

/// The kernel stops at 50, or at what fits in a page.
pub(super) const MAX_DEPTH: usize = 1024;

/// A length of time, and the parts of it in which the thread was not running its own code.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub length: Nanos,
    pub off_cpu: Nanos,
    pub interrupts: Nanos,
}

impl Span {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.length += other.length;
        self.off_cpu += other.off_cpu;
        self.interrupts += other.interrupts;
    }

    #[inline]
    fn less(self, other: Self) -> Self {
        Self {
            length: self.length - other.length,
            off_cpu: self.off_cpu - other.off_cpu,
            interrupts: self.interrupts - other.interrupts,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub function: FunctionId,
    pub depth: Option<u32>,
    pub start: Option<Timestamp>,
    /// Its place in the call tree.
    pub path: u32,
    /// The thread was switched out here, as far as names tell.
    pub schedules: bool,
    /// A banner showed the thread switched out here.
    pub switched: bool,
    /// The thread was switched out in a callee, for an unknown time.
    untimed_sleep: bool,
    level: Level,
    /// One bit for each function that is open, by its id, to spare most searches for recursion.
    open: u64,
    /// `length` is that of callees and interrupts. The other two cover the whole call so far.
    inner: Span,
    /// What calls of the same function inside this one have already added to its row.
    counted: Span,
}

/// A call that has ended.
pub(super) struct Call {
    pub function: FunctionId,
    pub path: u32,
    pub length: Nanos,
    pub own: Nanos,
    /// What the call adds to its function's totals.
    pub fresh: Span,
    pub untimed_sleep: bool,
}

/// An interrupt that an event announced, which may have no traced call of its own.
struct Interrupt {
    level: Level,
    start: Option<Timestamp>,
    /// How many calls were open, and the `inner` of the last.
    frames: usize,
    inner: Span,
}

#[derive(Default)]
pub(super) struct Thread {
    /// `None` until the source says who is on a CPU.
    pub tid: Option<Tid>,
    pub frames: Vec<Frame>,
    /// When it was switched out, until it is switched in.
    pub left: Option<Timestamp>,
    interrupts: Vec<Interrupt>,
    /// Under `tracing_thresh`: depth, function and time of calls whose callers have not ended.
    returned: Vec<(u32, FunctionId, Nanos)>,
}

#[inline]
fn bit(function: FunctionId) -> u64 {
    1 << (function.0 % 64)
}

impl Thread {
    #[inline(always)]
    pub fn frame(&mut self, function: FunctionId, role: Role, flags: Level) -> Frame {
        let announced = self.interrupts.last().filter(|irq| irq.frames == self.frames.len());
        let (mut level, mut open) = (announced.map_or(flags, |irq| irq.level.max(flags)), 0);
        if let Some(caller) = self.frames.last_mut() {
            (level, open) = (level.max(caller.level), caller.open);
            caller.schedules |= role == Role::Resume;
        }
        Frame {
            function,
            depth: None,
            start: None,
            path: 0,
            schedules: role == Role::Scheduler,
            switched: false,
            untimed_sleep: false,
            level: if let Role::Interrupt(named) = role { named } else { level },
            open: open | bit(function),
            inner: Span::default(),
            counted: Span::default(),
        }
    }

    /// Ends a call that is no longer among the frames. With `by_name`, the scheduler's own time is
    /// taken for time off the CPU.
    #[inline(always)]
    pub fn close(&mut self, frame: &Frame, length: Nanos, by_name: bool) -> Call {
        let own = length - frame.inner.length;
        let slept = if by_name && frame.schedules { own } else { Nanos::ZERO };
        let off_cpu = (frame.inner.off_cpu + slept).min(length);
        let span =
            Span { length, off_cpu, interrupts: frame.inner.interrupts.min(length - off_cpu) };
        let untimed_sleep = frame.untimed_sleep || (frame.switched && !frame.schedules);
        if let Some(caller) = self.frames.last_mut() {
            let interrupts =
                if frame.level > caller.level { length - off_cpu } else { span.interrupts };
            caller.inner.add(Span { interrupts, ..span });
            caller.untimed_sleep |= untimed_sleep;
            if caller.open & bit(frame.function) != 0
                && let Some(outer) = self.frames.iter_mut().rfind(|f| f.function == frame.function)
            {
                outer.counted.add(span);
            }
        }
        while self.interrupts.pop_if(|irq| irq.frames > self.frames.len()).is_some() {}
        Call {
            function: frame.function,
            path: frame.path,
            length,
            own,
            fresh: span.less(frame.counted),
            untimed_sleep,
        }
    }

    /// Gives up the innermost call. What was seen inside it still lies inside its callers.
    pub fn abandon(&mut self) -> Option<Frame> {
        let frame = self.frames.pop()?;
        if let Some(caller) = self.frames.last_mut() {
            caller.inner.add(frame.inner);
            caller.untimed_sleep |= frame.untimed_sleep;
        }
        if let Some(outer) = self.frames.iter_mut().rfind(|f| f.function == frame.function) {
            outer.counted.add(frame.counted);
        }
        self.interrupts.retain(|irq| irq.frames <= self.frames.len());
        Some(frame)
    }

    /// A call of which only the end is traced. Returns what it adds to its function's total.
    pub fn returned(&mut self, function: FunctionId, depth: Option<u32>, length: Nanos) -> Nanos {
        let Some(depth) = depth else { return length };
        let callees = self.returned.iter().rposition(|call| call.0 <= depth).map_or(0, |at| at + 1);
        let inside = self.returned.split_off(callees);
        let counted: Nanos = inside.iter().filter(|call| call.1 == function).map(|c| c.2).sum();
        let others = inside.into_iter().filter(|call| call.1 != function);
        for (_, function, length) in others.chain([(depth, function, length)]) {
            let room = self.returned.len() < MAX_DEPTH;
            match self.returned.iter_mut().find(|call| (call.0, call.1) == (depth, function)) {
                Some(call) => call.2 += length,
                None if depth > 0 && room => self.returned.push((depth, function, length)),
                None => {}
            }
        }
        length - counted
    }

    /// The thread is switched in.
    pub fn resume(&mut self, now: Option<Timestamp>) {
        if let (Some(left), Some(now), Some(frame)) =
            (self.left.take(), now, self.frames.last_mut())
        {
            frame.inner.off_cpu += now - left;
        }
    }

    pub fn enter_interrupt(&mut self, level: Level, start: Option<Timestamp>) {
        if self.interrupts.len() < MAX_DEPTH {
            let inner = self.frames.last().map(|frame| frame.inner).unwrap_or_default();
            self.interrupts.push(Interrupt { level, start, frames: self.frames.len(), inner });
        }
    }

    /// Charges the interrupted call with the part of the interrupt that no traced call covered.
    pub fn exit_interrupt(&mut self, now: Option<Timestamp>) {
        if let Some(irq) = self.interrupts.pop()
            && irq.frames == self.frames.len()
            && let (Some(start), Some(now), Some(frame)) = (irq.start, now, self.frames.last_mut())
            && irq.level > frame.level
        {
            let covered = frame.inner.less(irq.inner);
            let rest = (now - start) - covered.interrupts - covered.off_cpu;
            frame.inner.add(Span { length: rest, interrupts: rest, off_cpu: Nanos::ZERO });
        }
    }

    pub fn forget_events(&mut self) {
        self.left = None;
        self.interrupts.clear();
        self.returned.clear();
    }

    /// Whether nothing would be lost with it.
    pub fn is_blank(&self) -> bool {
        self.frames.is_empty() && self.returned.is_empty()
    }
}
