//! The text's two sections about a hang: deadlocks, and the other threads that are still blocked.

use std::io::{self, Write};

use holdup_analysis::why::{Deadlock, Hang, Party, Suspicion, Why};
use holdup_model::{CommandLine, ObjectKind, StackId, Stacks, TaskState, Tid};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::words;
use crate::style::{FAINT, STRONG, WARNING};
use crate::why::object;
use crate::why::place::{self, CALLED_BY, shorten};
use crate::why::text::{INDENT, WIDTH, count, percent};

const DEADLOCKS: usize = 3;
const MEMBERS: usize = 6;
const GROUPS: usize = 4;
const HOLDERS: usize = 5;
const STACK_LINES: usize = 3;
const IDLE_PLACES: usize = 3;
/// Where a holder's frames start, beneath its arrow.
const HOLDER_INDENT: usize = INDENT + 3;

pub fn deadlocks(
    why: &Why,
    stacks: &Stacks,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let shown = top.unwrap_or(DEADLOCKS);
    for Deadlock(members) in why.deadlocks.iter().take(shown) {
        writeln!(out, "{WARNING}Deadlock of {}{WARNING:#}", count(members.len(), "thread"))?;
        let (pairs, limit) =
            (members.iter().zip(members.iter().cycle().skip(1)), top.unwrap_or(0).max(MEMBERS));
        let mut before = why.subjects()[0].command.as_ref();
        for (waiter, next) in pairs.take(limit) {
            writeln!(
                out,
                "  {STRONG}{}{STRONG:#} {}",
                words::name(waiter),
                words::in_cycle(waiter, next)
            )?;
            details(waiter, before, stacks, 6, out)?;
            before = waiter.command.as_ref();
        }
        if members.len() > limit {
            writeln!(
                out,
                "  {FAINT}and {} in --json{FAINT:#}",
                count(members.len() - limit, "more thread")
            )?;
        }
        writeln!(out)?;
    }
    if why.deadlocks.len() > shown {
        writeln!(
            out,
            "{WARNING}{} in --json{WARNING:#}\n",
            count(why.deadlocks.len() - shown, "more deadlock")
        )?;
    }
    Ok(())
}

/// A thread's frames, and its command line unless the thread before it had the same.
fn details(
    party: &Party,
    before: Option<&CommandLine>,
    stacks: &Stacks,
    indent: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let frames = place::brief(stacks, party.stack, WIDTH - indent - "in ".len());
    if !frames.is_empty() {
        writeln!(out, "{:indent$}in {frames}", "")?;
    }
    command(party.command.as_ref(), before, indent, out)
}

fn command(
    line: Option<&CommandLine>,
    before: Option<&CommandLine>,
    indent: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(line) = line.filter(|_| line != before) else { return Ok(()) };
    writeln!(out, "{:indent$}{FAINT}{}{FAINT:#}", "", shorten(&format!("$ {line}"), WIDTH - indent))
}

/// The blocked threads, by what the text does with them.
#[derive(Default)]
struct Sorted<'a> {
    groups: Vec<Vec<&'a Hang>>,
    idle: Vec<&'a Hang>,
    unrelated: usize,
}

impl<'a> Sorted<'a> {
    fn new(why: &'a Why, shows_unrelated: bool) -> Self {
        let is_worth_a_line = |hang: &&Hang| {
            // A client that polls in slices has been waiting for longer than the last one.
            let is_client =
                hang.is_subject && hang.chain.first().is_some_and(|own| own.connection.is_some());
            let is_long = percent(hang.length, why.span.length()) >= 10
                || hang.suspicion <= Suspicion::Abandoned;
            hang.state != TaskState::Idle
                && hang.suspicion != Suspicion::Deadlocked
                && (is_long || is_client)
        };
        let (mut sorted, mut groups) = (Self::default(), IndexMap::<_, Vec<_>>::new());
        for hang in why.hangs.iter().filter(is_worth_a_line) {
            if hang.suspicion == Suspicion::Idle && !hang.is_subject {
                sorted.idle.push(hang);
            } else if hang.is_related
                || shows_unrelated
                || hang.suspicion <= Suspicion::Uninterruptible
            {
                groups.entry(likeness(hang)).or_default().push(hang);
            } else {
                sorted.unrelated += 1;
            }
        }
        sorted.groups = groups.into_values().collect();
        // The subject was asked about, so however harmless its wait, it comes first.
        sorted.groups.iter_mut().for_each(|group| group.sort_by_key(|hang| !hang.is_subject));
        sorted.groups.sort_by_key(|group| !group[0].is_subject);
        sorted
    }
}

/// The waiters for one lock are a group wherever they are. Others must be at one place, held up by one thread.
fn likeness(hang: &Hang) -> impl Eq + std::hash::Hash {
    let holder = hang.holders.first().map(|holder| holder.tid);
    match &hang.on {
        Some(on) if on.kind == ObjectKind::Lock => {
            (StackId::EMPTY, Some(&on.name), holder, hang.pid.filter(|_| holder.is_none()))
        }
        on => (
            hang.stack,
            on.as_ref().filter(|on| on.has_lasting_name()).map(|on| &on.name),
            holder,
            None,
        ),
    }
}

pub fn still_blocked(
    why: &Why,
    stacks: &Stacks,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Sorted { groups, idle, unrelated } = Sorted::new(why, top.is_some());
    if groups.is_empty() && why.deadlocks.is_empty() || groups.len() + idle.len() + unrelated == 0 {
        return Ok(());
    }
    writeln!(out, "{STRONG}Still blocked at the end{STRONG:#}")?;
    let (mut told, mut listed, mut hidden) = (FxHashSet::default(), 0, 0);
    for group in &groups {
        // A thread that has appeared as a holder has been told about.
        if group.iter().all(|hang| told.contains(&hang.tid)) {
            continue;
        }
        listed += 1;
        if listed > top.unwrap_or(GROUPS) {
            hidden += group.len();
            continue;
        }
        waiters(group, why, stacks, out)?;
        holders(group[0], &mut told, stacks, out)?;
        told.extend(group.iter().map(|hang| hang.tid));
    }
    let faint =
        |text: String, out: &mut dyn Write| writeln!(out, "{:INDENT$}{FAINT}{text}{FAINT:#}", "");
    if hidden > 0 {
        faint(format!("{} in --json", count(hidden, "more thread")), out)?;
    }
    if unrelated > 0 {
        faint(
            format!(
                "{} of other processes, unrelated to the subject; --top 0 shows them",
                count(unrelated, "thread")
            ),
            out,
        )?;
    }
    if !idle.is_empty() {
        faint(idle_line(&idle, stacks), out)?;
    }
    writeln!(out)
}

fn waiters(group: &[&Hang], why: &Why, stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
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
    let on = match &first.on {
        Some(on) if group.iter().all(|hang| hang.on == first.on) => {
            format!(", {}", object::phrase(on))
        }
        Some(on) => format!(", {} and others", object::phrase(on)),
        None => String::new(),
    };
    writeln!(out, "{length:>14}  {} (tid {}){others}{state}{on}", first.comm, first.tid)?;
    for line in wrapped(place::in_full(stacks, first.stack)).iter().take(STACK_LINES) {
        writeln!(out, "{:INDENT$}{line}", "")?;
    }
    command(first.command.as_ref(), why.subjects()[0].command.as_ref(), INDENT, out)
}

fn holders(
    hang: &Hang,
    told: &mut FxHashSet<Tid>,
    stacks: &Stacks,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(own) = hang.chain.first() else { return Ok(()) };
    remarks(own, INDENT, out)?;
    for (waiter, holder) in hang.chain.iter().zip(&hang.chain[1..]).take(HOLDERS) {
        if holder.is_deadlocked {
            return writeln!(out, "{:INDENT$}-> {} is in the deadlock", "", words::name(holder));
        }
        writeln!(out, "{:INDENT$}-> {}", "", words::holder(waiter, holder))?;
        if !told.insert(holder.tid) {
            return Ok(());
        }
        details(holder, waiter.command.as_ref(), stacks, HOLDER_INDENT, out)?;
        remarks(holder, HOLDER_INDENT, out)?;
    }
    if hang.chain.len() > HOLDERS + 1 {
        return writeln!(out, "{:INDENT$}-> {FAINT}the chain goes on in --json{FAINT:#}", "");
    }
    words::open_cycle(hang)
        .iter()
        .try_for_each(|sentence| writeln!(out, "{:INDENT$}{sentence}", ""))
}

fn remarks(party: &Party, indent: usize, out: &mut dyn Write) -> io::Result<()> {
    let sentences = words::finding(party).map(|finding| finding.1).into_iter();
    sentences
        .chain(party.connection.map(words::connection))
        .try_for_each(|it| writeln!(out, "{:indent$}{it}", ""))
}

fn idle_line(idle: &[&Hang], stacks: &Stacks) -> String {
    let (mut by_stack, mut places) = (IndexMap::<_, usize>::new(), IndexMap::<_, usize>::new());
    idle.iter().for_each(|hang| *by_stack.entry(hang.stack).or_default() += 1);
    for (stack, threads) in by_stack {
        place::innermost(stacks, stack)
            .into_iter()
            .for_each(|at| *places.entry(at).or_default() += threads);
    }
    places.sort_by(|_, one, _, other| other.cmp(one));
    let named: Vec<_> =
        places.iter().take(IDLE_PLACES).map(|(at, threads)| format!("{threads} in {at}")).collect();
    let rest = if places.len() > IDLE_PLACES { ", ..." } else { "" };
    let line =
        format!("{} idle or asleep: {}{rest}", count(idle.len(), "thread"), named.join(", "));
    shorten(line.trim_end_matches([':', ' ']), WIDTH - INDENT)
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
