//! `holdup trace`: system calls as lines, as a summary, or both.

mod args;
mod events;
mod pipeline;
mod printer;

use std::io::{self, BufWriter, IsTerminal, Write};

use anstream::StripStream;
use anyhow::{Context, Result};
use holdup_capture::trace::{Trace, TraceOptions};
use holdup_formats::EventFormat;
use holdup_model::{Loss, Nanos, Timestamp};
use holdup_pipeline::live::Session;
use holdup_render::{Format, FrameStyle, LineWriter, SyscallsReport};

pub use self::args::Args;
use self::pipeline::Pipeline;
use self::printer::{Printed, Printer};
use crate::exit::{Outcome, is_closed_pipe, notice};
use crate::live;
use crate::output::{Destination, Outputs};

/// How long lines wait for an earlier call to end: for a person, and for a file or a program.
const PATIENCE: [Nanos; 2] = [Nanos::from_millis(500), Nanos::from_millis(3_000)];
const BUFFER: usize = 256 << 10;

/// Takes the files that get lines out of `outputs`. Those that stay get the summary.
fn line_files(args: &Args, outputs: &mut Outputs) -> Vec<(Format, Destination)> {
    let takes_lines =
        |format| !args.summary_only() && matches!(format, Format::Text | Format::Json);
    outputs.files.extract_if(.., |file| takes_lines(file.0)).collect()
}

pub fn run(args: &Args) -> Result<Outcome> {
    let (tracee, events) = (args.tracee()?, args.events()?);
    let mut outputs = args.output.open()?.without_timeline()?;
    let files = line_files(args, &mut outputs);
    let stream = outputs.stdout.filter(|_| !args.summary_only());
    let pictures = outputs.formats().any(|format| !matches!(format, Format::Text | Format::Json));
    let sums = args.summary_only() || args.with_summary || pictures;
    let options = args.options(&events, stream.is_some() || !files.is_empty(), sums, pictures)?;
    outputs.stdout = outputs.stdout.filter(|_| args.summary_only() || args.with_summary);

    let plan = Plan { options, tracepoints: events.tracepoints, outputs, files, stream, sums };
    live::run(tracee, args.stop.limit, |session| trace(args, plan, session))
}

/// What the arguments ask for, and where each part goes.
struct Plan {
    options: TraceOptions,
    tracepoints: Vec<EventFormat>,
    /// These get the summary.
    outputs: Outputs,
    /// These get the lines, as does the standard stream for the format `stream`.
    files: Vec<(Format, Destination)>,
    stream: Option<Format>,
    sums: bool,
}

fn trace(args: &Args, plan: Plan, session: &mut Session) -> Result<Outcome> {
    let Plan { options, tracepoints, outputs, files, stream, sums } = plan;
    let pending = files.iter().map(|(_, file)| file.begin()).collect::<Result<Vec<_>>>()?;
    let mut sinks: Vec<(Format, Box<dyn Write + Send>)> = Vec::new();
    for ((format, _), file) in files.iter().zip(&pending) {
        sinks.push((*format, Box::new(file.file()?)));
    }
    let on_terminal = match stream {
        Some(Format::Json) => {
            sinks.push((Format::Json, Box::new(io::stdout())));
            io::stdout().is_terminal()
        }
        Some(format) => {
            sinks.push((format, Box::new(io::stderr())));
            io::stderr().is_terminal()
        }
        None => false,
    };
    if on_terminal {
        session.hide_status();
    }

    let mut trace = Trace::start(session.target(), &options)?;
    if !sums {
        trace.use_epochs();
    }
    let origin = if args.time { Timestamp(0) } else { trace.started() };
    let frames = if args.wants_stacks() {
        args.layout().frames
    } else {
        FrameStyle { limit: Some(0), sources: false }
    };
    let writer = |(format, sink)| {
        let buffered: Box<dyn Write + Send> = Box::new(BufWriter::with_capacity(BUFFER, sink));
        LineWriter::new(buffered, format == Format::Json, frames, origin)
    };
    let printer = Printer::spawn(sinks.into_iter().map(writer).collect(), tracepoints)?;
    let mut pipeline =
        Pipeline::new(trace, printer, PATIENCE[usize::from(!on_terminal)], args.max_events);
    session.run(&mut pipeline)?;
    let (printer, summary, mut loss) = pipeline.finish();

    let printed = printer.finish().context("cannot write the lines");
    if printed.as_ref().is_err_and(is_closed_pipe) && !pending.is_empty() {
        pending.into_iter().try_for_each(|file| file.commit())?;
        notice("the output was closed, so the files end there too");
        return Ok(Outcome::default());
    }
    let Printed { mut writers, stacks, loss: unnamed, longest, whole } = printed?;
    loss.merge(unnamed);
    if !sums {
        footer(&loss, Some(whole).filter(|_| args.wants_stacks()));
    }
    let report = SyscallsReport::new(summary, stacks, loss, args.layout());
    for ((format, file), writer) in files.iter().zip(&mut writers).filter(|_| args.with_summary) {
        let out: &mut dyn Write = writer.out();
        holdup_render::write(&report, *format, &mut StripStream::new(&mut *out))
            .with_context(|| file.failure())?;
        out.flush().with_context(|| file.failure())?;
    }
    pending.into_iter().try_for_each(|file| file.commit())?;
    if sums {
        outputs.write(&report)?;
    }
    Ok(args.gate.judge(longest.max(report.worst()), Outcome::default()))
}

/// Lines alone have no report to end with.
fn footer(loss: &Loss, whole: Option<(u64, u64)>) {
    let share =
        whole.filter(|&(all, _)| all > 0).map(|(all, whole)| (whole as f64 / all as f64, "lines"));
    let _ = holdup_render::write_loss(loss, share, &mut anstream::stderr());
}
