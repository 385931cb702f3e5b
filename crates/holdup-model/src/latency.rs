//! Sections in which a CPU could not respond, and the steps that a tracer saw inside them.

use crate::{Cpu, Flags, Name, Nanos, StackId, Stacks, Tid, Timestamp};

/// What was held up during a section.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hold {
    #[default]
    IrqsOff,
    PreemptOff,
    /// Interrupts or preemption, or both.
    EitherOff,
    /// From a thread's wakeup until it ran.
    Wakeup,
    /// The scheduler wanted the CPU for another thread, and kernel code kept it.
    Reschedule,
    /// How late timerlat's timer interrupt came.
    TimerIrq,
    /// How late timerlat's thread ran.
    TimerThread,
    /// The longest interruption that osnoise's thread saw in a period.
    Noise,
    /// What hwlat saw vanish with interrupts off.
    Hardware,
    /// Includes sleep, or waking from it, so no code is to blame.
    Idle,
    /// A timer came late to user code, which cannot turn interrupts off.
    Stolen,
}

impl Hold {
    /// What the kernel's tracer of that name measures, if it keeps one worst section.
    pub fn of_tracer(name: &str) -> Option<Self> {
        match name {
            "irqsoff" => Some(Self::IrqsOff),
            "preemptoff" => Some(Self::PreemptOff),
            "preemptirqsoff" => Some(Self::EitherOff),
            "wakeup" | "wakeup_rt" | "wakeup_dl" => Some(Self::Wakeup),
            _ => None,
        }
    }

    /// Counted and shown, but never the worst section.
    pub fn is_set_apart(self) -> bool {
        matches!(self, Self::Idle | Self::Stolen)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Section {
    pub hold: Hold,
    pub length: Nanos,
    /// A sampled section may have been longer by up to this much.
    pub slack: Nanos,
    pub end: Timestamp,
    pub cpu: Cpu,
    /// The thread that waited, for a wakeup. Otherwise the one on the CPU at the end.
    pub tid: Tid,
    pub comm: Name,
    pub started_at: Option<Name>,
    pub ended_at: Option<Name>,
    /// What called those two, where a collector knows it.
    pub callers: [Option<Name>; 2],
    /// Taken at the end.
    pub stack: StackId,
}

impl Section {
    pub fn start(&self) -> Timestamp {
        self.end - self.length
    }
}

/// A section as a timer saw it. The stacks are the ticks' own, with the interrupt's frames.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sampled {
    pub section: Section,
    /// Ticks that got through during the section, with how far into it each came.
    pub samples: Vec<(Nanos, StackId)>,
}

/// What a latency tracer says above its steps, whose times count from the section's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heading {
    pub tracer: Name,
    pub kernel: Option<Name>,
    pub section: Section,
    /// The thread's scheduling policy and real-time priority.
    pub policy: Option<(u32, u32)>,
    /// Entries in the buffer and entries written.
    pub entries: (u64, u64),
}

/// One entry of a trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub time: Timestamp,
    /// `None` only for a hole that may concern any CPU.
    pub cpu: Option<Cpu>,
    pub tid: Tid,
    pub comm: Name,
    pub flags: Option<Flags>,
    pub kind: StepKind,
    /// The function or the event.
    pub name: Name,
    /// A call's arguments, an event's fields, the thread that is woken or switched to, or the
    /// name of what made a noise.
    pub detail: Option<Name>,
    pub caller: Option<Name>,
    pub caller_offset: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepKind {
    Call,
    Return,
    #[default]
    Event,
    /// The wakeup that a wakeup tracer follows, and the switch that ends it.
    Wakeup,
    Switch,
    /// A preemptirq event: the hold begins or ends, in `caller`.
    Begin(Hold),
    Finish(Hold),
    IdleEntry,
    IdleExit,
    /// A latency that ends now, as timerlat, osnoise or hwlat measured it.
    Measured(Hold, Nanos),
    /// Something took the CPU for so long, not counting what interrupted it, and has just ended.
    Noise(NoiseSource, Nanos),
    /// osnoise's thread has just got the CPU back after so long.
    Interruption(Nanos),
    Stack(StackId),
    /// Entries are missing here. It has no time.
    Hole,
}

/// What the kernel's noise events say had the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NoiseSource {
    Thread(Tid),
    Softirq,
    Irq,
    Nmi,
}

/// Takes one trace after another, each in time order.
pub trait LatencySink {
    fn stacks(&mut self) -> &mut Stacks;

    /// A trace begins. Only those of the latency tracers have a heading.
    fn begin(&mut self, heading: Option<Heading>);

    fn step(&mut self, step: Step);
}
