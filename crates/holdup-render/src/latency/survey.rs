//! All the sections, as text: how they were measured, their lengths, and their sites.

use std::collections::BTreeMap;
use std::io::{self, Write};

use holdup_analysis::latency::{Latency, Site};
use holdup_model::{Histogram, Hold};

use super::{LatencyRun, words};
use crate::histogram;
use crate::style::STRONG;

const SITES: usize = 10;

pub fn method(run: &LatencyRun, out: &mut dyn Write) -> io::Result<()> {
    let LatencyRun { tracer, threshold, duration, cpus, .. } = run;
    let noun = if cpus.contains([',', '-']) { "CPUs" } else { "CPU" };
    write!(out, "Watched {noun} {cpus} for {duration} with ")?;
    let Some(period) = run.period else { return writeln!(out, "the kernel's {tracer} tracer.\n") };
    writeln!(out, "a timer every {period}.")?;
    writeln!(
        out,
        "It is sure to see interrupts off for over {}, and a reschedule held off for over {}.\n\
         Lengths are lower bounds, and where a section started is not known.\n",
        *threshold + period,
        *threshold + period + period,
    )
}

/// The lengths of each kind of section.
pub fn lengths(sites: &[Site]) -> BTreeMap<Hold, Histogram> {
    let mut kinds = BTreeMap::<_, Histogram>::new();
    sites.iter().for_each(|site| kinds.entry(site.worst.hold).or_default().merge(&site.lengths));
    kinds
}

fn sections(count: u64) -> String {
    format!("{count} section{}", if count == 1 { "" } else { "s" })
}

pub fn write(latency: &Latency, run: Option<&LatencyRun>, out: &mut dyn Write) -> io::Result<()> {
    let over = run.map(|run| format!(" over {}", run.threshold)).unwrap_or_default();
    if latency.sites.is_empty() {
        writeln!(out, "{STRONG}No section{over} was found.{STRONG:#}\n")?;
    } else if run.is_some() || latency.sites.iter().map(|site| site.count).sum::<u64>() > 1 {
        let kinds = lengths(&latency.sites);
        for (&hold, lengths) in &kinds {
            let count = sections(lengths.buckets().map(|bucket| bucket.1).sum());
            writeln!(out, "{STRONG}{}{STRONG:#}: {count}{over}", words::title(hold))?;
            histogram::write(lengths, out)?;
            writeln!(out)?;
        }
        ranking(&latency.sites, kinds.len() > 1, out)?;
    }
    if !latency.apart.is_empty() {
        writeln!(out, "{STRONG}Set apart{STRONG:#}, since no kernel code can be blamed")?;
        for Site { worst, count, .. } in &latency.apart {
            writeln!(out, "  {}: {count}, up to {}", words::title(worst.hold), worst.length)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn ranking(sites: &[Site], show_kind: bool, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{STRONG}Sites{STRONG:#}, worst first")?;
    writeln!(out, "  {STRONG}{:>7}  {:>7}  {:>7}  Where{STRONG:#}", "Longest", "Count", "Total")?;
    for Site { worst, count, total, .. } in sites.iter().take(SITES) {
        let place = match (&worst.started_at, &worst.ended_at) {
            (Some(start), Some(end)) if start != end => format!("{start} to {end}"),
            (_, Some(place)) | (Some(place), _) => place.to_string(),
            _ => format!("not recorded; the longest was on CPU {}", worst.cpu),
        };
        let kind = Some(words::title(worst.hold)).filter(|_| show_kind);
        let kind = kind.map(|title| format!(" ({})", title.to_lowercase())).unwrap_or_default();
        writeln!(out, "  {:>7}  {count:>7}  {total:>7}  {place}{kind}", worst.length)?;
    }
    if sites.len() > SITES {
        writeln!(out, "  and {} more, which --json lists", sites.len() - SITES)?;
    }
    writeln!(out)
}
