//! The kernel's own function profiler. It exists only at the top level of tracefs, and sees every thread.

use holdup_formats::trace_stat::{NAME_LENGTH, Reader};
use holdup_model::{FuncsNote, FunctionTable, HitCost, Name, Rows, Split};

use super::{Backend, Job, Setup, available, cost, probe};
use crate::tracefs::{Guard, Tracefs};
use crate::{CaptureError, Target, requirements};

const ENABLED: &str = "function_profile_enabled";
/// Each of these changes what the profiler sees, or shows that somebody is using function tracing.
const UNUSED: [&str; 6] = [
    ENABLED,
    "current_tracer",
    "set_ftrace_filter",
    "set_ftrace_notrace",
    "set_ftrace_pid",
    "tracing_thresh",
];

/// The kernel's options of the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProfilerOptions {
    pub sleep_time: bool,
    pub graph_time: bool,
}

pub struct ProfilerBackend {
    guard: Guard,
    setup: Setup,
    /// Names that the kernel's table cuts short.
    long_names: Vec<String>,
    per_cpu: bool,
    notes: Vec<FuncsNote>,
}

impl ProfilerBackend {
    pub fn start(job: &Job, options: ProfilerOptions) -> Result<Self, CaptureError> {
        let refuse = |why: &str| Err(CaptureError::Refused(why.into()));
        let tracefs = Tracefs::open()?;
        requirements::check(&[probe::profiler(&tracefs)])?;
        if !matches!(job.target, Target::All | Target::Launched(_)) {
            return refuse(
                "the kernel's profiler cannot tell threads apart; leave out the target, or --method",
            );
        }
        let mut guard = tracefs.top_level(&UNUSED)?;
        for (path, on) in
            [("options/sleep-time", options.sleep_time), ("options/graph-time", options.graph_time)]
        {
            if guard.has(path) {
                guard.set(path, if on { "1" } else { "0" })?;
            }
        }
        let notes = [
            (job.target != Target::All, FuncsNote::WholeSystem),
            (!options.sleep_time, FuncsNote::NoSleepTime),
            (!options.graph_time, FuncsNote::NoGraphTime),
        ];
        let names = job.kernel.iter().map(|function| function.name.clone());
        let mut backend = Self {
            guard,
            setup: Setup {
                method: "profiler",
                description: "the kernel's trace_stat".into(),
                functions: job.kernel.len(),
                cost: None,
            },
            long_names: names.filter(|name| name.len() >= NAME_LENGTH).collect(),
            per_cpu: job.detail.split == Some(Split::Cpu),
            notes: notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect(),
        };
        backend.setup.cost = backend.measure(job)?;
        available::filter(&mut backend.guard, &job.kernel, job.available.len())?;
        Ok(backend)
    }

    fn measure(&mut self, job: &Job) -> Result<Option<HitCost>, CaptureError> {
        let Some(function) = job.yardstick() else { return Ok(None) };
        available::filter(&mut self.guard, std::slice::from_ref(function), job.available.len())?;
        let before = cost::KernelTimes::take();
        self.begin()?;
        let added = cost::KernelTimes::take().added_since(before);
        self.stop()?;
        let inside = self.table()?.rows.get(cost::KERNEL_FUNCTION).and_then(|row| row.average());
        Ok(HitCost::measured(added, inside))
    }

    /// Gives a name that was cut short its ending back, unless several functions share the start.
    fn lengthen(&self, rows: Rows) -> Rows {
        let whole = |name: Name| {
            let is_cut = name.as_str().len() == NAME_LENGTH;
            let mut found =
                self.long_names.iter().filter(|long| is_cut && long.starts_with(name.as_str()));
            match found.next() {
                Some(first) if found.all(|other| other == first) => first.as_str().into(),
                Some(_) => format!("{}*", name.as_str()).into(),
                None => name,
            }
        };
        rows.into_iter().map(|(name, row)| (whole(name), row)).collect()
    }
}

impl Backend for ProfilerBackend {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Switching the profiler on also empties its tables.
    fn begin(&mut self) -> Result<(), CaptureError> {
        self.guard.set(ENABLED, "1")
    }

    fn stop(&mut self) -> Result<(), CaptureError> {
        self.guard.set(ENABLED, "0")
    }

    fn table(&mut self) -> Result<FunctionTable, CaptureError> {
        let mut reader = Reader::new(self.per_cpu);
        for file in self.guard.list("trace_stat")?.iter().filter(|f| f.starts_with("function")) {
            let text = self.guard.bytes(&format!("trace_stat/{file}"))?;
            reader
                .read(file, &mut &text[..])
                .map_err(CaptureError::of("cannot read trace_stat"))?;
        }
        let mut table = reader.finish();
        table.rows = self.lengthen(table.rows);
        table.parts =
            table.parts.into_iter().map(|(cpu, rows)| (cpu, self.lengthen(rows))).collect();
        self.notes.iter().for_each(|note| table.loss.note(note.clone()));
        Ok(table)
    }
}
