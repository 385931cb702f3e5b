//! The `functions` view: function_graph and function traces, and trace_stat tables.

use anyhow::{Result, bail, ensure};
use holdup_analysis::calls::Profiler;
use holdup_formats::{Calls, Kind, trace_stat};
use holdup_model::{CallSink, Detail, FunctionTable, Loss, Split};
use holdup_pipeline::input::Input;
use holdup_render::FunctionsReport;

use super::view::Contributions;
use super::{Args, View};
use crate::exit::{Outcome, Usage};
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let table = read(args, inputs, args.table.detail(outputs))?;
    let longest = table.longest();
    if args.gate.fail_over.is_some() && longest.is_none() {
        bail!(Usage("this file times no single call for --fail-over to judge".into()));
    }
    outputs.write(&FunctionsReport::new(table, args.table.layout(), None))?;
    Ok(args.gate.judge(longest.unwrap_or_default(), Outcome::default()))
}

pub fn read(args: &Args, inputs: Vec<Input>, detail: Detail) -> Result<FunctionTable> {
    if inputs.iter().any(|input| input.kind == Kind::TraceStat) {
        return sums(args, inputs, detail);
    }
    let (mut calls, mut loss) = (Calls::new(Profiler::new(detail)), Loss::default());
    let (mut table, mut contributions) = (FunctionTable::default(), Contributions::default());
    for (index, input) in inputs.into_iter().enumerate() {
        if index > 0 {
            calls.end_trace();
        }
        let name = input.name.clone();
        loss.merge(input.records(&mut calls)?);
        table = calls.sink.table();
        let hits = table.rows.values().map(|row| row.hits);
        contributions.add(name, hits.chain(table.cut.values().map(|cut| cut.calls)).sum());
    }
    contributions.finish(View::Functions, &mut loss)?;
    loss.merge(table.loss);
    table.loss = loss;
    Ok(table)
}

fn sums(args: &Args, inputs: Vec<Input>, detail: Detail) -> Result<FunctionTable> {
    if let Some(flag) =
        args.table.needs_calls().or((!args.input.window().is_whole()).then_some("--from or --to"))
    {
        bail!(Usage(format!(
            "a trace_stat table has only sums, and {flag} needs single calls; record with function_graph"
        )));
    }
    let mut reader = trace_stat::Reader::new(detail.split == Some(Split::Cpu));
    for input in inputs {
        let (name, kind) = (input.name.clone(), input.kind);
        ensure!(
            kind == Kind::TraceStat,
            "{} is {}, which cannot be added to trace_stat tables",
            name.as_str(),
            kind.describe()
        );
        input.read(|stream| reader.read(name.as_str(), stream))?;
    }
    Ok(reader.finish())
}
