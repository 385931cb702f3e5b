//! Scheduler events from any file that has them, and the `stacks` view that they give.

use anyhow::{Result, bail};
use holdup_analysis::sched::{BlockedTime, OffCpu};
use holdup_formats::{Kind, Weights, recording};
use holdup_model::{Loss, Nanos, Profile, Sink, Stacks, Unit, WhyNote};
use holdup_pipeline::input::Input;
use holdup_pipeline::sched;
use holdup_render::{Hosts, Provenance};

use super::{Args, View};

/// Reads all of the file, since a wait in the window may start before it and end after it.
/// Returns the machine and the time that it came from, where it says.
pub fn read(
    args: &Args,
    input: Input,
    stacks: &mut Stacks,
    sink: &mut dyn Sink,
    loss: &mut Loss,
) -> Result<Provenance> {
    let first_new = stacks.locations().len();
    let (provenance, lost) = match input.kind {
        Kind::Recording => {
            let (header, lost) = input.read(|stream| recording::read(stream, stacks, sink))?;
            (sched::provenance(header), lost)
        }
        _ => {
            (Provenance::default(), input.events(stacks, sink)?.ok_or_else(|| View::Why.lacking())?)
        }
    };
    loss.merge(lost);
    args.debug.name(stacks, first_new, loss)?;
    Ok(provenance)
}

/// The waits of all the files, one after another.
pub fn off_cpu(
    args: &Args,
    inputs: Vec<Input>,
    stacks: &mut Stacks,
) -> Result<(Weights, Loss, Box<Hosts>)> {
    let (mut rows, mut loss, mut hosts) = (Vec::new(), Loss::default(), Vec::new());
    let mut unpaired = Nanos::ZERO;
    for input in inputs {
        let mut waits = BlockedTime::new(args.input.window().span());
        let host = read(args, input, stacks, &mut waits, &mut loss)?.host;
        let OffCpu { profile: part, unpaired: left_out, uncounted } = waits.finish(stacks);
        loss.events = loss.events.saturating_add(uncounted);
        hosts.push((host, part.rows.len()));
        rows.extend(part.rows);
        unpaired += left_out;
    }
    if rows.is_empty() && !args.input.window().is_whole() {
        bail!("no thread waited between --from and --to");
    }
    if unpaired > Nanos::ZERO {
        loss.note(WhyNote::WaitsLeftOut { unpaired });
    }
    let profile = Profile { unit: Unit::Nanoseconds, rows };
    Ok((Weights { title: "Off-CPU time".into(), profile }, loss, hosts.into()))
}
