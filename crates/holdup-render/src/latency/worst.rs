//! The worst section, as text: what happened, where to look, and how far to trust the figure.

use std::io::{self, Write};

use anstyle::Style;
use holdup_analysis::latency::{Explained, Pause};
use holdup_model::{Hold, Nanos, StackId, Stacks, Step, StepKind};

use super::{LatencyRun, words};
use crate::grid;
use crate::style::{FAINT, STRONG, WARNING};

const GAPS: usize = 5;
const ROWS: usize = 8;
/// In percent of the section. A smaller gap is shown only if it is the longest.
const NOTABLE: u64 = 3;
const LARGE: u64 = 20;

fn share(part: Nanos, found: &Explained) -> u64 {
    (part.0 as f64 * 100.0 / found.section.length.0.max(1) as f64).round() as u64
}

pub fn write(
    found: &Explained,
    stacks: &Stacks,
    run: Option<&LatencyRun>,
    out: &mut dyn Write,
) -> io::Result<()> {
    summary(found, out)?;
    if let Some(advice) = advice(found, stacks, STRONG) {
        writeln!(out, "{advice}\n")?;
    }
    noises(found, out)?;
    gaps(found, out)?;
    functions(found, out)?;
    interrupts(found, out)?;
    let is_sampled = found.section.hold == Hold::Reschedule;
    stack(
        if is_sampled { "Stack for most of the time" } else { "Stack at the end" },
        stacks,
        found.section.stack,
        out,
    )?;
    stack("Stack at the wakeup", stacks, found.waker, out)?;
    let remarks = remarks(found, run);
    remarks.iter().try_for_each(|remark| writeln!(out, "{WARNING}Note:{WARNING:#} {remark}"))
}

pub fn headline(found: &Explained) -> String {
    let section = &found.section;
    let policy = found.heading.as_ref().and_then(|heading| heading.policy);
    let policy = policy.and_then(|(policy, priority)| words::policy(policy, priority));
    let policy = policy.map(|policy| format!(", {policy}")).unwrap_or_default();
    let comm = if section.comm.as_str().is_empty() { &"a thread".into() } else { &section.comm };
    words::headline(section, &format!("{comm} (pid {}{policy})", section.tid))
}

fn summary(found: &Explained, out: &mut dyn Write) -> io::Result<()> {
    let (section, heading) = (&found.section, found.heading.as_ref());
    writeln!(out, "{STRONG}{}{STRONG:#}", headline(found))?;
    let at_most = (section.slack.0 > 0).then(|| (section.length + section.slack).to_string());
    let tracer = heading.map(|heading| match &heading.kernel {
        Some(kernel) => format!("{}, on Linux {kernel}", heading.tracer),
        None => heading.tracer.to_string(),
    });
    for (label, value) in [
        ("at most", at_most),
        ("started at", section.started_at.as_ref().map(ToString::to_string)),
        ("ended at", section.ended_at.as_ref().map(ToString::to_string)),
        ("tracer", tracer),
    ] {
        value.map_or(Ok(()), |value| writeln!(out, "  {label:<11} {value}"))?;
    }
    writeln!(out)
}

/// Where to look first, with the names in the given style.
pub fn advice(found: &Explained, stacks: &Stacks, style: Style) -> Option<String> {
    let noises = found.noises.by_cause().into_iter();
    let noises = noises.filter(|noise| noise.length > found.noises.timer_late);
    let functions = found.by_function().into_iter().filter(|_| found.calls > 0);
    let functions = functions.filter_map(|(name, _, sum)| Some((name?.to_string(), sum)));
    let large: Vec<_> = (noises.map(|noise| (words::noise(&noise), noise.length)).chain(functions))
        .filter(|&(_, sum)| share(sum, found) >= LARGE)
        .map(|(name, sum)| format!("{style}{name}{style:#} ({}% of the time)", share(sum, found)))
        .collect();
    if !large.is_empty() {
        return Some(format!("Look first at {}.", large.join(", then at ")));
    }
    let role = match found.section.hold {
        Hold::IrqsOff | Hold::PreemptOff | Hold::EitherOff
            if found.section.started_at.is_some() =>
        {
            "in which the section ran"
        }
        Hold::Reschedule => "which had the CPU for most of it",
        _ => "which had the CPU at the end",
    };
    found.holder(stacks).map(|name| format!("Look first at {style}{name}{style:#}, {role}."))
}

fn noises(found: &Explained, out: &mut dyn Write) -> io::Result<()> {
    let causes = found.noises.by_cause();
    if causes.is_empty() {
        return Ok(());
    }
    let mut rows: Vec<_> =
        causes.iter().map(|noise| (noise.length, format!("in {}", words::noise(noise)))).collect();
    let late =
        "before the timer's interrupt came: interrupts were off, or the CPU was asleep or away";
    rows.push((found.noises.timer_late, late.into()));
    rows.sort_by_key(|row| std::cmp::Reverse(row.0));
    let others = rows.split_off(rows.len().min(ROWS));
    let other_time = others.iter().map(|row| row.0).sum();
    rows.push((other_time, format!("in {} others", others.len())));
    let rest = found.section.length - rows.iter().map(|row| row.0).sum::<Nanos>();
    rows.push((rest, "in no noise event".into()));
    writeln!(out, "{STRONG}Where the time went{STRONG:#}, by the kernel's noise events")?;
    for (length, what) in rows.into_iter().filter(|row| row.0 > Nanos::ZERO) {
        writeln!(out, "  {length:>7} {:>4}%  {what}", share(length, found))?;
    }
    writeln!(out)
}

fn gaps(found: &Explained, out: &mut dyn Write) -> io::Result<()> {
    let pauses = found.longest_pauses();
    if pauses.is_empty() && found.unseen.0 == 0 {
        return Ok(());
    }
    writeln!(out, "{STRONG}Where the time went{STRONG:#}, longest gap first")?;
    let line = |length: Nanos| format!("  {length:>7} {:>4}%", share(length, found));
    if found.unseen.0 > 0 {
        writeln!(out, "{}  not in the trace: its entries are missing", line(found.unseen))?;
    }
    let notable = pauses.iter().take(GAPS).filter(|pause| share(pause.length, found) >= NOTABLE);
    let (shown, rest) = pauses.split_at(notable.count().max(1).min(pauses.len()));
    for pause in shown {
        writeln!(
            out,
            "{STRONG}{}{STRONG:#}  after   {}",
            line(pause.length),
            side(&pause.after, found)
        )?;
        gap_details(pause, found, out)?;
    }
    if !rest.is_empty() {
        let sum = rest.iter().map(|pause| pause.length).sum();
        let plural = if rest.len() == 1 { "" } else { "s" };
        writeln!(out, "{}  in {} shorter gap{plural}", line(sum), rest.len())?;
    }
    writeln!(out)
}

fn gap_details(pause: &Pause, found: &Explained, out: &mut dyn Write) -> io::Result<()> {
    let mut line = |label: &str, text: &str| writeln!(out, "{:17}{label:<8}{text}", "");
    line("before", &side(&pause.before, found))?;
    // A wakeup's flags are those of the interrupt or the lock that it came from, which soon ends.
    let flags = pause.after.flags.filter(|_| pause.after.kind != StepKind::Wakeup);
    let state = flags.map(words::flags).unwrap_or_default();
    if !state.is_empty() {
        line("with", &state.join(", "))?;
    }
    if found.calls > 0 && share(pause.length, found) >= LARGE {
        writeln!(out, "{:17}{FAINT}{}{FAINT:#}", "", words::silence(pause))?;
    }
    Ok(())
}

fn side(step: &Step, found: &Explained) -> String {
    if step.tid == found.section.tid || step.comm.as_str().is_empty() {
        words::step(step)
    } else {
        format!("{}, while {} (pid {}) ran", words::step(step), step.comm, step.tid)
    }
}

fn functions(found: &Explained, out: &mut dyn Write) -> io::Result<()> {
    if found.calls == 0 || found.pauses.len() <= 2 * GAPS {
        return Ok(());
    }
    let mut rows = vec![["Function", "Gaps", "Time", "Share"].map(String::from).to_vec()];
    rows.extend(found.by_function().into_iter().take(ROWS).map(|(name, count, sum)| {
        vec![
            name.map_or(words::UNTRACED.into(), ToString::to_string),
            count.to_string(),
            sum.to_string(),
            format!("{}%", share(sum, found)),
        ]
    }));
    writeln!(out, "{STRONG}All gaps, by the function that had the CPU{STRONG:#}")?;
    grid::write(&rows, out)?;
    writeln!(out)
}

fn interrupts(found: &Explained, out: &mut dyn Write) -> io::Result<()> {
    if found.nested.is_empty() {
        return Ok(());
    }
    let sum = found.nested.iter().map(|nested| nested.length).sum();
    let (count, percent) = (found.nested.len(), share(sum, found));
    writeln!(out, "{STRONG}Interrupts inside{STRONG:#}: {count}, for {sum} ({percent}%)")?;
    let mut longest: Vec<_> = found.nested.iter().collect();
    longest.sort_by_key(|nested| std::cmp::Reverse(nested.length));
    for nested in longest.into_iter().take(ROWS) {
        let level = words::level(nested.level);
        writeln!(out, "  {:>7}  {level} {}, {} in", nested.length, nested.name, nested.at)?;
    }
    writeln!(out)
}

fn stack(title: &str, stacks: &Stacks, stack: StackId, out: &mut dyn Write) -> io::Result<()> {
    if stack == StackId::EMPTY {
        return Ok(());
    }
    writeln!(out, "{STRONG}{title}{STRONG:#}, innermost first")?;
    stacks.frames(stack).rev().try_for_each(|frame| writeln!(out, "  {}", frame.function()))?;
    writeln!(out)
}

/// What the reader must know to judge the figure.
pub fn remarks(found: &Explained, run: Option<&LatencyRun>) -> Vec<String> {
    let mut remarks = Vec::new();
    if found.calls > 0 {
        remarks.push(format!(
            "Function tracing was on and recorded at least {} calls, which inflates the figure. \
             Measure again without it before quoting it.",
            found.calls
        ));
    } else if found.heading.is_some() && found.unseen.0 == 0 {
        let hint = match run {
            Some(run) if run.functions => "",
            Some(_) => " To see the calls, use --functions.",
            None => " To see the calls, turn the option function-trace on.",
        };
        remarks.push(format!(
            "No calls were traced inside the section, so the code itself, firmware or a hypervisor \
             may have had the CPU.{hint}"
        ));
    }
    if run.is_some_and(|run| run.period.is_some()) && found.section.hold == Hold::IrqsOff {
        remarks.push(
            "To a timer, a hypervisor or firmware that stops the CPU in kernel code looks the same. \
             A true section ends where interrupts are turned back on, and tends to recur there."
                .into(),
        );
    }
    if share(found.hook_cost, found) > 0 {
        remarks
            .push(format!("About {} of the figure is the cost of measuring it.", found.hook_cost));
    }
    if found.afterwards >= Nanos::from_micros(2) {
        remarks.push(format!(
            "The tracer took {} to save its stack after the section's end. That is not counted.",
            found.afterwards
        ));
    }
    remarks
}
