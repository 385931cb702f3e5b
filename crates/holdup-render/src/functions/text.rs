//! A function table for a person. It starts as the kernel's does, and shows no empty column.

use std::cmp::Reverse;
use std::io::{self, Write};

use holdup_model::{FunctionTable, Name, Nanos, Rows, Scope, SlowCall};

use super::{Column, DEFAULT_TOP, FunctionsLayout, FunctionsReport, FunctionsRun, tree};
use crate::grid;
use crate::style::{FAINT, STRONG};

/// How many functions get a histogram or their callers, unless `--top` says otherwise.
const DETAILED: usize = 10;
const NAMED_CUTS: usize = 3;
/// Without `--top`, the tree leaves out calls below this share of all time.
const TREE_PARTS: u64 = 1000;

pub(super) fn write(report: &FunctionsReport, out: &mut dyn Write) -> io::Result<()> {
    let FunctionsReport { table, layout, run, .. } = report;
    rows(&table.rows, *layout, out)?;
    for (scope, part) in &table.parts {
        let title = match scope {
            Scope::Cpu(cpu) => format!("CPU {cpu}"),
            Scope::Thread(tid, comm) => format!("Thread {tid} {comm}"),
            Scope::UnknownThread => "Threads that the trace does not name".into(),
            Scope::Table(number) => format!("Table {number}"),
        };
        writeln!(out, "\n{STRONG}{}{STRONG:#}", title.trim_end())?;
        rows(part, *layout, out)?;
    }
    for (name, tally) in layout.sorted(&table.rows).into_iter().take(layout.limit(DETAILED)) {
        if let Some(lengths) = tally.lengths.as_ref().filter(|_| layout.histograms) {
            writeln!(out, "\n{STRONG}Calls of {name} by length{STRONG:#}")?;
            crate::histogram::write(&lengths.histogram, out)?;
        }
        if let Some(calls) = table.slowest.get(name) {
            writeln!(out, "\n{STRONG}Slowest calls of {name}{STRONG:#}")?;
            calls.iter().try_for_each(|call| slow_call(table, call, out))?;
        }
        // Without times, callers are all that a trace adds to the hits.
        if table.callers.contains_key(name) && (layout.callers || tally.total.is_none()) {
            writeln!(out, "\n{STRONG}Callers of {name}{STRONG:#}")?;
            for (caller, hits) in callers(table, name) {
                writeln!(out, "  {hits:>9}  {caller}")?;
            }
        }
    }
    if layout.tree && !table.tree.is_empty() {
        writeln!(out)?;
        call_tree(table, *layout, out)?;
    }
    writeln!(out)?;
    cut(table, out)?;
    run.as_ref().map_or(Ok(()), |run| method(run, out))
}

fn rows(rows: &Rows, layout: FunctionsLayout, out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "No whole call was seen.");
    }
    let tells = |&column: &Column| {
        let mut values = rows.values().filter_map(|row| column.value(row));
        values.any(|value| value > 0 || column != Column::Interrupts)
    };
    let columns: Vec<_> = Column::numeric().filter(tells).collect();
    let headings = [Column::Name].iter().chain(&columns).map(|column| column.heading().into());
    let mut lines = vec![headings.collect()];
    let shown = layout.limit(DEFAULT_TOP).min(rows.len());
    for (name, row) in layout.sorted(rows).into_iter().take(shown) {
        let cells = columns.iter().map(|column| column.cell(row));
        lines.push([name.to_string()].into_iter().chain(cells).collect());
    }
    grid::write(&lines, out)?;
    if shown < rows.len() {
        writeln!(out, "  {FAINT}{} more; --top 0 shows all.{FAINT:#}", rows.len() - shown)?;
    }
    Ok(())
}

fn slow_call(table: &FunctionTable, call: &SlowCall, out: &mut dyn Write) -> io::Result<()> {
    match call.tid {
        Some(tid) => writeln!(out, "  {} in {} ({tid})", call.length, known(&call.comm))?,
        None => writeln!(out, "  {}", call.length)?,
    }
    for frame in table.stacks.frames(call.stack).rev() {
        write!(out, "      {}{}", frame.function(), frame.mark())?;
        if let Some((file, line)) = frame.symbol.and_then(|s| s.file.as_ref().zip(s.line)) {
            write!(out, " {FAINT}{file}:{line}{FAINT:#}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Most hits first.
pub(super) fn callers<'a>(table: &'a FunctionTable, function: &Name) -> Vec<(&'a Name, u64)> {
    let callers = table.callers.get(function).into_iter().flatten();
    let mut callers: Vec<_> = callers.map(|(caller, &hits)| (caller, hits)).collect();
    callers.sort_by_key(|&(_, hits)| Reverse(hits));
    callers
}

fn call_tree(
    table: &FunctionTable,
    layout: FunctionsLayout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let lines = tree::lines(&table.tree);
    let all: Nanos = lines.iter().filter(|line| line.depth == 0).map(|line| line.total).sum();
    let crowded = lines.len() > layout.limit(DEFAULT_TOP);
    let least = Nanos(if crowded { all.0 / TREE_PARTS } else { 0 });
    let shown: Vec<_> = lines.iter().filter(|line| line.total >= least).collect();
    writeln!(out, "  {STRONG}{:>8}  {:>8}  {:>9}  Call tree{STRONG:#}", "Time", "Self", "Hit")?;
    for &&tree::Line { depth, path, total } in &shown {
        let (own, hits, indent) = (path.own, path.hits, 2 * depth);
        writeln!(out, "  {total:>8}  {own:>8}  {hits:>9}  {:indent$}{}", "", path.function)?;
    }
    if shown.len() < lines.len() {
        let more = lines.len() - shown.len();
        writeln!(out, "  {FAINT}{more} more, each under {least}; --top 0 shows all.{FAINT:#}")?;
    }
    Ok(())
}

pub(super) fn known(name: &Name) -> Name {
    if name.as_str().is_empty() { "[unknown]".into() } else { name.clone() }
}

fn cut(table: &FunctionTable, out: &mut dyn Write) -> io::Result<()> {
    let mut cuts: Vec<_> = table.cut.iter().collect();
    cuts.sort_by_key(|(_, cut)| Reverse((cut.longest, cut.calls)));
    let named = cuts.iter().take(NAMED_CUTS).map(|(name, cut)| match cut.longest {
        Nanos::ZERO => format!("{} of {}", cut.calls, known(name)),
        longest => format!("{} of {} (longest seen: {longest})", cut.calls, known(name)),
    });
    let named: Vec<_> = named.chain((cuts.len() > NAMED_CUTS).then(|| "...".into())).collect();
    match cuts.iter().map(|(_, cut)| cut.calls).sum() {
        0u64 => Ok(()),
        1 => writeln!(
            out,
            "Cut: 1 call was left or has an end outside the trace, and is not in the table: {}",
            named.join(", ")
        ),
        calls => writeln!(
            out,
            "Cut: {calls} calls were left or have an end outside the trace, and are not in the table: {}",
            named.join(", ")
        ),
    }
}

fn method(run: &FunctionsRun, out: &mut dyn Write) -> io::Result<()> {
    let FunctionsRun { method, description, functions, length, cost, interval } = run;
    if let Some(number) = interval {
        return writeln!(out, "Interval {number}, {length}.");
    }
    let plural = if *functions == 1 { "" } else { "s" };
    writeln!(
        out,
        "Method: {method} ({description}) on {functions} function{plural} for {length}."
    )?;
    let Some(cost) = cost else { return writeln!(out, "Cost: unknown; it could not be measured.") };
    write!(out, "Cost: a hit adds {}", cost.added)?;
    if let Some(inside) = cost.inside {
        write!(
            out,
            ", of which {inside} shows in the function's own time and the rest in its callers'"
        )?;
    }
    writeln!(out, ".")
}
