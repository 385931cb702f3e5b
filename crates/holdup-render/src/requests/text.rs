//! The `requests` report for a person: how long they take, and what the slow ones have more of.

use std::io::{self, Write};

use holdup_analysis::sched::FIRST_EXCHANGES;
use holdup_analysis::why::{Compared, Requests};
use holdup_model::{Nanos, Stacks};

use crate::histogram;
use crate::style::{FAINT, STRONG};
use crate::why::text::{count, how_to_follow, percent, share};
use crate::why::{chain, title};

const CAUSES: usize = 4;
/// In percent of the difference: the least that is listed, and the least that is shown with its chain.
const LISTED: u64 = 2;
const DETAILED: u64 = 10;
const WORST: usize = 3;

const NONE_SEEN: &str = "\
A request is bytes that arrive on an accepted TCP or unix connection, and the reply to them. Check that
the target is the server, that it had clients meanwhile, and that any --port is one that it listens on.
";

pub(super) fn write(
    found: &Requests,
    stacks: &Stacks,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{STRONG}{}{STRONG:#}", headline(found))?;
    if found.count == 0 {
        // Otherwise a note says what was left out.
        let advice = if found.loss.notes.is_empty() { NONE_SEEN } else { "" };
        return writeln!(out, "{advice}");
    }
    if found.ports.len() > 1 {
        let port = |&(port, count): &(u16, u64)| match port {
            0 => format!("{count} on unix sockets"),
            port => format!("{count} on port {port}"),
        };
        let ports: Vec<_> = found.ports.iter().take(6).map(port).collect();
        writeln!(out, "{FAINT}{}; --port chooses.{FAINT:#}", ports.join(", "))?;
    }
    writeln!(out)?;
    histogram::write(&found.histogram, out)?;
    writeln!(out)?;
    if found.slow.count == 0 {
        writeln!(out, "No request was longer than --slow.\n")?;
    } else {
        causes(found, stacks, top, out)?;
    }
    worst(found, stacks, top, out)
}

pub(super) fn headline(found: &Requests) -> String {
    let Requests { p50, p99, max, .. } = found;
    match found.count {
        0 if !found.loss.notes.is_empty() => {
            format!("No request could be measured in {}", found.span.length())
        }
        0 => format!("No request was seen in {}", found.span.length()),
        all => {
            let (all, length) = (count(all as usize, "request"), found.span.length());
            format!("{all} in {length}: half within {p50}, 99% within {p99}, the worst {max}")
        }
    }
}

fn or_dash(time: Nanos) -> String {
    if time == Nanos::ZERO { "-".into() } else { time.to_string() }
}

fn causes(
    found: &Requests,
    stacks: &Stacks,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (slow, typical) = (&found.slow, &found.typical);
    let beside = match typical.count {
        0 => "and no other is left to compare with".to_owned(),
        _ => format!("and a typical one {}", typical.mean),
    };
    writeln!(
        out,
        "{STRONG}A slow request takes {} on average, {beside}{STRONG:#} {FAINT}({} of {} or more){FAINT:#}",
        slow.mean, slow.count, slow.shortest
    )?;
    writeln!(out, "{FAINT}{:>9} {:>9}  what a slow one has more of{FAINT:#}", "slow", "typical")?;
    let more = |it: &Compared| it.cause.time - it.typical;
    let part = |it: &Compared| percent(more(it), slow.mean - typical.mean);
    let is_listed =
        |&(index, it): &(usize, &Compared)| index == 0 || top.is_some() || part(it) >= LISTED;
    let listed =
        found.causes.iter().enumerate().take(top.unwrap_or(CAUSES)).take_while(is_listed).count();
    let (listed, rest) = found.causes.split_at(listed);
    let line = |it: &Compared| {
        format!(
            "{:>9} {:>9}  {}",
            or_dash(it.cause.time),
            or_dash(it.typical),
            title::of(&it.cause, stacks)
        )
    };
    for (index, it) in listed.iter().enumerate() {
        writeln!(out, "{STRONG}{}{STRONG:#}", line(it))?;
        if index == 0 || top.is_some() || part(it) >= DETAILED {
            let chain = chain::lines(&it.cause, stacks);
            chain.iter().try_for_each(|line| writeln!(out, "{:1$}{line}", "", chain::INDENT))?;
        }
    }
    // It says that the cost which a reader suspects was seen, and is not the difference.
    let common = rest
        .iter()
        .max_by_key(|it| it.typical)
        .filter(|it| percent(it.typical, typical.mean) >= 25);
    if let Some(it) = common {
        writeln!(out, "{}", line(it))?;
    }
    if let others @ 1.. = rest.len() - common.iter().len() {
        let sum = |of: fn(&Compared) -> Nanos| {
            or_dash(rest.iter().map(of).sum::<Nanos>() - common.map(of).unwrap_or_default())
        };
        let (slow, typical) = (sum(|it| it.cause.time), sum(|it| it.typical));
        writeln!(out, "{FAINT}{slow:>9} {typical:>9}  {}{FAINT:#}", count(others, "other cause"))?;
    }
    if slow.first_count > 0 {
        writeln!(
            out,
            "\n{} of the slow ones came among a connection's first {FIRST_EXCHANGES}, and may be a handshake or a login.",
            slow.first_count
        )?;
    }
    let mut large = listed.iter().filter(|it| part(it) >= DETAILED);
    if let Some(advice) = large.find_map(|it| how_to_follow(&it.cause, stacks)) {
        writeln!(out, "\n{advice}")?;
    }
    writeln!(out)
}

fn worst(
    found: &Requests,
    stacks: &Stacks,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{STRONG}Worst requests{STRONG:#}")?;
    for request in found.worst.iter().take(top.unwrap_or(WORST)) {
        let (span, length) = (request.stall.span, request.stall.span.length());
        let (at, peer) = (span.start.0 as f64 / 1e9, &request.peer);
        let from = if request.port == 0 { "through" } else { "from" };
        let first = if request.is_first { ", among its connection's first" } else { "" };
        writeln!(out, "{length:>9}  at {at:.3} s {from} {peer}{first}")?;
        for (index, cause) in request.stall.causes.iter().enumerate().take(2) {
            if index == 0 || percent(cause.time, length) >= DETAILED {
                writeln!(out, "{:>14}  {}", share(cause.time, length), title::of(cause, stacks))?;
            }
        }
    }
    writeln!(out)
}
