//! The output formats, and the footer that says how far a report can be trusted.

use std::io::{self, Write};
use std::path::Path;

use holdup_model::{Loss, Unit};

use crate::style::{FAINT, WARNING};
use crate::{Hosts, Report, Weighted, flame, folded, json, page, perfetto, pprof};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Folded,
    FlameGraph,
    Page,
    Pprof,
    Perfetto,
    Parquet,
}

const ENDINGS: &[(&str, Format)] = &[
    (".json", Format::Json),
    (".folded", Format::Folded),
    (".svg", Format::FlameGraph),
    (".html", Format::Page),
    (".pb.gz", Format::Pprof),
    (".pftrace", Format::Perfetto),
    (".parquet", Format::Parquet),
];

impl Format {
    /// The format that a file's ending names. Any other ending is text.
    pub fn of(path: &Path) -> Self {
        let name = path.as_os_str().as_encoded_bytes();
        let known = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending.as_bytes()));
        known.map_or(Self::Text, |&(_, format)| format)
    }

    /// Whether the output itself says what was lost. If not, show [`Format::footer`] beside it.
    pub fn shows_loss(self) -> bool {
        matches!(self, Self::Text | Self::Json | Self::Page)
    }

    /// What was lost, and the share of the weight whose stacks are whole.
    pub fn footer(report: &dyn Report, out: &mut dyn Write) -> io::Result<()> {
        if !report.has_footer() {
            return Ok(());
        }
        // The events view draws its counts as stacks, and captured none.
        let whole = report.weighted().filter(|_| report.kind() != "events").and_then(|weighted| {
            let weight = if weighted.profile.unit == Unit::Nanoseconds { "time" } else { "total" };
            Some((weighted.profile.whole_share(weighted.stacks)?, weight))
        });
        write_loss(report.loss(), whole, out)
    }
}

/// The footer itself. `whole` is the share with whole stacks, and what it is a share of.
pub fn write_loss(loss: &Loss, whole: Option<(f64, &str)>, out: &mut dyn Write) -> io::Result<()> {
    for note in crate::notes::sentences(loss) {
        writeln!(out, "{WARNING}Note:{WARNING:#} {note}")?;
    }
    let style = if loss.events == 0 { FAINT } else { WARNING };
    let plural = if loss.events == 1 { "" } else { "s" };
    write!(out, "{style}Lost: {} event{plural}.", loss.events)?;
    if let Some((share, of)) = whole {
        // Rounded down, so that 100% means all.
        write!(out, " Whole stacks: {:.1}% of the {of}.", (share * 1000.0).floor() / 10.0)?;
    }
    writeln!(out, "{style:#}")
}

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("this {kind} report has no {shape} to write in that format; use .json or text")]
    Shape { kind: &'static str, shape: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn write(report: &dyn Report, format: Format, out: &mut dyn Write) -> Result<(), RenderError> {
    match format {
        Format::Text => {
            report.text(out)?;
            Format::footer(report, out)?;
        }
        Format::Json => {
            serde_json::to_writer(&mut *out, &json::document(report)).map_err(io::Error::from)?;
            writeln!(out)?;
        }
        Format::Folded if let Some(changes) = report.changes() => changes.folded(out)?,
        Format::FlameGraph if let Some(changes) = report.changes() => changes.flame_graph(out)?,
        Format::Folded => folded::write(&weighted(report)?, out)?,
        Format::FlameGraph => flame::write(&weighted(report)?, out)?,
        Format::Page => page::write(report, out)?,
        Format::Pprof => write_pprof(report, &[], out)?,
        Format::Perfetto => {
            let missing = RenderError::Shape { kind: report.kind(), shape: "timeline" };
            let (timeline, stacks) = report.timeline().ok_or(missing)?;
            perfetto::write(&timeline, stacks, out)?;
        }
        Format::Parquet => {
            let missing = RenderError::Shape { kind: report.kind(), shape: "table of causes" };
            let notes = crate::notes::sentences(report.loss());
            out.write_all(&crate::write_parquet(report.table().ok_or(missing)?, &notes)?)?;
        }
    }
    Ok(())
}

/// As [`write`], with a `host` label on each sample.
pub fn write_pprof(
    report: &dyn Report,
    hosts: &Hosts,
    out: &mut dyn Write,
) -> Result<(), RenderError> {
    Ok(pprof::write(&weighted(report)?, hosts, &crate::notes::sentences(report.loss()), out)?)
}

fn weighted(report: &dyn Report) -> Result<Weighted<'_>, RenderError> {
    report.weighted().ok_or(RenderError::Shape { kind: report.kind(), shape: "stacks" })
}
