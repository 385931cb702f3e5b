//! The run itself: feeding the back end, printing intervals, and stopping if it costs too much.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdup_capture::Target;
use holdup_capture::funcs::{Backend, Job, ProfilerOptions};
use holdup_model::{Detail, FuncsNote, FunctionTable, Loss, Name, Nanos, list};
use holdup_render::{Format, FunctionsLayout, FunctionsReport, FunctionsRun};

use super::Selection;
use crate::is_closed_pipe;
use crate::live::{Collector, Stop};
use crate::output::write_stdout;

const OVERHEAD_CHECK: Duration = Duration::from_millis(250);
/// About what a uprobe costs, which is the dearest kind of hook.
const ASSUMED_COST: Nanos = Nanos::from_micros(5);
/// So many cost a few milliseconds, which is not worth a note.
const FEW_STRAY_HITS: u64 = 1000;

pub struct ProfilingOptions {
    pub detail: Detail,
    pub profiler: ProfilerOptions,
    pub layout: FunctionsLayout,
    /// The table of each interval of this length goes to standard output, in `interval_format`.
    pub interval: Option<Nanos>,
    pub interval_format: Format,
    /// In percent of a CPU.
    pub max_overhead: Option<f64>,
}

pub struct Profiling {
    backend: Box<dyn Backend>,
    options: ProfilingOptions,
    intervals: Periods,
    overhead_checks: Periods,
    started: Instant,
    /// It is set when the run stops.
    length: Duration,
    /// The user functions that should get times.
    timed: BTreeSet<Name>,
    notes: Loss,
    interval_error: Option<anyhow::Error>,
}

pub struct Profiled {
    pub report: FunctionsReport,
    pub longest_call: Nanos,
    /// Why an interval could not be printed. The report may still have somewhere to go.
    pub interval_error: Option<anyhow::Error>,
}

impl Profiling {
    pub fn start(selection: Selection, target: &Target, options: ProfilingOptions) -> Result<Self> {
        let Selection { method, user, return_probes, kernel, available, mut notes } = selection;
        let names = user.files.iter().flat_map(|file| &file.functions).map(|f| f.name.clone());
        let timed = names.filter(|name| !user.only_counted.contains(name)).collect();
        let (user, detail) = (user.files, options.detail);
        let job = Job { target: target.clone(), kernel, available, user, return_probes, detail };
        let mut backend = method.start(&job, options.profiler, &mut notes)?;
        if options.max_overhead.is_some() && backend.setup().cost.is_none() {
            notes.note(FuncsNote::CostAssumed { cost: ASSUMED_COST });
        }
        backend.begin()?;
        Ok(Self {
            backend,
            intervals: Periods::new(options.interval.map(Into::into)),
            overhead_checks: Periods::new(options.max_overhead.map(|_| OVERHEAD_CHECK)),
            options,
            started: Instant::now(),
            length: Duration::ZERO,
            timed,
            notes,
            interval_error: None,
        })
    }

    /// Detaches the hooks.
    pub fn finish(mut self) -> Result<Profiled> {
        let mut table = self.backend.table()?;
        let mut loss = std::mem::take(&mut self.notes);
        loss.merge(table.loss);
        table.loss = loss;
        let lacks_times =
            |name: &&Name| table.rows.get(*name).is_some_and(|row| row.total.is_none());
        let untimed: Vec<_> = self.timed.iter().filter(lacks_times).collect();
        if !untimed.is_empty() {
            table.loss.note(FuncsNote::LeftOutOfSight { functions: list(untimed) });
        }
        if table.stray_hits > hits(&table).max(FEW_STRAY_HITS) {
            table.loss.note(FuncsNote::StrayHits { hits: table.stray_hits });
        }
        Ok(Profiled {
            longest_call: table.longest().unwrap_or_default(),
            report: self.report(table, self.length, None),
            interval_error: self.interval_error,
        })
    }

    fn report(
        &self,
        table: FunctionTable,
        length: Duration,
        interval: Option<u64>,
    ) -> FunctionsReport {
        let setup = self.backend.setup();
        let run = FunctionsRun {
            method: setup.method,
            description: setup.description.clone(),
            functions: setup.functions,
            length: length.into(),
            cost: setup.cost,
            interval,
        };
        FunctionsReport::new(table, self.options.layout, Some(run))
    }

    fn print_interval(&mut self) -> Result<Option<Stop>> {
        let Some((table, length)) = self.intervals.take(&mut *self.backend)? else {
            return Ok(None);
        };
        let report = self.report(table, length, Some(self.intervals.ended));
        Ok(match write_stdout(&report, self.options.interval_format) {
            Ok(()) => None,
            Err(error) if is_closed_pipe(&error) => Some(Stop::OutputClosed),
            Err(error) => {
                self.interval_error = Some(error);
                Some(Stop::Failed)
            }
        })
    }

    fn check_overhead(&mut self) -> Result<Option<Stop>> {
        let Some((table, length)) = self.overhead_checks.take(&mut *self.backend)? else {
            return Ok(None);
        };
        // Two lost events are a call's entry and its return.
        let hits = hits(&table) + table.stray_hits + table.loss.events / 2;
        let cost = self.backend.setup().cost.map_or(ASSUMED_COST, |cost| cost.added);
        let percent = 100.0 * hits as f64 * Duration::from(cost).div_duration_f64(length);
        if self.options.max_overhead >= Some(percent) {
            return Ok(None);
        }
        let why = format!("the hits cost {percent:.0}% of a CPU, which is over --max-overhead");
        let after = self.started.elapsed().into();
        self.notes.note(FuncsNote::Stopped { after, why: why.clone() });
        Ok(Some(Stop::Limit(why)))
    }
}

impl Collector for Profiling {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let (source, tick) = self.backend.pause();
        (source, tick.min(self.intervals.left()).min(self.overhead_checks.left()))
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        self.backend.drain()?;
        match self.print_interval()? {
            None => self.check_overhead(),
            stop => Ok(stop),
        }
    }

    fn stop(&mut self) -> Result<()> {
        self.length = self.started.elapsed();
        Ok(self.backend.stop()?)
    }

    fn progress(&self) -> String {
        format!("profiling {} functions", self.backend.setup().functions)
    }
}

fn hits(table: &FunctionTable) -> u64 {
    table.rows.values().map(|row| row.hits).sum()
}

/// Gives the calls of each period of a length.
struct Periods {
    length: Duration,
    started: Instant,
    ended: u64,
    earlier: FunctionTable,
}

impl Periods {
    fn new(length: Option<Duration>) -> Self {
        Self {
            length: length.unwrap_or(Duration::MAX),
            started: Instant::now(),
            ended: 0,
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
        self.ended += 1;
        let length = std::mem::replace(&mut self.started, Instant::now()).elapsed();
        let earlier = std::mem::replace(&mut self.earlier, backend.table()?);
        Ok(Some((self.earlier.since(&earlier), length)))
    }
}
