//! The trace of a latency tracer: which of its entries belong to the section, and which are missing.

use holdup_model::{
    Heading, Hold, LatencyNote, Loss, Name, Nanos, Section, StackId, Stacks, Step, StepKind,
};

use super::Explained;
use super::frames::{culprit, is_helper, without_tracer};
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

/// The programs of `sections.bpf.c`.
const HOOKS: [&str; 4] = ["on_irq_", "on_preempt_", "on_sched_", "on_cpu_idle"];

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

    if section.hold != Hold::Wakeup && end.is_some() && seen == kept {
        if written == kept {
            narrow(&mut section.started_at, steps.first());
        }
        narrow(&mut section.ended_at, steps.last());
        // Some builds with frame pointers give the same two places for every section.
        let names_nothing = |at: &Option<Name>| at.iter().any(|at| is(at, &["preempt_count_"]));
        if names_nothing(&section.started_at) && names_nothing(&section.ended_at) {
            section.ended_at = culprit(stacks, section.stack).or(section.ended_at);
        }
    }

    // With a second probe on sched_switch, this stands where `__schedule` would.
    steps.retain(|step| !is(&step.name, &["__traceiter_"]));
    drop_own_hooks(&mut steps);

    let hole = Step { kind: StepKind::Hole, ..Step::default() };
    if written > kept {
        steps.insert(0, hole.clone());
    }
    if end.is_none() && finished < section.end {
        steps.push(hole);
        loss.note(LatencyNote::CutInSection { after: Nanos(finished.0), seen, kept });
    } else if section.stack == StackId::EMPTY && seen < kept {
        loss.note(LatencyNote::CutBeforeStack { seen, kept });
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

/// With frame pointers, the heading names the caller of the entry that begins or ends the section.
/// That says more only if the entry itself is a lock function or the like, or the caller's own inner part.
fn narrow(place: &mut Option<Name>, entry: Option<&Step>) {
    let (Some(caller), Some(step)) = (place.as_ref(), entry) else { return };
    let is_inner_part = step.name.as_str().trim_start_matches('_') == caller.as_str();
    if step.kind == StepKind::Call
        && step.caller == *place
        && !is_helper(&step.name)
        && !is_inner_part
    {
        *place = Some(step.name.clone());
    }
}

/// How many steps belong to the section, if its last one is there.
fn end_of(section: &Section, steps: &[Step]) -> Option<usize> {
    if section.hold == Hold::Wakeup {
        return steps.iter().rposition(|step| step.kind == StepKind::Switch).map(|at| at + 1);
    }
    steps.iter().rposition(|step| step.kind == StepKind::Call && is(&step.name, CLOSERS))
}

/// Under function tracing, the calls of holdup's own BPF hooks are traced too.
fn drop_own_hooks(steps: &mut Vec<Step>) {
    let in_hook = |step: &Step| {
        let caller = step.caller.as_ref().and_then(|name| name.as_str().strip_prefix("bpf_prog_"));
        caller
            .and_then(|name| name.split_once('_'))
            .is_some_and(|(_, name)| HOOKS.iter().any(|hook| name.starts_with(hook)))
    };
    if !steps.iter().any(in_hook) {
        return;
    }
    // The hook that reports the section takes a stack, and only the closing entry follows it.
    let reports = |step: &Step| in_hook(step) && step.name.as_str() == "bpf_ringbuf_reserve";
    if let Some(at) = steps.iter().rposition(reports)
        && steps[at].caller.as_ref().is_some_and(|hook| !hook.as_str().contains("_sched_"))
        && let Some(closing) = steps.pop()
    {
        let time = steps.get(at).unwrap_or(&closing).time;
        steps.truncate(at);
        steps.push(Step { time, ..closing });
    }
    let in_bpf =
        |step: &Step| step.caller.as_ref().is_some_and(|name| is(name, &["bpf_", "__bpf_"]));
    let runs = steps.chunk_by(|a, b| in_bpf(a) == in_bpf(b));
    *steps = runs.filter(|run| !run.iter().any(in_hook)).flatten().cloned().collect();
}

fn first_stack(stacks: &Stacks, steps: &[Step]) -> StackId {
    let stack = steps.iter().find_map(|step| match step.kind {
        StepKind::Stack(stack) => Some(without_tracer(stacks, stack)),
        _ => None,
    });
    stack.unwrap_or_default()
}
