//! Where one section's time went.
//!
//! The gaps, the unseen time and the tracer's own time add up to no more than the section.
//! Nothing after its end is counted.

use std::cmp::Reverse;

use holdup_model::{Flags, Heading, Level, Name, Nanos, Section, StackId, Stacks, Step, StepKind};
use rustc_hash::FxHashMap;

use super::frames::{culprit, is_helper};

/// A latency tracer records both ends as calls, even with function tracing off.
const OWN_CALLS: usize = 2;

/// The time between two neighbouring steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    /// From the section's start.
    pub at: Nanos,
    pub length: Nanos,
    pub after: Step,
    pub before: Step,
}

impl Pause {
    /// The function that had the CPU when the pause began, as far as the steps show.
    pub fn place(&self) -> Option<&Name> {
        match self.after.kind {
            StepKind::Call => Some(&self.after.name),
            _ => self.after.caller.as_ref(),
        }
    }
}

/// An interrupt that ran inside the section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nested {
    pub level: Level,
    pub name: Name,
    pub at: Nanos,
    pub length: Nanos,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explained {
    pub section: Section,
    /// Present if a latency tracer recorded the section.
    pub heading: Option<Heading>,
    /// In time order.
    pub pauses: Vec<Pause>,
    pub nested: Vec<Nested>,
    /// Calls traced inside the section. 0 if function tracing was off.
    pub calls: u64,
    /// The part of the section for which entries are missing.
    pub unseen: Nanos,
    /// What the tracer spent on its stack after the section's end, which is not part of it.
    pub afterwards: Nanos,
    /// What the tracer counted beyond the live collector: mostly the collector taking its stack.
    pub hook_cost: Nanos,
    /// Where a wakeup came from.
    pub waker: StackId,
}

impl Explained {
    /// `steps` are those of the section's CPU, from its start to its end.
    pub(super) fn new(section: Section, steps: &[Step]) -> Self {
        let (start, length) = (section.start(), section.length);
        let offset = |step: &Step| (step.time - start).min(length);
        let mut found = Self { section, ..Self::default() };
        let (mut reached, mut last) = (Nanos::ZERO, None::<&Step>);
        let mut in_hole = false;
        for step in steps {
            if step.kind == StepKind::Hole {
                in_hole = true;
                continue;
            }
            let at = reached;
            reached = offset(step).max(at);
            if std::mem::take(&mut in_hole) {
                found.unseen += reached - at;
            } else if let Some(after) = last.filter(|_| reached > at && !is_tracers_own(step)) {
                let (after, before) = (after.clone(), step.clone());
                found.pauses.push(Pause { at, length: reached - at, after, before });
            }
            last = Some(step).filter(|step| !is_tracers_own(step)).or(last);
        }
        if in_hole {
            found.unseen += length - reached;
        }
        let calls = steps.iter().filter(|step| step.kind == StepKind::Call).count();
        found.calls = calls.saturating_sub(OWN_CALLS) as u64;
        found.nested = nested(steps, offset);
        found
    }

    pub fn longest_pauses(&self) -> Vec<&Pause> {
        let mut pauses: Vec<_> = self.pauses.iter().collect();
        pauses.sort_by_key(|pause| Reverse(pause.length));
        pauses
    }

    /// The number and sum of the pauses in each function, largest sum first. It shows a busy loop,
    /// which has no long pause.
    pub fn by_function(&self) -> Vec<(&Name, u64, Nanos)> {
        let mut sums = FxHashMap::<&Name, (u64, Nanos)>::default();
        for pause in &self.pauses {
            let sum = sums.entry(pause.place().unwrap_or(&pause.after.name)).or_default();
            *sum = (sum.0 + 1, sum.1 + pause.length);
        }
        let mut rows: Vec<_> = sums.into_iter().map(|(name, sum)| (name, sum.0, sum.1)).collect();
        rows.sort_by_key(|row| (Reverse(row.2), row.0));
        rows
    }

    /// The function that held the section as a whole.
    pub fn holder(&self, stacks: &Stacks) -> Option<Name> {
        let own = |end: &Option<Name>| end.clone().filter(|function| !is_helper(function));
        let Section { started_at, ended_at, stack, .. } = &self.section;
        // The tracers drop the innermost frames, so a known end says more than the stack does.
        own(ended_at).or_else(|| own(started_at)).or_else(|| culprit(stacks, *stack))
    }
}

/// The wakeup tracers dump a stack inside the section, and follow it with a call from nowhere.
fn is_tracers_own(step: &Step) -> bool {
    matches!(step.kind, StepKind::Stack(_))
        || step.kind == StepKind::Call && matches!(step.name.as_str(), "0" | "0x0")
}

fn level(flags: Flags) -> Level {
    match (flags.hardirq() || flags.nmi(), flags.softirq()) {
        (true, _) => Level::Hardirq,
        (_, true) => Level::Softirq,
        _ => Level::Task,
    }
}

/// An interrupt that the section began in is not nested in it.
fn nested(steps: &[Step], offset: impl Fn(&Step) -> Nanos) -> Vec<Nested> {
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
        step.caller.as_ref().is_some_and(|caller| crate::waker::is(caller, &dispatchers))
            && !is_helper(&step.name)
    });
    let names = run.iter().flat_map(|step| [Some(&step.name), step.caller.as_ref()]).flatten();
    let vector = names.filter_map(|name| name.as_str().split_once("sysvec_")).next();
    (dispatched.map(|step| step.name.clone()))
        .or(vector.map(|(_, vector)| vector.into()))
        .unwrap_or_else(|| calls().next().unwrap_or(&run[0]).name.clone())
}
