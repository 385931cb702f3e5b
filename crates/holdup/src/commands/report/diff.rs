//! `--diff`: two files of the same view, read apart and compared.

use anyhow::{Context, Result, bail};
use holdup_formats::Kind;
use holdup_pipeline::input::Input;
use holdup_render::{DiffReport, FunctionsReport, Side};
use serde_json::Value;

use super::{Args, View, functions, stacks};
use crate::exit::{Outcome, Usage};
use crate::output::Outputs;

pub fn run(args: &Args, outputs: &Outputs) -> Result<Outcome> {
    let [before, after] = &args.files[..] else {
        bail!(Usage("--diff takes two files or directories: BEFORE and AFTER".into()));
    };
    let read = |path| side(args, Input::open_all(path, args.input.options())?, outputs);
    let diff = DiffReport::new(read(before)?, read(after)?, args.table.layout())
        .context("one file gives functions and the other stacks; --view picks the same for both")?;
    outputs.write(&diff)?;
    Ok(Outcome::default())
}

fn side(args: &Args, mut inputs: Vec<Input>, outputs: &Outputs) -> Result<Side> {
    if let [Input { kind: Kind::Json, .. }] = inputs[..] {
        return saved(inputs.remove(0));
    }
    let comparable = |view: &View| matches!(view, View::Functions | View::Stacks);
    match args.view.or_else(|| View::best_for(&inputs, comparable)) {
        Some(View::Functions) => {
            let table = functions::read(args, inputs, args.table.detail(outputs))?;
            Ok(Side::of_functions(&FunctionsReport::new(table, args.table.layout(), None)))
        }
        Some(View::Stacks) => Ok(Side::of_stacks(&stacks::read(args, inputs)?.report(args))),
        Some(view) => {
            bail!(Usage(format!("--diff compares functions or stacks, not the {view} view")))
        }
        None => bail!("{} has neither functions nor stacks to compare", inputs[0].name.as_str()),
    }
}

/// After `--interval`, the last document is that of the whole run.
fn saved(input: Input) -> Result<Side> {
    let name = input.name.clone();
    if !input.window.is_whole() {
        bail!(Usage("a saved report has no times for --from or --to".into()));
    }
    let last = input.read(|stream| {
        let mut documents = serde_json::Deserializer::from_reader(stream).into_iter::<Value>();
        Ok(documents.try_fold(Value::Null, |_, next| next).map_err(std::io::Error::from)?)
    })?;
    Side::of_saved(&last)
        .with_context(|| format!("{} is not a functions or a stacks report", name.as_str()))
}
