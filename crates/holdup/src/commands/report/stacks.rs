//! The `stacks` view: stacks that another tool summed, perf's samples, and waits from scheduler events.

use anyhow::{Result, bail, ensure};
use holdup_analysis::waker;
use holdup_formats::summed::Sums;
use holdup_formats::{Kind, Weights};
use holdup_model::{Loss, Stacks, WakeContext};
use holdup_pipeline::input::Input;
use holdup_render::{Folding, Format, Hosts, StacksReport};

use super::{Args, View, schedule};
use crate::exit::{Outcome, Usage};
use crate::output::Outputs;

#[derive(clap::Args)]
#[command(next_help_heading = "Stacks")]
pub struct StacksArgs {
    /// Folded stacks, one a line, instead of text
    #[arg(short, long, conflicts_with = "json")]
    pub folded: bool,

    /// Put - between user and kernel frames
    #[arg(short, long)]
    delimited: bool,

    /// The event whose stacks to sum, where the file has several
    #[arg(short, long, value_name = "NAME")]
    pub event: Option<String>,
}

impl StacksArgs {
    pub fn is_given(&self) -> bool {
        self.folded || self.delimited || self.event.is_some()
    }
}

pub struct Summed {
    stacks: Stacks,
    weights: Weights,
    loss: Loss,
    hosts: Box<Hosts>,
}

impl Summed {
    pub fn report(&self, args: &Args) -> StacksReport<'_> {
        let Self { stacks, weights: Weights { title, profile }, loss, .. } = self;
        let folding = Folding { delimited: args.stacks.delimited, waker_first: false };
        StacksReport { title, stacks, profile, loss, folding, run: None }
    }
}

pub fn run(args: &Args, inputs: Vec<Input>, mut outputs: Outputs) -> Result<Outcome> {
    if args.gate.fail_over.is_some() {
        bail!(Usage(
            "the stacks view has only sums, and no latency for --fail-over to judge".into()
        ));
    }
    if args.stacks.folded {
        outputs.instead_of_text(Format::Folded);
    }
    let summed = read(args, inputs)?;
    outputs.write_from(&summed.report(args), &summed.hosts)?;
    Ok(Outcome::default())
}

pub fn read(args: &Args, inputs: Vec<Input>) -> Result<Summed> {
    let mut stacks = Stacks::default();
    if inputs.iter().any(|input| matches!(input.kind, Kind::Summed(_))) {
        ensure!(
            args.stacks.event.is_none(),
            Usage("summed stacks have no events for -e to pick".into())
        );
        let (weights, loss) = sums(inputs, &mut stacks)?;
        return Ok(Summed { stacks, weights, loss, hosts: Box::default() });
    }
    let has_waits = |input: &Input| {
        input.kind == Kind::Recording || {
            let survey = &input.survey;
            // Where waits have no length, their stacks can still be counted.
            let can_only_count =
                survey.stacks > 0 && (!survey.times_waits() || survey.records == 1);
            survey.switches > 0 && !can_only_count
        }
    };
    if args.stacks.event.is_none() && inputs.iter().all(has_waits) {
        let (weights, loss, hosts) = schedule::off_cpu(args, inputs, &mut stacks)?;
        return Ok(Summed { stacks, weights, loss, hosts });
    }
    let Ok([input]) = <[Input; 1]>::try_from(inputs) else {
        bail!(Usage("the stacks view reads one trace at a time; fold each with -o .folded, and those add up".into()));
    };
    let event = args.stacks.event.as_deref();
    match (input.samples(&mut stacks, event)?, event) {
        (Some((weights, mut loss)), _) => {
            args.debug.name(&mut stacks, 0, &mut loss)?;
            Ok(Summed { stacks, weights, loss, hosts: Box::default() })
        }
        (None, Some(event)) => {
            bail!("the file has no stacks of {event}; --view events lists what it has")
        }
        (None, None) => Err(View::Stacks.lacking()),
    }
}

fn sums(inputs: Vec<Input>, stacks: &mut Stacks) -> Result<(Weights, Loss)> {
    let mut sums = Sums::new(stacks);
    for input in inputs {
        let Kind::Summed(layout) = input.kind else {
            bail!(
                "{} is {}, which cannot be added to summed stacks",
                input.name.as_str(),
                input.kind.describe()
            );
        };
        ensure!(
            input.window.is_whole(),
            Usage("summed stacks have no times for --from or --to".into())
        );
        input.read(|stream| sums.read(layout, stream))?;
    }
    let (mut weights, loss) = sums.finish();
    // bcc names the thread that an interrupt landed on. Labels are holdup's own, and right already.
    for row in &mut weights.profile.rows {
        if let Some(on_cpu) = row.waker.take_if(|waker| !waker.comm.as_str().starts_with('[')) {
            row.waker = Some(waker::attribute(stacks, on_cpu, &WakeContext::Task));
        }
    }
    Ok((weights, loss))
}
