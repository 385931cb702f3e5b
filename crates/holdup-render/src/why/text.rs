//! The `why` report for a person: the answer first, and all of it on one screen.

use std::io::{self, Write};

use holdup_analysis::why::{
    Cause, CauseKind, Hang, IrqsOff, Stall, ThreadTimes, Unknown, WaitedOn, Why,
};
use holdup_model::{Nanos, Space, StackId, Stacks, TaskState};
use indexmap::{IndexMap, IndexSet};

use super::object;
use super::place::{self, CALLED_BY, shorten};
use crate::grid;
use crate::style::{FAINT, STRONG, WARNING};

const WIDTH: usize = 100;
/// Where the text starts, after a share and a time.
const INDENT: usize = 16;
const CAUSES: usize = 5;
/// In percent: the least that is listed, and the least that is shown with its chain.
const LISTED: u64 = 2;
const DETAILED: u64 = 5;
/// The lines that all chains together may take.
const CHAIN_LINES: usize = 14;
const LINKS: usize = 6;
const STALLS: usize = 3;
const HANGS: usize = 4;
const HANG_LINES: usize = 3;
const THREADS: usize = 5;

pub(super) fn write(why: &Why, stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{STRONG}{}{STRONG:#}\n", headline(why))?;
    causes(why, stacks, out)?;
    stalls(why, stacks, out)?;
    hangs(why, stacks, out)?;
    threads(why, out)
}

fn percent(part: Nanos, whole: Nanos) -> u64 {
    let (part, whole) = (u128::from(part.0), u128::from(whole.0).max(1));
    ((part * 100 + whole / 2) / whole) as u64
}

fn share(part: Nanos, whole: Nanos) -> String {
    match percent(part, whole) {
        0 if part > Nanos::ZERO => "<1%".to_owned(),
        percent => format!("{percent}%"),
    }
}

fn count(number: usize, noun: &str) -> String {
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
    let what = match &why.query.within {
        Some(function) => format!("spent {total} in {}", function.escape_debug()),
        None => format!("took {total}"),
    };
    format!(
        "{who}{traces} {what}: {} running, {} waiting for a CPU, {} blocked",
        part(|thread| thread.running),
        part(|thread| thread.runnable),
        part(|thread| thread.blocked),
    )
}

/// What else the listed causes call the one subject, which changes its name at each exec.
fn earlier_names(why: &Why) -> String {
    let names = listed(why).iter().map(|cause| &cause.chain[0].comm);
    let others: IndexSet<_> = names.filter(|&name| *name != why.subjects()[0].comm).collect();
    others.iter().map(|name| format!(", once {name}")).collect()
}

fn listed(why: &Why) -> &[Cause] {
    let total = why.total();
    let big = why.causes.iter().take(CAUSES).take_while(|c| percent(c.time, total) >= LISTED);
    &why.causes[..big.count().max(1).min(why.causes.len())]
}

/// Ctrl-C ends a wait too, without being what the thread waited for.
fn is_signalled(cause: &Cause, stacks: &Stacks) -> bool {
    let mut frames = cause.by.iter().flat_map(|by| stacks.frames(by.stack));
    frames.any(|frame| frame.function().as_str().starts_with("complete_signal"))
}

/// What to try next, where the answer stops short.
fn advice(why: &Why, stacks: &Stacks) -> Option<&'static str> {
    let others_ran =
        || why.threads.iter().any(|other| !other.is_subject && other.running > Nanos::ZERO);
    let advise = |cause: &Cause| match (cause.kind, percent(cause.time, why.total())) {
        (CauseKind::Outside, DETAILED..) if !is_signalled(cause, stacks) => {
            Some("To see what an untraced thread did, trace with --follow or add it to -p.")
        }
        (CauseKind::Outside | CauseKind::Unknown(Unknown::StillBlocked), 90..) if others_ran() => {
            Some(
                "Other threads ran meanwhile. Ask about them with --thread NAME or --within FUNCTION.",
            )
        }
        _ => None,
    };
    listed(why).iter().find_map(advise)
}

/// A cause in one sentence.
pub(super) fn title(cause: &Cause, stacks: &Stacks) -> String {
    let end = cause.end();
    let by = cause.by.as_ref().map(|by| by.comm.to_string()).unwrap_or_default();
    let at = place::innermost(stacks, end.stack).map(|f| format!(" in {f}")).unwrap_or_default();
    let what = match cause.kind {
        CauseKind::Running => format!("ran{at}"),
        CauseKind::Runnable => match by.as_str() {
            "[idle]" => "waited for an idle CPU to pick it up".to_owned(),
            "[unknown]" => "waited for a CPU".to_owned(),
            _ if by == end.comm.to_string() => format!("waited for a CPU that another {by} had"),
            _ => format!("waited for a CPU that {by} had"),
        },
        CauseKind::Timer => format!("slept on a timer{at}"),
        CauseKind::Disk => format!("waited for the disk{at}"),
        CauseKind::Net => format!("waited for the network{at}"),
        CauseKind::Irq => format!("waited for the interrupt {by}{at}"),
        CauseKind::Outside if is_signalled(cause, stacks) => {
            format!("waited{at} until a signal from {by}")
        }
        CauseKind::Outside => format!("waited{at} for {by}, which was not traced"),
        CauseKind::Unknown(Unknown::StillBlocked) => format!("was still blocked{at} at the end"),
        CauseKind::Unknown(Unknown::NoWakeup) => format!("waited{at}; the trace lacks the wakeup"),
        CauseKind::Unknown(Unknown::Lost) => "is unaccounted for: events are missing".to_owned(),
    };
    match &end.on {
        Some(on) => format!("{} {what}, {}", end.comm, object::phrase(on)),
        None => format!("{} {what}", end.comm),
    }
}

fn causes(why: &Why, stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let total = why.total();
    let (listed, rest) = why.causes.split_at(listed(why).len());
    let mut lines = 0;
    for (index, cause) in listed.iter().enumerate() {
        let (part, time) = (share(cause.time, total), cause.time);
        writeln!(out, "{STRONG}{part:>5} {time:>8}  {}{STRONG:#}", title(cause, stacks))?;
        let chain = chain(cause, stacks);
        let fits = percent(time, total) >= DETAILED && lines + chain.len() <= CHAIN_LINES;
        if !chain.is_empty() && (index == 0 || fits) {
            lines += chain.len();
            chain.iter().try_for_each(|line| writeln!(out, "{:INDENT$}{line}", ""))?;
        } else if cause.chain.len() > 1 {
            writeln!(out, "{:INDENT$}{FAINT}{}{FAINT:#}", "", route(cause))?;
        }
    }
    if !rest.is_empty() {
        let time: Nanos = rest.iter().map(|cause| cause.time).sum();
        let (part, others) = (share(time, total), count(rest.len(), "smaller cause"));
        writeln!(out, "{FAINT}{part:>5} {time:>8}  {others}{FAINT:#}")?;
    }
    if let Some(advice) = advice(why, stacks) {
        writeln!(out, "\n{advice}")?;
    }
    writeln!(out)
}

/// A long chain's two ends, around the number of links that are left out.
fn ends(length: usize) -> impl Iterator<Item = Result<usize, usize>> {
    let hidden = if length > LINKS { length - (LINKS - 1) } else { 0 };
    let head = if hidden > 0 { 2 } else { length };
    (0..head)
        .map(Ok)
        .chain((hidden > 0).then_some(Err(hidden)))
        .chain((head + hidden..length).map(Ok))
}

fn route(cause: &Cause) -> String {
    let name =
        |link: Result<usize, _>| link.map_or("...".into(), |at| cause.chain[at].comm.to_string());
    ends(cause.chain.len()).map(name).collect::<Vec<_>>().join(" -> ")
}

/// One line a thread. None where they would only repeat the title.
fn chain(cause: &Cause, stacks: &Stacks) -> Vec<String> {
    if cause.chain.len() == 1 && cause.end().stack == StackId::EMPTY {
        return Vec::new();
    }
    let name = |at: usize| format!("{}{}", if at == 0 { "" } else { "-> " }, cause.chain[at].comm);
    let shown = || ends(cause.chain.len());
    let width = shown().flatten().map(|at| name(at).chars().count()).max().unwrap_or(0);
    let room = WIDTH.saturating_sub(INDENT + width + 2);
    let mut lines = Vec::new();
    for link in shown() {
        let at = match link {
            Ok(at) => at,
            Err(hidden) => {
                lines.push(format!("-> {FAINT}{hidden} more threads{FAINT:#}"));
                continue;
            }
        };
        let doing = place::doing(cause, at, stacks, room);
        // The title has the last link's object.
        match cause.chain[at].on.as_ref().filter(|_| at + 1 < cause.chain.len()).map(object::phrase)
        {
            Some(on) if doing.chars().count() + ", ".len() + on.chars().count() <= room => {
                lines.push(format!("{:width$}  {doing}, {on}", name(at)));
            }
            on => {
                lines.push(format!("{:width$}  {doing}", name(at)));
                // An inode's or a child's number is not worth a line of its own.
                let is_named = cause.chain[at].on.as_ref().is_some_and(WaitedOn::has_lasting_name);
                lines.extend(on.filter(|_| is_named).map(|on| format!("{:width$}  {on}", "")));
            }
        }
    }
    if let Some(command) = place::own_command(cause, cause.chain.len() - 1) {
        lines.push(format!(
            "{:width$}  {FAINT}{}{FAINT:#}",
            "",
            shorten(&format!("$ {command}"), room)
        ));
    }
    let named = place::innermost(stacks, cause.end().stack);
    if let Some((function, time)) = cause.hottest.first()
        && percent(*time, cause.time) >= 30
        && named.as_deref() != Some(place::without_parameters(&function.to_string()))
    {
        let (part, function) = (share(*time, cause.time), shorten(&function.to_string(), 60));
        lines.push(format!("{:width$}  {FAINT}{part} of that is in {function}{FAINT:#}", ""));
    }
    lines
}

pub(super) fn irqs_off(off: &IrqsOff, stacks: &Stacks) -> String {
    let (cpu, length) = (off.cpu, off.span.length());
    let frames = place::kernel(stacks, off.stack, 44);
    format!("CPU {cpu} had interrupts off for {length} in {}: {frames}", off.comm)
}

fn stalls(why: &Why, stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    // One stall that is all of the time has been explained already.
    let is_all = |stall: &Stall| percent(stall.span.length(), why.total()) >= 95;
    if why.stalls.first().is_none_or(|worst| is_all(worst) && worst.irqs_off.is_empty()) {
        return Ok(());
    }
    let (all, min) = (why.stall_count, why.query.min);
    writeln!(out, "{STRONG}Worst stalls{STRONG:#} {FAINT}({all} of {min} or more){FAINT:#}")?;
    for stall in why.stalls.iter().take(STALLS) {
        let (length, cause) = (stall.span.length(), &stall.causes[0]);
        let at = stall.span.start.0 as f64 / 1e9;
        let (part, title) = (share(cause.time, length), title(cause, stacks));
        writeln!(out, "{length:>14}  at {at:.3} s, {part}: {title}")?;
        let command = (1..cause.chain.len()).find_map(|index| place::own_command(cause, index));
        let mut detail = if cause.chain.len() > 1 { route(cause) } else { String::new() };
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

fn hangs(why: &Why, stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let is_subject = |hang: &Hang| why.subjects().iter().any(|subject| subject.tid == hang.tid);
    let is_long = |hang: &&Hang| {
        hang.state != TaskState::Idle && percent(hang.length, why.span.length()) >= 10
    };
    let mut long: Vec<_> = why.hangs.iter().filter(is_long).collect();
    // Among the others, those without user frames are idle kernel threads, or have nothing to show.
    let has_user_frames =
        |hang: &Hang| stacks.frames(hang.stack).any(|f| f.location.space == Space::User);
    long.retain(|hang| {
        is_subject(hang) || hang.state == TaskState::Uninterruptible || has_user_frames(hang)
    });
    long.sort_by_key(|hang| (!is_subject(hang), hang.state != TaskState::Uninterruptible));
    let mut groups = IndexMap::<_, Vec<_>>::new();
    long.into_iter().for_each(|hang| {
        groups.entry((hang.stack, hang.on.as_ref().map(|on| &on.name))).or_default().push(hang)
    });
    if groups.is_empty() {
        return Ok(());
    }
    writeln!(out, "{STRONG}Still blocked at the end{STRONG:#}")?;
    for (&(stack, _), group) in groups.iter().take(HANGS) {
        let first = group[0];
        let length = format!("{}{}", if first.throughout { "over " } else { "" }, first.length);
        let state = match first.state {
            TaskState::Uninterruptible => ", uninterruptible",
            TaskState::Stopped => ", stopped",
            _ => "",
        };
        let others = match group.len() - 1 {
            0 => String::new(),
            others => format!(" and {}", count(others, "more thread")),
        };
        let on =
            first.on.as_ref().map(|on| format!(", {}", object::phrase(on))).unwrap_or_default();
        writeln!(out, "{length:>14}  {} (tid {}){others}{state}{on}", first.comm, first.tid)?;
        if let Some(command) = first
            .command
            .as_ref()
            .filter(|&command| why.subjects()[0].command.as_ref() != Some(command))
        {
            writeln!(
                out,
                "{:INDENT$}{FAINT}{}{FAINT:#}",
                "",
                shorten(&format!("$ {command}"), WIDTH - INDENT)
            )?;
        }
        for line in wrapped(place::in_full(stacks, stack)).iter().take(HANG_LINES) {
            writeln!(out, "{:INDENT$}{line}", "")?;
        }
    }
    let hidden: usize = groups.values().skip(HANGS).map(Vec::len).sum();
    if hidden > 0 {
        writeln!(out, "{:INDENT$}{FAINT}{} in --json{FAINT:#}", "", count(hidden, "more thread"))?;
    }
    writeln!(out)
}

fn wrapped(frames: Vec<String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for frame in frames {
        match lines.last_mut() {
            Some(line) if INDENT + line.len() + CALLED_BY.len() + frame.len() <= WIDTH => {
                *line += &format!("{CALLED_BY}{frame}");
            }
            Some(_) => lines.push(format!(" {CALLED_BY}{frame}")),
            None => lines.push(format!("in {frame}")),
        }
    }
    lines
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
