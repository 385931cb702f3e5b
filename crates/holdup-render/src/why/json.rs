//! The `why` report as JSON.

use holdup_analysis::why::{
    Cause, CauseKind, Hang, IrqsOff, Link, Stall, ThreadTimes, Unknown, Why,
};
use holdup_model::{Name, Stacks, TaskState};
use serde_json::{Value, json};

use super::{place, text};
use crate::json::stack;

pub(super) fn document(why: &Why, stacks: &Stacks) -> Value {
    json!({
        "subject": why.subjects()[0].tid.0,
        "subjects": why.subjects().iter().map(|thread| thread.tid.0).collect::<Value>(),
        "summary": text::headline(why),
        "within": why.query.within,
        "total_ns": why.total().0,
        "start_ns": why.span.start.0,
        "end_ns": why.span.end.0,
        "threads": why.threads.iter().map(thread).collect::<Value>(),
        "causes": causes(&why.causes, stacks),
        "stall_count": why.stall_count,
        "stalls": why.stalls.iter().map(|one| stall(one, stacks)).collect::<Value>(),
        "still_blocked": why.hangs.iter().map(|one| hang(one, stacks)).collect::<Value>(),
    })
}

/// Leaves out the keys that have no value.
fn known(mut object: Value) -> Value {
    if let Value::Object(keys) = &mut object {
        keys.retain(|_, value| !value.is_null());
    }
    object
}

fn thread(thread: &ThreadTimes) -> Value {
    known(json!({
        "comm": thread.comm.as_str(),
        "tid": thread.tid.0,
        "pid": thread.pid.map(|pid| pid.0),
        "wall_ns": thread.wall().0,
        "running_ns": thread.running.0,
        "runnable_ns": thread.runnable.0,
        "blocked_ns": thread.blocked.0,
        "command": thread.command.as_ref().map(Name::as_str),
    }))
}

fn causes(causes: &[Cause], stacks: &Stacks) -> Value {
    causes.iter().map(|one| cause(one, stacks)).collect()
}

fn cause(cause: &Cause, stacks: &Stacks) -> Value {
    let reason = match cause.kind {
        CauseKind::Unknown(Unknown::StillBlocked) => Some("still_blocked"),
        CauseKind::Unknown(Unknown::NoWakeup) => Some("no_wakeup"),
        CauseKind::Unknown(Unknown::Lost) => Some("lost"),
        _ => None,
    };
    let link = |(index, link): (usize, &Link)| {
        known(json!({
            "comm": link.comm.as_str(),
            "tid": link.tid.map(|tid| tid.0),
            "command": link.command.as_ref().map(Name::as_str),
            "summary": place::doing(cause, index, stacks, 120),
            "stack": stack(stacks, link.stack),
        }))
    };
    let hot =
        cause.hottest.iter().map(|(name, time)| json!({ "function": name.as_str(), "ns": time.0 }));
    known(json!({
        "ns": cause.time.0,
        "kind": cause.kind.name(),
        "reason": reason,
        "summary": text::title(cause, stacks),
        "comm": cause.end().comm.as_str(),
        "via": cause.chain.iter().map(|link| link.comm.as_str()).collect::<Value>(),
        "by": cause.by.as_ref().map(|by| by.comm.as_str()),
        "by_tid": cause.by.as_ref().and_then(|by| by.tid).map(|tid| tid.0),
        "stack": stack(stacks, cause.end().stack),
        "hottest": (!cause.hottest.is_empty()).then(|| hot.collect::<Value>()),
        "chain": cause.chain.iter().enumerate().map(link).collect::<Value>(),
    }))
}

fn stall(stall: &Stall, stacks: &Stacks) -> Value {
    let section = |off: &IrqsOff| {
        json!({
            "ns": off.span.length().0,
            "start_ns": off.span.start.0,
            "cpu": off.cpu.0,
            "comm": off.comm.as_str(),
            "summary": text::irqs_off(off, stacks),
            "stack": stack(stacks, off.stack),
        })
    };
    json!({
        "ns": stall.span.length().0,
        "start_ns": stall.span.start.0,
        "comm": stall.comm.as_str(),
        "tid": stall.tid.0,
        "causes": causes(&stall.causes, stacks),
        "irqs_off": stall.irqs_off.iter().map(section).collect::<Value>(),
    })
}

fn hang(hang: &Hang, stacks: &Stacks) -> Value {
    json!({
        "comm": hang.comm.as_str(),
        "tid": hang.tid.0,
        "ns": hang.length.0,
        "throughout": hang.throughout,
        "uninterruptible": hang.state == TaskState::Uninterruptible,
        "stack": stack(stacks, hang.stack),
    })
}
