//! The trace of a latency tracer: which of its entries belong to the section, and which are missing.

use holdup_model::{Heading, Hold, Loss, Nanos, Section, StackId, Stacks, Step, StepKind};

use super::Explained;
use super::frames::{culprit, without_tracer};
use crate::waker::is;

/// The tracer's record of itself, written once the section is over.
const CLOSERS: &[&str] = &[
    "tracer_hardirqs_on",
    "trace_hardirqs_on",
    "time_hardirqs_on",
    "tracer_preempt_on",
    "trace_preempt_on",
    "stop_critical_timing",
    "check_critical_timing",
];

pub(super) fn explain(
    heading: Heading,
    mut steps: Vec<Step>,
    stacks: &Stacks,
    loss: &mut Loss,
) -> Explained {
    let mut section = heading.section.clone();
    let (kept, written) = heading.entries;
    let seen = steps.len() as u64;
    // A woken thread may move, so its trace spans CPUs.
    steps.retain(|step| section.hold == Hold::Wakeup || step.cpu.is_none_or(|c| c == section.cpu));
    let finished = steps.iter().map(|step| step.time).max().unwrap_or_default();
    let end = end_of(&section, &steps);
    let tail = end.unwrap_or_else(|| steps.len().saturating_sub(1));
    section.stack = first_stack(stacks, &steps[tail..]);
    let waker = first_stack(stacks, &steps[..tail]);
    let closed = steps.get(tail).map_or(section.end, |step| step.time.max(section.end));
    steps.truncate(end.unwrap_or(steps.len()));

    let hole = Step { kind: StepKind::Hole, ..Step::default() };
    if written > kept {
        steps.insert(0, hole.clone());
    }
    if end.is_none() && finished < section.end {
        steps.push(hole);
        loss.note(format!(
            "The trace is cut short: it stops {} into the section, after {seen} of {kept} entries.",
            Nanos(finished.0)
        ));
    } else if section.stack == StackId::EMPTY && seen < kept {
        loss.note(format!(
            "The trace is cut short after {seen} of {kept} entries, before its stack."
        ));
    }
    if section.hold == Hold::Wakeup {
        section.ended_at = culprit(stacks, section.stack);
    }
    let afterwards = finished - closed;
    let mut found = Explained::new(section, &steps);
    if found.calls > 0 {
        found.calls += written.saturating_sub(kept);
    }
    let waker = if found.section.hold == Hold::Wakeup { waker } else { StackId::EMPTY };
    Explained { heading: Some(heading), afterwards, waker, ..found }
}

/// How many steps belong to the section, if its last one is there.
fn end_of(section: &Section, steps: &[Step]) -> Option<usize> {
    if section.hold == Hold::Wakeup {
        return steps.iter().rposition(|step| step.kind == StepKind::Switch).map(|at| at + 1);
    }
    steps.iter().rposition(|step| step.kind == StepKind::Call && is(&step.name, CLOSERS))
}

fn first_stack(stacks: &Stacks, steps: &[Step]) -> StackId {
    let stack = steps.iter().find_map(|step| match step.kind {
        StepKind::Stack(stack) => Some(without_tracer(stacks, stack)),
        _ => None,
    });
    stack.unwrap_or_default()
}
