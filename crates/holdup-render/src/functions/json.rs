//! A function table as JSON. A key that the source cannot fill is left out.

use holdup_model::{Name, Rows, Scope, SlowCall, Tally};
use serde_json::{Map, Value, json};

use super::{Column, FunctionsReport, text, tree};

pub(super) fn document(report: &FunctionsReport) -> Value {
    let FunctionsReport { table, layout, run, .. } = report;
    let mut document = json!({});
    if let Some(run) = run {
        document["method"] = run.method.into();
        document["hooked"] = run.functions.into();
        document["duration_ns"] = run.length.0.into();
        let keys = [
            ("interval", run.interval),
            ("cost_per_hit_ns", run.cost.map(|cost| cost.added.0)),
            ("cost_inside_ns", run.cost.and_then(|cost| Some(cost.inside?.0))),
        ];
        keys.into_iter().filter(|key| key.1.is_some()).for_each(|(k, v)| document[k] = v.into());
    }
    let rows = layout.sorted(&table.rows).into_iter().take(layout.limit(0));
    document["functions"] = rows.map(|(name, tally)| detailed(report, name, tally)).collect();
    document["function_count"] = table.rows.len().into();
    document["cut_calls"] = table.cut.values().map(|cut| cut.calls).sum::<u64>().into();
    document["cut"] = (table.cut.iter())
        .map(|(name, cut)| json!({ "name": text::known(name).as_str(), "calls": cut.calls, "longest_ns": cut.longest.0 }))
        .collect();
    for (scope, rows) in &table.parts {
        let (key, part) = part(report, scope, rows);
        match &mut document[key] {
            Value::Array(parts) => parts.push(part),
            none => *none = json!([part]),
        }
    }
    if layout.tree {
        let line = |line: tree::Line<'_>| {
            let (path, depth) = (line.path, line.depth);
            json!({ "depth": depth, "name": path.function.as_str(), "hits": path.hits, "total_ns": line.total.0, "self_ns": path.own.0 })
        };
        document["tree"] = tree::lines(&table.tree).into_iter().map(line).collect();
    }
    document
}

fn row(name: &Name, tally: &Tally) -> Value {
    let values =
        Column::numeric().filter_map(|c| Some((c.key().to_owned(), c.value(tally)?.into())));
    [("name".to_owned(), name.as_str().into())]
        .into_iter()
        .chain(values)
        .collect::<Map<_, _>>()
        .into()
}

fn detailed(report: &FunctionsReport, name: &Name, tally: &Tally) -> Value {
    let (table, mut row) = (&report.table, row(name, tally));
    if let Some(lengths) = tally.lengths.as_ref().filter(|_| report.layout.histograms) {
        row["histogram"] = (lengths.histogram.buckets())
            .map(|(range, count)| json!({ "from_ns": range.start.0, "to_ns": range.end.0, "count": count }))
            .collect();
    }
    if let Some(calls) = table.slowest.get(name) {
        let call = |call: &SlowCall| {
            let (tid, stack) =
                (call.tid.map(|tid| tid.0), crate::json::stack(&table.stacks, call.stack));
            json!({ "ns": call.length.0, "comm": call.comm.as_str(), "tid": tid, "stack": stack })
        };
        row["slowest"] = calls.iter().map(call).collect();
    }
    if table.callers.contains_key(name) {
        row["callers"] = (text::callers(table, name).into_iter())
            .map(|(caller, hits)| json!({ "name": caller.as_str(), "hits": hits }))
            .collect();
    }
    row
}

fn part(report: &FunctionsReport, scope: &Scope, rows: &Rows) -> (&'static str, Value) {
    let (key, mut part) = match scope {
        Scope::Cpu(cpu) => ("cpus", json!({ "cpu": cpu.0 })),
        Scope::Table(number) => ("cpus", json!({ "table": number })),
        Scope::Thread(tid, comm) => ("threads", json!({ "tid": tid.0, "comm": comm.as_str() })),
        Scope::UnknownThread => ("threads", json!({})),
    };
    let rows = report.layout.sorted(rows).into_iter().take(report.layout.limit(0));
    part["functions"] = rows.map(|(name, tally)| row(name, tally)).collect();
    (key, part)
}
