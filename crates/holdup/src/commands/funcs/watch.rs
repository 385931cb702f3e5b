//! The run itself: feeding the back end, printing intervals, and stopping it if it costs too much.

use std::time::{Duration, Instant};

use anyhow::Result;
use holdup_capture::Target;
use holdup_capture::funcs::Backend;
use holdup_model::{FuncsNote, FunctionTable, Nanos};
use holdup_render::{Format, FunctionsReport, FunctionsRun};

use super::Args;
use crate::exit::{is_closed_pipe, notice};
use crate::live::Session;
use crate::output::{Outputs, write_stdout};

const OVERHEAD_CHECK: Duration = Duration::from_millis(250);

pub struct Finished {
    pub table: FunctionTable,
    pub run: FunctionsRun,
}

/// Gives the calls of each period of a length.
struct Periods {
    length: Duration,
    started: Instant,
    earlier: FunctionTable,
}

impl Periods {
    fn new(length: Option<Duration>) -> Self {
        Self {
            length: length.unwrap_or(Duration::MAX),
            started: Instant::now(),
            earlier: FunctionTable::default(),
        }
    }

    fn left(&self) -> Duration {
        self.length.saturating_sub(self.started.elapsed())
    }

    /// The period that has just ended, if one has.
    fn take(&mut self, backend: &mut dyn Backend) -> Result<Option<(FunctionTable, Duration)>> {
        if !self.left().is_zero() {
            return Ok(None);
        }
        let length = std::mem::replace(&mut self.started, Instant::now()).elapsed();
        let earlier = std::mem::replace(&mut self.earlier, backend.table()?);
        Ok(Some((self.earlier.since(&earlier), length)))
    }
}

pub fn run(
    args: &Args,
    outputs: &Outputs,
    session: &mut Session,
    mut backend: Box<dyn Backend>,
) -> Result<Finished> {
    backend.begin()?;
    let started = Instant::now();
    session.start()?;
    session.hurry();
    let overhead = follow(args, outputs, session, &mut *backend)?;
    let run = describe(&*backend, started.elapsed(), None);
    backend.stop()?;
    let mut table = backend.table()?;
    drop(backend);
    if let Some(percent) = overhead {
        let why = format!("the hits cost {percent:.0}% of a CPU, which is over --max-overhead");
        notice(format_args!("stopped profiling: {why}"));
        table.loss.note(FuncsNote::Stopped { after: run.length, why: why.to_string() });
        // The command runs on to its end, untraced.
        while matches!(session.target(), Target::Launched(_)) && session.wait(&[], Duration::MAX)? {
        }
    }
    Ok(Finished { table, run })
}

/// Returns when the run is over, or with the overhead if that is past the limit.
fn follow(
    args: &Args,
    outputs: &Outputs,
    session: &mut Session,
    backend: &mut dyn Backend,
) -> Result<Option<f64>> {
    let (mut intervals, mut number) = (Periods::new(args.interval.map(Into::into)), 0);
    let mut checks = Periods::new(args.max_overhead.map(|_| OVERHEAD_CHECK));
    loop {
        let (source, tick) = backend.pause();
        if !session.wait(source.as_slice(), tick.min(intervals.left()).min(checks.left()))? {
            return Ok(None);
        }
        backend.drain()?;
        if let Some((table, length)) = intervals.take(backend)? {
            number += 1;
            let run = describe(backend, length, Some(number));
            let report = FunctionsReport::new(table, args.table.layout(), Some(run));
            match write_stdout(&report, outputs.stdout.unwrap_or(Format::Text)) {
                Err(error) if is_closed_pipe(&error) => {
                    session.leave_command_running();
                    return Ok(None);
                }
                written => written?,
            }
        }
        if let Some((table, length)) = checks.take(backend)? {
            // Two lost events are a call's entry and its return.
            let hits = table.rows.values().map(|row| row.hits).sum::<u64>() + table.loss.events / 2;
            let cost = backend.setup().cost.map_or(Nanos::ZERO, |cost| cost.added);
            let percent = 100.0 * hits as f64 * Duration::from(cost).div_duration_f64(length);
            if args.max_overhead < Some(percent) {
                return Ok(Some(percent));
            }
        }
        if args.interval.is_none() {
            session.show(|| format!("profiling {} functions", backend.setup().functions));
        }
    }
}

fn describe(backend: &dyn Backend, length: Duration, interval: Option<u64>) -> FunctionsRun {
    let setup = backend.setup();
    FunctionsRun {
        method: setup.method,
        description: setup.description.clone(),
        functions: setup.functions,
        length: length.into(),
        cost: setup.cost,
        interval,
    }
}
