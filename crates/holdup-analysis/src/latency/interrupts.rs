//! Interrupts inside a section: which ran, and what they interrupted.

use holdup_model::{Flags, Level, Name, Nanos, Step, StepKind};

use super::frames::{is_helper, is_tracers_hook};
use crate::waker::is;

/// Called before the flags show an interrupt.
const ENTRIES: &[&str] = &["irq_enter", "irqentry_enter"];

/// An interrupt that ran inside the section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nested {
    pub level: Level,
    pub name: Name,
    pub at: Nanos,
    pub length: Nanos,
}

/// Follows a section's steps, so that the time after an interrupt goes to the code that it
/// interrupted, and not to the interrupt's last call.
pub(super) struct Places {
    interrupted: Option<Name>,
    in_interrupt: bool,
}

impl Places {
    /// `outermost` stands for the code beneath an interrupt that the section began in.
    pub fn new(outermost: Option<Name>) -> Self {
        Self { interrupted: outermost.filter(|name| !is_tracers_hook(name)), in_interrupt: false }
    }

    /// The function that had the CPU from `step` until `next`. Give it every step, in order.
    pub fn between(&mut self, step: &Step, next: &Step) -> Option<Name> {
        let called = Some(&step.name).filter(|_| step.kind == StepKind::Call);
        let own = called.into_iter().chain(&step.caller).find(|name| !is_tracers_hook(name));
        // Some kernels with frame pointers begin every section so, which names no place.
        if step.name.as_str() == "preempt_count_add" && step.caller.as_ref() == called {
            return self.interrupted.clone();
        }
        let level_of = |step: &Step| step.flags.map(level).unwrap_or_default();
        // An interrupt's way out runs with interrupts off, after the flags have stopped showing it.
        let resumes =
            |step: &Step| step.flags.is_some_and(|flags| !flags.irqs_off() && !flags.hardirq());
        let enters = is(&step.name, ENTRIES);
        self.in_interrupt =
            enters || level_of(step) == Level::Hardirq || self.in_interrupt && !resumes(step);
        if !self.in_interrupt {
            self.interrupted = own.cloned();
        }
        let is_over = resumes(next) || !enters && is(&next.name, ENTRIES);
        if is_over { self.interrupted.clone() } else { own.cloned() }
    }
}

fn level(flags: Flags) -> Level {
    match (flags.hardirq() || flags.nmi(), flags.softirq()) {
        (true, _) => Level::Hardirq,
        (_, true) => Level::Softirq,
        _ => Level::Task,
    }
}

/// An interrupt that the section began in is not nested in it.
pub(super) fn nested(steps: &[Step], offset: impl Fn(&Step) -> Nanos) -> Vec<Nested> {
    let mut found = Vec::new();
    for stretch in steps.split(|step| step.kind == StepKind::Hole) {
        let mut floor = Level::Hardirq;
        let level_of = |step: &Step| step.flags.map(level);
        for run in stretch.chunk_by(|a, b| level_of(a) == level_of(b)) {
            let (Some(level), [first, .., last]) = (level_of(&run[0]), run) else {
                floor = floor.min(level_of(&run[0]).unwrap_or(floor));
                continue;
            };
            if level > floor {
                let (name, at) = (handler(run), offset(first));
                found.push(Nested { level, name, at, length: offset(last) - at });
            }
            floor = floor.min(level);
        }
    }
    found
}

/// The vector or the handler that an interrupt's steps show, or else its first call.
fn handler(run: &[Step]) -> Name {
    let calls = || run.iter().filter(|step| step.kind == StepKind::Call);
    let dispatched = calls().find(|step| {
        let dispatchers = ["__handle_irq_event_percpu", "handle_softirqs", "__do_softirq"];
        step.caller.as_ref().is_some_and(|caller| is(caller, &dispatchers))
            && !is_helper(&step.name)
    });
    let names = run.iter().flat_map(|step| [Some(&step.name), step.caller.as_ref()]).flatten();
    let vector = names.filter_map(|name| name.as_str().split_once("sysvec_")).next();
    (dispatched.map(|step| step.name.clone()))
        .or(vector.map(|(_, vector)| vector.into()))
        .unwrap_or_else(|| calls().next().unwrap_or(&run[0]).name.clone())
}
