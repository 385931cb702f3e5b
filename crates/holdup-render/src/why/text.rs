//! The `why` report for a person: the answer first, and all of it on one screen.

use std::io::{self, Write};

use holdup_analysis::why::{Cause, CauseKind, Focus, IrqsOff, Stall, ThreadTimes, Unknown, Why};
use holdup_model::{Nanos, Stacks};
use indexmap::IndexSet;

use super::place::{self, shorten};
use super::title::is_signalled;
use super::{chain, hangs, title};
use crate::grid;
use crate::style::{FAINT, STRONG, WARNING};

pub(super) const WIDTH: usize = 100;
/// Where the text starts, after a share and a time.
pub(super) const INDENT: usize = 16;
const CAUSES: usize = 5;
/// In percent: the least that is listed, and the least that is shown with its chain.
const LISTED: u64 = 2;
const DETAILED: u64 = 5;
/// The lines that all chains together may take.
const CHAIN_LINES: usize = 14;
const STALLS: usize = 3;
const THREADS: usize = 5;

pub(super) fn write(
    why: &Why,
    stacks: &Stacks,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{STRONG}{}{STRONG:#}\n", headline(why))?;
    hangs::text::deadlocks(why, stacks, top, out)?;
    causes(why, stacks, top, out)?;
    stalls(why, stacks, top, out)?;
    hangs::text::still_blocked(why, stacks, top, out)?;
    threads(why, out)
}

pub(crate) fn percent(part: Nanos, whole: Nanos) -> u64 {
    let (part, whole) = (u128::from(part.0), u128::from(whole.0).max(1));
    ((part * 100 + whole / 2) / whole) as u64
}

pub(crate) fn share(part: Nanos, whole: Nanos) -> String {
    match percent(part, whole) {
        0 if part > Nanos::ZERO => "<1%".to_owned(),
        percent => format!("{percent}%"),
    }
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn headline(why: &Why) -> String {
    let (subjects, total) = (why.subjects(), why.total());
    let part = |of: fn(&ThreadTimes) -> Nanos| share(subjects.iter().map(of).sum(), total);
    let first = &subjects[0];
    let who = match subjects.len() {
        1 => format!("{} (tid {}{})", first.comm, first.tid, earlier_names(why)),
        n if subjects.iter().all(|other| other.comm == first.comm) => {
            format!("{n} {} threads", first.comm)
        }
        n => format!("{n} threads"),
    };
    let traces = if why.traces > 1 { format!(" in {} traces", why.traces) } else { String::new() };
    let what = match &why.query.focus {
        Focus::Within(function) => format!("spent {total} in {}", function.escape_debug()),
        Focus::Busy => format!("worked for {total}"),
        Focus::Late => format!("woke {total} late in all, and {} at worst", why.longest),
        Focus::All | Focus::Requests(_) => format!("took {total}"),
    };
    if why.query.focus == Focus::Late {
        return format!(
            "{who}{traces} {what}: {} for timers, {} for a CPU",
            part(|thread| thread.blocked),
            part(|thread| thread.runnable)
        );
    }
    format!(
        "{who}{traces} {what}: {} running, {} waiting for a CPU, {} blocked",
        part(|thread| thread.running),
        part(|thread| thread.runnable),
        part(|thread| thread.blocked),
    )
}

/// What else the listed causes call the one subject, which changes its name at each exec.
fn earlier_names(why: &Why) -> String {
    let names = listed(why, None).into_iter().map(|cause| &cause.chain[0].comm);
    let others: IndexSet<_> = names.filter(|&name| *name != why.subjects()[0].comm).collect();
    others.iter().map(|name| format!(", once {name}")).collect()
}

/// The causes that are not waits for new work, as far as they are worth a line.
fn listed(why: &Why, top: Option<usize>) -> Vec<&Cause> {
    let (total, working) =
        (why.total() - why.idle(), why.causes.iter().filter(|cause| !cause.idle));
    let is_big = |&(index, cause): &(usize, &Cause)| {
        index == 0 || top.is_some() || percent(cause.time, total) >= LISTED
    };
    working
        .enumerate()
        .take(top.unwrap_or(CAUSES))
        .take_while(is_big)
        .map(|(_, cause)| cause)
        .collect()
}

/// For a cause that ends at a thread which was not traced.
pub(crate) fn how_to_follow(cause: &Cause, stacks: &Stacks) -> Option<String> {
    let by = &cause.by.as_ref()?.comm;
    let pid = cause.by_pid.map_or("it".into(), |pid| pid.to_string());
    (cause.kind == CauseKind::Outside && cause.detail.is_none() && !is_signalled(cause, stacks))
        .then(|| format!("To see what {by} did, add {pid} to -p or trace with --follow."))
}

/// What to try next, where the answer stops short.
fn advice(why: &Why, stacks: &Stacks) -> Option<String> {
    let others_ran =
        || why.threads.iter().any(|other| !other.is_subject && other.running > Nanos::ZERO);
    let advise = |cause: &Cause| {
        match (cause.kind, percent(cause.time, why.total() - why.idle())) {
        (CauseKind::Outside, DETAILED..) if let Some(advice) = how_to_follow(cause, stacks) => Some(advice),
        (CauseKind::Outside | CauseKind::Unknown(Unknown::StillBlocked), 90..) if others_ran() => {
            Some("Other threads ran meanwhile. Ask about them with --busy, --thread NAME or --within FUNCTION.".into())
        }
        _ => None,
    }
    };
    listed(why, None).into_iter().find_map(advise)
}

fn causes(why: &Why, stacks: &Stacks, top: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
    let (total, listed) = (why.total() - why.idle(), listed(why, top));
    let mut lines = 0;
    for (index, cause) in listed.iter().enumerate() {
        let (part, time) = (share(cause.time, total), cause.time);
        writeln!(out, "{STRONG}{part:>5} {time:>8}  {}{STRONG:#}", title::of(cause, stacks))?;
        let chain = chain::lines(cause, stacks);
        let fits =
            top.is_some() || percent(time, total) >= DETAILED && lines + chain.len() <= CHAIN_LINES;
        if !chain.is_empty() && (index == 0 || fits) {
            lines += chain.len();
            chain.iter().try_for_each(|line| writeln!(out, "{:1$}{line}", "", chain::INDENT))?;
        } else if cause.chain.len() > 1 {
            writeln!(out, "{:INDENT$}{FAINT}{}{FAINT:#}", "", chain::route(cause))?;
        }
    }
    if let rest @ 1.. = why.causes.iter().filter(|cause| !cause.idle).count() - listed.len() {
        let time = total - listed.iter().map(|cause| cause.time).sum();
        let (part, others) = (share(time, total), count(rest, "smaller cause"));
        writeln!(out, "{FAINT}{part:>5} {time:>8}  {others}{FAINT:#}")?;
    }
    if let Some(largest) = why.causes.iter().find(|cause| cause.idle) {
        let at = place::innermost(stacks, largest.chain[0].stack)
            .map(|function| format!(" in {function}"))
            .unwrap_or_default();
        writeln!(
            out,
            "{FAINT} idle {:>8}  waiting for new work{at}, which is left out of the shares{FAINT:#}",
            why.idle()
        )?;
    }
    if let Some(advice) = advice(why, stacks) {
        writeln!(out, "\n{advice}")?;
    }
    writeln!(out)
}

pub(super) fn irqs_off(off: &IrqsOff, stacks: &Stacks) -> String {
    let (cpu, length) = (off.cpu, off.span.length());
    let frames = place::kernel(stacks, off.stack, 44);
    format!("CPU {cpu} had interrupts off for {length} in {}: {frames}", off.comm)
}

fn stalls(why: &Why, stacks: &Stacks, top: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
    // One stall that is all of the time has been explained already.
    let is_all = |stall: &Stall| percent(stall.span.length(), why.total() - why.idle()) >= 95;
    if why.stalls.first().is_none_or(|worst| is_all(worst) && worst.irqs_off.is_empty()) {
        return Ok(());
    }
    let (all, min) = (why.stall_count, why.query.min);
    writeln!(out, "{STRONG}Worst stalls{STRONG:#} {FAINT}({all} of {min} or more){FAINT:#}")?;
    for stall in why.stalls.iter().take(top.unwrap_or(STALLS)) {
        let (length, cause) = (stall.span.length(), &stall.causes[0]);
        let at = stall.span.start.0 as f64 / 1e9;
        let (part, title) = (share(cause.time, length), title::of(cause, stacks));
        writeln!(out, "{length:>14}  at {at:.3} s, {part}: {title}")?;
        let command = (1..cause.chain.len()).find_map(|index| place::own_command(cause, index));
        let mut detail = if cause.chain.len() > 1 { chain::route(cause) } else { String::new() };
        if let Some(command) = command {
            let room = WIDTH.saturating_sub(INDENT + detail.chars().count() + 2).max(30);
            detail = format!("{detail}: {}", shorten(&command.to_string(), room));
        }
        if !detail.is_empty() {
            writeln!(out, "{:INDENT$}{FAINT}{detail}{FAINT:#}", "")?;
        }
        for off in stall.irqs_off.iter().take(2) {
            writeln!(out, "{:INDENT$}{WARNING}{}{WARNING:#}", "", irqs_off(off, stacks))?;
        }
    }
    writeln!(out)
}

fn threads(why: &Why, out: &mut dyn Write) -> io::Result<()> {
    if why.threads.len() < 2 || why.threads.iter().all(|thread| thread.blocked == thread.wall()) {
        return Ok(());
    }
    // Those that the causes name come before those that merely lived long.
    let rank = |thread: &&ThreadTimes| {
        let names = |cause: &Cause| cause.chain.iter().any(|link| link.comm == thread.comm);
        (!thread.is_subject, !why.causes.iter().take(CAUSES).any(names))
    };
    let mut threads: Vec<_> = why.threads.iter().collect();
    threads.sort_by_cached_key(rank);
    let mut rows = vec![
        ["Thread", "TID", "Wall", "Running", "Runnable", "Blocked"].map(String::from).to_vec(),
    ];
    for thread in threads.iter().take(THREADS) {
        let times = [thread.wall(), thread.running, thread.runnable, thread.blocked];
        let times =
            times.map(|time| if time == Nanos::ZERO { "-".into() } else { time.to_string() });
        rows.push(
            [thread.comm.to_string(), thread.tid.to_string()].into_iter().chain(times).collect(),
        );
    }
    grid::write(&rows, out)?;
    if threads.len() > THREADS {
        writeln!(out, "  {FAINT}and {}{FAINT:#}", count(threads.len() - THREADS, "more thread"))?;
    }
    writeln!(out)
}
