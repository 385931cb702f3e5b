//! Where one section's time went.
//!
//! The gaps, the unseen time and the tracer's own time add up to no more than the section.
//! Nothing after its end is counted.

use std::cmp::Reverse;

use holdup_model::{Heading, Name, Nanos, Section, StackId, Stacks, Step, StepKind};
use rustc_hash::FxHashMap;

use super::frames::{culprit, is_helper};
use super::interrupts::{Nested, Places, nested};
use super::noise::Noises;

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
    /// The function that had the CPU, as far as the steps show.
    pub place: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explained {
    pub section: Section,
    /// Present if a latency tracer recorded the section.
    pub heading: Option<Heading>,
    /// In time order.
    pub pauses: Vec<Pause>,
    pub nested: Vec<Nested>,
    /// Where the kernel says what had the CPU, there are no pauses to guess it from.
    pub noises: Noises,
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
        let mut places = Places::new(section.ended_at.clone());
        let noises = Noises::of(&section, steps);
        let mut found = Self { section, noises, ..Self::default() };
        if !found.noises.events.is_empty() {
            return found;
        }
        let (mut reached, mut last) = (Nanos::ZERO, None::<&Step>);
        let mut in_hole = false;
        for step in steps {
            if step.kind == StepKind::Hole {
                in_hole = true;
                continue;
            }
            let at = reached;
            reached = offset(step).max(at);
            let place = last.and_then(|last| places.between(last, step));
            if std::mem::take(&mut in_hole) {
                found.unseen += reached - at;
            } else if let Some(after) = last.filter(|_| reached > at && !is_tracers_own(step)) {
                let (after, before) = (after.clone(), step.clone());
                found.pauses.push(Pause { at, length: reached - at, after, before, place });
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
    /// which has no long pause. `None` stands for code that the trace does not name.
    pub fn by_function(&self) -> Vec<(Option<&Name>, u64, Nanos)> {
        let mut sums = FxHashMap::<Option<&Name>, (u64, Nanos)>::default();
        for pause in &self.pauses {
            let sum = sums.entry(pause.place.as_ref()).or_default();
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
