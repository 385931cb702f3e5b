//! The `why` report as JSON. A key that has no value is left out, except for `within`.

use holdup_analysis::why::{self as found, CauseKind, Detail, Unknown, Why};
use holdup_model::{CommandLine, Stacks};
use serde::Serialize;

use super::hangs::json::{Hangs, hangs};
use super::{object, place, text, title};
use crate::json::{Frame, frames, is_false};

#[derive(Serialize)]
pub(super) struct Document<'a> {
    subject: u32,
    subjects: Vec<u32>,
    summary: String,
    within: Option<&'a str>,
    total_ns: u64,
    start_ns: u64,
    end_ns: u64,
    threads: Vec<Thread<'a>>,
    causes: Vec<Cause<'a>>,
    stall_count: u64,
    stall_min_ns: u64,
    stalls: Vec<Stall<'a>>,
    #[serde(flatten)]
    hangs: Hangs<'a>,
}

#[derive(Serialize)]
pub(super) struct Command<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command_cut: Option<bool>,
}

#[derive(Serialize)]
pub(super) struct On<'a> {
    kind: &'static str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<usize>,
}

#[derive(Serialize)]
struct Thread<'a> {
    comm: &'a str,
    tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    wall_ns: u64,
    running_ns: u64,
    runnable_ns: u64,
    blocked_ns: u64,
    #[serde(flatten)]
    command: Command<'a>,
}

#[derive(Serialize)]
pub(crate) struct Cause<'a> {
    ns: u64,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'static str>,
    #[serde(skip_serializing_if = "is_false")]
    idle: bool,
    #[serde(skip_serializing_if = "is_false")]
    inferred: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeouts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<usize>,
    summary: String,
    comm: &'a str,
    via: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by_tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by_pid: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    by_stack: Vec<Frame<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<On<'a>>,
    stack: Vec<Frame<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hottest: Vec<Hot<'a>>,
    chain: Vec<Link<'a>>,
}

#[derive(Serialize)]
struct Hot<'a> {
    function: &'a str,
    ns: u64,
}

#[derive(Serialize)]
struct Link<'a> {
    comm: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(flatten)]
    command: Command<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<On<'a>>,
    summary: String,
    stack: Vec<Frame<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Stall<'a> {
    ns: u64,
    start_ns: u64,
    comm: &'a str,
    tid: u32,
    causes: Vec<Cause<'a>>,
    irqs_off: Vec<IrqsOff<'a>>,
}

#[derive(Serialize)]
struct IrqsOff<'a> {
    ns: u64,
    start_ns: u64,
    cpu: u32,
    comm: &'a str,
    summary: String,
    stack: Vec<Frame<'a>>,
}

pub(super) fn document<'a>(why: &'a Why, stacks: &'a Stacks) -> Document<'a> {
    Document {
        subject: why.subjects()[0].tid.0,
        subjects: why.subjects().iter().map(|thread| thread.tid.0).collect(),
        summary: text::headline(why),
        within: why.query.focus.function(),
        total_ns: why.total().0,
        start_ns: why.span.start.0,
        end_ns: why.span.end.0,
        threads: why.threads.iter().map(thread).collect(),
        causes: why.causes.iter().map(|one| cause(one, stacks)).collect(),
        stall_count: why.stall_count,
        stall_min_ns: why.query.min.0,
        stalls: why.stalls.iter().map(|one| stall(one, stacks)).collect(),
        hangs: hangs(why, stacks),
    }
}

pub(super) fn command(line: Option<&CommandLine>) -> Command<'_> {
    Command {
        command: line.map(|line| line.text.as_str()),
        command_cut: line.and_then(|line| line.cut.then_some(true)),
    }
}

pub(super) fn on(on: &found::WaitedOn) -> On<'_> {
    On {
        kind: on.kind.name(),
        name: on.name.as_str(),
        ns: on.part.map(|time| time.0),
        others: Some(on.others).filter(|&others| others > 0),
    }
}

fn thread(thread: &found::ThreadTimes) -> Thread<'_> {
    Thread {
        comm: thread.comm.as_str(),
        tid: thread.tid.0,
        pid: thread.pid.map(|pid| pid.0),
        wall_ns: thread.wall().0,
        running_ns: thread.running.0,
        runnable_ns: thread.runnable.0,
        blocked_ns: thread.blocked.0,
        command: command(thread.command.as_ref()),
    }
}

/// Why a cause is unknown.
pub(crate) fn reason(kind: CauseKind) -> Option<&'static str> {
    match kind {
        CauseKind::Unknown(Unknown::StillBlocked) => Some("still_blocked"),
        CauseKind::Unknown(Unknown::NoWakeup) => Some("no_wakeup"),
        CauseKind::Unknown(Unknown::Lost) => Some("lost"),
        CauseKind::Unknown(Unknown::Ambiguous) => Some("ambiguous"),
        _ => None,
    }
}

pub(crate) fn cause<'a>(cause: &'a found::Cause, stacks: &'a Stacks) -> Cause<'a> {
    let link = |(index, link): (usize, &'a found::Link)| Link {
        comm: link.comm.as_str(),
        tid: link.tid.map(|tid| tid.0),
        command: command(link.command.as_ref()),
        on: link.on.as_ref().map(on),
        summary: [place::doing(cause, index, stacks, 120)]
            .into_iter()
            .chain(link.on.as_ref().map(object::phrase))
            .collect::<Vec<_>>()
            .join(", "),
        stack: frames(stacks, link.stack),
    };
    Cause {
        ns: cause.time.0,
        kind: cause.kind.name(),
        reason: reason(cause.kind),
        summary: title::of(cause, stacks),
        detail: cause.detail_name(),
        idle: cause.idle,
        inferred: cause.inferred,
        timeouts: (cause.detail == Some(Detail::Timeout)).then_some(cause.timeouts),
        runs: cause.runs,
        by_pid: cause.by_pid.map(|pid| pid.0),
        by_stack: cause
            .by
            .iter()
            .filter(|_| cause.detail == Some(Detail::Late))
            .flat_map(|by| frames(stacks, by.stack))
            .collect(),
        comm: cause.end().comm.as_str(),
        via: cause.chain.iter().map(|link| link.comm.as_str()).collect(),
        by: cause.by.as_ref().map(|by| by.comm.as_str()),
        by_tid: cause.by.as_ref().and_then(|by| by.tid).map(|tid| tid.0),
        on: cause.end().on.as_ref().map(on),
        stack: frames(stacks, cause.end().stack),
        hottest: cause
            .hottest
            .iter()
            .map(|(name, time)| Hot { function: name.as_str(), ns: time.0 })
            .collect(),
        chain: cause.chain.iter().enumerate().map(link).collect(),
    }
}

pub(crate) fn stall<'a>(stall: &'a found::Stall, stacks: &'a Stacks) -> Stall<'a> {
    let section = |off: &'a found::IrqsOff| IrqsOff {
        ns: off.span.length().0,
        start_ns: off.span.start.0,
        cpu: off.cpu.0,
        comm: off.comm.as_str(),
        summary: text::irqs_off(off, stacks),
        stack: frames(stacks, off.stack),
    };
    Stall {
        ns: stall.span.length().0,
        start_ns: stall.span.start.0,
        comm: stall.comm.as_str(),
        tid: stall.tid.0,
        causes: stall.causes.iter().map(|one| cause(one, stacks)).collect(),
        irqs_off: stall.irqs_off.iter().map(section).collect(),
    }
}
