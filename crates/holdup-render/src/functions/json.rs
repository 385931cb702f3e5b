//! A function table as JSON. A key that the source cannot fill is left out.

use holdup_model::{Name, Rows, Scope, Tally};
use serde::{Serialize, Serializer};

use super::{Column, FunctionsReport, FunctionsRun, text, tree};
use crate::json::{Frame, Text, frames};

#[derive(Serialize)]
pub(super) struct Document<'a> {
    #[serde(flatten)]
    run: Option<Run>,
    functions: Vec<Function<'a>>,
    function_count: usize,
    cut_calls: u64,
    cut: Vec<Cut>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cpus: Vec<Part<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    threads: Vec<Part<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<TreeLine>>,
}

#[derive(Serialize)]
struct Run {
    method: &'static str,
    hooked: usize,
    duration_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<u64>,
    /// It is positive, or null if it could not be measured.
    cost_per_hit_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost_inside_ns: Option<u64>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    #[serde(flatten, serialize_with = "columns")]
    tally: &'a Tally,
}

#[derive(Serialize)]
struct Function<'a> {
    #[serde(flatten)]
    row: Row<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    histogram: Option<Vec<Bucket>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slowest: Option<Vec<SlowCall<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<Caller>>,
}

#[derive(Serialize)]
struct Bucket {
    from_ns: u64,
    to_ns: u64,
    count: u64,
}

#[derive(Serialize)]
struct SlowCall<'a> {
    ns: u64,
    comm: &'a str,
    tid: Option<u32>,
    stack: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Caller {
    name: Text,
    hits: u64,
}

#[derive(Serialize)]
struct Cut {
    name: Text,
    calls: u64,
    longest_ns: u64,
}

/// The table of one CPU or thread.
#[derive(Serialize)]
struct Part<'a> {
    #[serde(flatten)]
    owner: Option<Owner<'a>>,
    functions: Vec<Row<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Owner<'a> {
    Cpu {
        cpu: u32,
    },
    /// A table of the kernel's profiler that does not name its CPU.
    Table {
        table: usize,
    },
    Thread {
        tid: u32,
        comm: &'a str,
    },
}

#[derive(Serialize)]
struct TreeLine {
    depth: usize,
    name: Text,
    hits: u64,
    total_ns: u64,
    self_ns: u64,
}

/// The keys of the figures are in the table of columns, which `--sort` and comparisons use too.
fn columns<S: Serializer>(tally: &Tally, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        Column::numeric().filter_map(|column| Some((column.key(), column.value(tally)?))),
    )
}

impl<'a> Document<'a> {
    pub fn of(report: &'a FunctionsReport) -> Self {
        let FunctionsReport { table, layout, run, .. } = report;
        let rows = |rows: &'a Rows| {
            let shown = layout.sorted(rows).into_iter().take(layout.limit(0));
            shown.map(|(name, tally)| (name, Row { name: name.as_str(), tally }))
        };
        let (mut cpus, mut threads) = (Vec::new(), Vec::new());
        for (scope, part) in &table.parts {
            let (parts, owner) = match scope {
                Scope::Cpu(cpu) => (&mut cpus, Some(Owner::Cpu { cpu: cpu.0 })),
                Scope::Table(number) => (&mut cpus, Some(Owner::Table { table: *number })),
                Scope::Thread(tid, comm) => {
                    (&mut threads, Some(Owner::Thread { tid: tid.0, comm: comm.as_str() }))
                }
                Scope::UnknownThread => (&mut threads, None),
            };
            parts.push(Part { owner, functions: rows(part).map(|(_, row)| row).collect() });
        }
        let cut = table.cut.iter().map(|(name, cut)| Cut {
            name: Text::from(&text::known(name)),
            calls: cut.calls,
            longest_ns: cut.longest.0,
        });
        Self {
            run: run.as_ref().map(Run::of),
            functions: rows(&table.rows)
                .map(|(name, row)| Function::of(report, name, row))
                .collect(),
            function_count: table.rows.len(),
            cut_calls: table.cut.values().map(|cut| cut.calls).sum(),
            cut: cut.collect(),
            cpus,
            threads,
            tree: layout.tree.then(|| tree::lines(&table.tree).iter().map(TreeLine::of).collect()),
        }
    }
}

impl Run {
    fn of(run: &FunctionsRun) -> Self {
        Self {
            method: run.method,
            hooked: run.functions,
            duration_ns: run.length.0,
            interval: run.interval,
            cost_per_hit_ns: run.cost.map(|cost| cost.added.0),
            cost_inside_ns: run.cost.and_then(|cost| cost.inside).map(|inside| inside.0),
        }
    }
}

impl<'a> Function<'a> {
    fn of(report: &'a FunctionsReport, name: &Name, row: Row<'a>) -> Self {
        let table = &report.table;
        let lengths = row.tally.lengths.as_ref().filter(|_| report.layout.histograms);
        let histogram = lengths.map(|lengths| {
            let buckets = lengths.histogram.buckets();
            buckets
                .map(|(range, count)| Bucket { from_ns: range.start.0, to_ns: range.end.0, count })
                .collect()
        });
        let slowest = table.slowest.get(name).map(|calls| {
            let calls = calls.iter().map(|call| SlowCall {
                ns: call.length.0,
                comm: call.comm.as_str(),
                tid: call.tid.map(|tid| tid.0),
                stack: frames(&table.stacks, call.stack),
            });
            calls.collect()
        });
        let callers = table.callers.contains_key(name).then(|| {
            let callers = text::callers(table, name).into_iter();
            callers.map(|(caller, hits)| Caller { name: caller.into(), hits }).collect()
        });
        Self { row, histogram, slowest, callers }
    }
}

impl TreeLine {
    fn of(line: &tree::Line<'_>) -> Self {
        let path = line.path;
        Self {
            depth: line.depth,
            name: Text::from(&path.function),
            hits: path.hits,
            total_ns: line.total.0,
            self_ns: path.own.0,
        }
    }
}
