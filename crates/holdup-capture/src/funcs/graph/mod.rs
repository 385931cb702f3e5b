//! function_graph, read as binary pages together with the scheduler's and the interrupts' events.

mod new_ids;
mod pages;
mod settings;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use holdup_formats::{Body, Calls, Decoder, Record, RecordSink};
use holdup_model::{CallSink, FuncsNote, FunctionTable, HitCost};

use super::{Backend, Job, Setup, available, cost};
use crate::tracefs::Guard;
use crate::{CaptureError, Target};
use new_ids::NewIds;
use pages::Pages;

/// The buffers hold several times what a CPU can write in this time.
const TICK: Duration = Duration::from_millis(10);

pub struct GraphBackend<A> {
    /// Before the guard, as its files must be closed first.
    pages: Pages,
    guard: Guard,
    decoder: Decoder,
    calls: FromExec<Calls<A>>,
    /// The kernel had more pages than the last `drain` took.
    behind: bool,
    new_ids: NewIds,
    setup: Setup,
    note: Option<FuncsNote>,
}

/// A launched command runs holdup's code until its exec.
struct FromExec<S> {
    sink: S,
    waiting: bool,
}

impl<S: RecordSink> RecordSink for FromExec<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) {
        self.waiting &= match record.body {
            Body::Event(event) => event.name != b"sched_process_exec",
            body => !matches!(body, Body::Lost { .. }),
        };
        if !self.waiting {
            self.sink.record(record);
        }
    }
}

impl<A: CallSink> GraphBackend<A> {
    /// `analysis` makes what turns calls into a table: one for the cost, and one for the run.
    pub fn start(job: &Job, analysis: impl Fn() -> A) -> Result<Self, CaptureError> {
        settings::check(&job.target)?;
        let mut guard = settings::claim()?;
        let decoder = settings::events(&mut guard)?;
        let first = job.yardstick().map_or(&job.kernel[..], std::slice::from_ref);
        available::filter(&mut guard, first, job.available.len())?;
        let before = cost::KernelTimes::take();
        guard.set("current_tracer", settings::TRACER)?;
        let description = "function_graph and sched_switch".into();
        let mut backend = Self {
            pages: Pages::open(&guard)?,
            guard,
            decoder,
            calls: FromExec { sink: Calls::new(analysis()), waiting: false },
            behind: false,
            new_ids: NewIds::watch(&job.target),
            setup: Setup { method: "graph", description, functions: job.kernel.len(), cost: None },
            note: matches!(job.target, Target::Cgroup(_))
                .then_some(FuncsNote::CgroupMembersAtStart),
        };
        if job.yardstick().is_some() {
            backend.setup.cost = backend.measure(before)?;
        }
        backend.calls = FromExec {
            sink: Calls::new(analysis()),
            waiting: matches!(job.target, Target::Launched(_)),
        };
        settings::follow(&mut backend.guard, &job.target)?;
        available::filter(&mut backend.guard, &job.kernel, job.available.len())?;
        Ok(backend)
    }

    fn measure(&mut self, before: cost::KernelTimes) -> Result<Option<HitCost>, CaptureError> {
        self.begin()?;
        let added = cost::KernelTimes::take().added_since(before);
        self.stop()?;
        let inside = self.table()?.rows.get(cost::KERNEL_FUNCTION).and_then(|row| row.min());
        Ok(HitCost::measured(added, inside))
    }
}

impl<A: CallSink> Backend for GraphBackend<A> {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn begin(&mut self) -> Result<(), CaptureError> {
        self.guard.set("tracing_on", "1")
    }

    fn pause(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        (None, if self.behind { Duration::ZERO } else { TICK })
    }

    fn drain(&mut self) -> Result<(), CaptureError> {
        self.behind = self.pages.drain(false, &mut self.decoder, &mut self.calls)?;
        self.new_ids.follow(&mut self.guard)
    }

    fn stop(&mut self) -> Result<(), CaptureError> {
        self.guard.set("tracing_on", "0")?;
        while self.pages.drain(true, &mut self.decoder, &mut self.calls)? {}
        Ok(())
    }

    fn table(&mut self) -> Result<FunctionTable, CaptureError> {
        let mut table = self.calls.sink.sink.table();
        table.loss.events += self.pages.lost(&self.guard);
        if table.loss.events > 0 {
            table.loss.note(FuncsNote::GraphOverrun);
        }
        self.note
            .clone()
            .into_iter()
            .chain(self.new_ids.note())
            .for_each(|note| table.loss.note(note));
        Ok(table)
    }
}
