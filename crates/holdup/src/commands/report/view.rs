//! Which views a file can give, and what to record for the others.

use std::cmp::Reverse;
use std::fmt;

use clap::ValueEnum;
use holdup_formats::Kind;
use holdup_model::{FileNote, Loss, Name};
use holdup_pipeline::input::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum View {
    /// What kept interrupts or preemption off, or a thread from waking
    Latency,
    /// Hits and times of functions
    Functions,
    /// Where a thread's wall time went, and the root cause of each wait
    Why,
    /// What is different about a server's slow requests
    Requests,
    /// Weighted stacks, with their wakers where the file has them
    Stacks,
    /// Counts and times of system calls
    Syscalls,
    /// How many events of each kind
    Events,
}

impl View {
    /// The allowed view that most of the files would have by themselves, whatever their order.
    pub fn best_for(inputs: &[Input], is_allowed: impl Fn(&Self) -> bool) -> Option<Self> {
        let best = |input| Self::offered_by(input).into_iter().find(&is_allowed);
        let own: Vec<_> = inputs.iter().filter_map(best).collect();
        // A file that has nothing else is no reason to only count the others' events.
        let votes = |view| own.iter().filter(|&&own| own == view && view != Self::Events).count();
        own.iter().copied().min_by_key(|&view| (Reverse(votes(view)), view))
    }

    /// The views that the start of a file shows to be possible, most useful first. Never empty.
    fn offered_by(input: &Input) -> Vec<Self> {
        let survey = &input.survey;
        match input.kind {
            Kind::TraceStat | Kind::Json => vec![Self::Functions],
            Kind::Recording => vec![Self::Why, Self::Stacks],
            Kind::Summed(_) => vec![Self::Stacks],
            Kind::FtraceText | Kind::TraceDat | Kind::PerfData | Kind::PerfText => {
                // A single event spans no time to explain.
                let has_waits = survey.switches > 0 && survey.records > 1;
                let views = [
                    (Self::Latency, survey.has_latency_tracer()),
                    (Self::Functions, survey.calls > 0),
                    (Self::Latency, survey.latencies > 0),
                    (Self::Functions, survey.hits > survey.switches),
                    (Self::Why, has_waits),
                    (Self::Stacks, has_waits),
                    (Self::Functions, survey.hits > 0),
                    (Self::Syscalls, survey.syscalls > 0),
                    (Self::Stacks, survey.stacks > 0),
                    (Self::Why, survey.bare_switches > 1),
                    (Self::Events, true),
                ];
                views.into_iter().filter_map(|(view, possible)| possible.then_some(view)).collect()
            }
        }
    }

    /// The error for a file that turned out to lack what this view is made from.
    pub fn lacking(self) -> anyhow::Error {
        let advice = match self {
            Self::Latency => {
                "record with a latency tracer (irqsoff, preemptoff, wakeup, timerlat, osnoise, \
                 hwlat), or with the events preemptirq:*"
            }
            Self::Functions => "record with the function_graph or the function tracer",
            Self::Why => "record the events sched:sched_switch and sched:sched_waking",
            Self::Requests => "use holdup record --requests on a server that has clients",
            Self::Stacks => {
                "record the events sched:sched_switch and sched:sched_waking with stacks, \
                 or samples with perf record -g"
            }
            Self::Syscalls => {
                "use holdup record --syscalls, or record the events raw_syscalls:* or syscalls:*"
            }
            Self::Events => "it takes a trace of events, not a summary",
        };
        anyhow::anyhow!("the file has nothing for the {self} view: {advice}")
    }
}

/// Which files have added to a view, so that none is dropped in silence.
#[derive(Default)]
pub struct Contributions {
    files: usize,
    total: u64,
    left_out: Vec<Name>,
}

impl Contributions {
    /// `total` is how much the view has been given so far, with this file.
    pub fn add(&mut self, file: Name, total: u64) {
        self.files += 1;
        if std::mem::replace(&mut self.total, total) == total {
            self.left_out.push(file);
        }
    }

    /// Fails if no file had anything.
    pub fn finish(self, view: View, loss: &mut Loss) -> anyhow::Result<()> {
        anyhow::ensure!(self.total > 0, view.lacking());
        for file in self.left_out {
            loss.note(FileNote::NothingForView { file, view: view.to_string() });
        }
        // The order of the files must not show.
        if self.files > 1 {
            loss.notes.sort_by_cached_key(holdup_render::notes::words);
        }
        Ok(())
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no view is hidden").get_name())
    }
}
