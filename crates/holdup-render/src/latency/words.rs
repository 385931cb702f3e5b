//! What the latency report calls things, for a reader who has never seen ftrace's columns.

use holdup_analysis::latency::{Noise, Pause};
use holdup_model::{Flags, Hold, Level, Name, NoiseSource, Section, Step, StepKind, Tid};

/// The name in JSON and in tables.
pub fn kind(hold: Hold) -> &'static str {
    match hold {
        Hold::IrqsOff => "irqs_off",
        Hold::PreemptOff => "preempt_off",
        Hold::EitherOff => "irqs_or_preempt_off",
        Hold::Wakeup => "wakeup",
        Hold::Reschedule => "reschedule_held_off",
        Hold::TimerIrq => "timer_irq",
        Hold::TimerThread => "timer_thread",
        Hold::Noise => "noise",
        Hold::Hardware => "hardware",
        Hold::Idle => "idle",
        Hold::Stolen => "stolen",
    }
}

/// A heading for the sections of a kind.
pub fn title(hold: Hold) -> &'static str {
    match hold {
        Hold::IrqsOff => "Interrupts off",
        Hold::PreemptOff => "Preemption off",
        Hold::EitherOff => "Interrupts or preemption off",
        Hold::Wakeup => "Wakeup latency",
        Hold::Reschedule => "Reschedule held off",
        Hold::TimerIrq => "Timer interrupt latency",
        Hold::TimerThread => "Timer thread latency",
        Hold::Noise => "Longest noise of each period",
        Hold::Hardware => "Hardware latency",
        Hold::Idle => "In the idle loop (sleep, or waking from it)",
        Hold::Stolen => "In user code (taken by a hypervisor, firmware or another interrupt)",
    }
}

/// `thread` is the thread's name with its id.
pub fn headline(section: &Section, thread: &str) -> String {
    let Section { length, cpu, .. } = section;
    let bound = if section.slack.0 > 0 { "at least " } else { "" };
    let off = |what| format!("{what} off for {bound}{length} on CPU {cpu}, in {thread}.");
    match section.hold {
        Hold::PreemptOff => off("Preemption was"),
        Hold::EitherOff => off("Interrupts or preemption were"),
        Hold::Reschedule => off("A reschedule was held"),
        Hold::Wakeup => format!("{thread} waited {length} for CPU {cpu} after its wakeup."),
        Hold::TimerIrq => {
            format!("A timer interrupt came {length} late on CPU {cpu}, in {thread}.")
        }
        Hold::TimerThread => {
            format!("{thread} ran {length} after its timer was due, on CPU {cpu}.")
        }
        Hold::Noise => format!("{thread} lost CPU {cpu} for {length} at a stretch."),
        Hold::Hardware => {
            format!("Hardware, firmware or a hypervisor took CPU {cpu} for {length}.")
        }
        Hold::IrqsOff | Hold::Idle | Hold::Stolen => off("Interrupts were"),
    }
}

pub fn policy(policy: u32, priority: u32) -> Option<String> {
    match policy {
        1 => Some(format!("SCHED_FIFO {priority}")),
        2 => Some(format!("SCHED_RR {priority}")),
        6 => Some("SCHED_DEADLINE".into()),
        _ => None,
    }
}

pub fn started_at(section: &Section) -> Name {
    let unknown = if section.hold == Hold::Wakeup { "[wakeup]" } else { "[unknown]" };
    section.started_at.clone().unwrap_or_else(|| unknown.into())
}

pub fn ended_at(section: &Section) -> Name {
    section.ended_at.clone().unwrap_or_else(|| "[unknown]".into())
}

pub fn level(level: Level) -> &'static str {
    if level == Level::Softirq { "softirq" } else { "irq" }
}

/// What a table calls code that the trace does not name.
pub const UNTRACED: &str = "[untraced]";
/// What JSON and the timeline call the time before a timer's interrupt came.
pub const TIMER_LATE: &str = "[timer interrupt late]";

pub fn noise_kind(source: NoiseSource) -> &'static str {
    match source {
        NoiseSource::Thread(_) => "thread",
        NoiseSource::Softirq => "softirq",
        NoiseSource::Irq => "irq",
        NoiseSource::Nmi => "nmi",
    }
}

pub fn noise(Noise { source, name, .. }: &Noise) -> String {
    match source {
        NoiseSource::Thread(Tid::IDLE) => "the idle task, on its way out of idle".into(),
        NoiseSource::Thread(tid) => format!("the thread {name} (pid {tid})"),
        NoiseSource::Softirq => format!("the softirq {name}"),
        NoiseSource::Irq => format!("the interrupt handler {name}"),
        NoiseSource::Nmi => "an NMI".into(),
    }
}

pub fn flags(flags: Flags) -> Vec<&'static str> {
    let facts = [
        (flags.irqs_off(), "interrupts off"),
        (flags.bh_off(), "softirqs off"),
        (flags.preempt_depth() > 0, "preemption off"),
        (flags.migrate_disable() > 0, "migration off"),
        (flags.nmi(), "in an NMI"),
        (flags.hardirq(), "in an interrupt handler"),
        (flags.softirq(), "in a softirq"),
        (flags.need_resched(), "a reschedule pending"),
        (flags.lazy_resched(), "a lazy reschedule pending"),
    ];
    facts.into_iter().filter(|fact| fact.0).map(|fact| fact.1).collect()
}

pub fn step(step: &Step) -> String {
    let (name, detail) = (&step.name, step.detail.clone().unwrap_or_default());
    let offset = step.caller_offset.map(|offset| format!("+{offset:#x}")).unwrap_or_default();
    let from =
        |word| step.caller.as_ref().map_or(String::new(), |at| format!("{word} {at}{offset}"));
    match step.kind {
        StepKind::Call if step.detail.is_some() => {
            format!("{name}({detail}){}", from(", called from"))
        }
        StepKind::Call => format!("{name}{}", from(", called from")),
        StepKind::Return => format!("the return from {name}{}", from(" to")),
        StepKind::Wakeup => format!("the wakeup of {detail}"),
        StepKind::Switch => format!("the switch to {detail}"),
        _ if step.detail.is_some() => format!("{name}: {detail}"),
        _ => format!("{name}{}", from(" in")),
    }
}

/// What can be said of a long pause in which no traced function was called.
pub fn silence(pause: &Pause) -> String {
    let Pause { after, before, .. } = pause;
    let same_spot = after.caller_offset.is_some()
        && (&after.caller, after.caller_offset) == (&before.caller, before.caller_offset);
    let reason = match &pause.place {
        _ if same_spot => "both sides are the same spot in the code, so".into(),
        Some(place) => format!("either {place} spun or ran untraced code, or"),
        None => "either untraced code ran, or".to_owned(),
    };
    format!("No traced work: {reason} firmware or a hypervisor may have had the CPU.")
}
