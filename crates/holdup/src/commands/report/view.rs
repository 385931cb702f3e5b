//! Which views a file can give, and what to record for the others.

use std::fmt;

use clap::ValueEnum;
use holdup_formats::Kind;

use crate::input::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum View {
    /// What kept interrupts or preemption off, or a thread from waking
    Latency,
    /// Hits and times of functions
    Functions,
    /// Where a thread's wall time went, and the root cause of each wait
    Why,
    /// Weighted stacks, with their wakers where the file has them
    Stacks,
    /// Counts and times of system calls
    Syscalls,
    /// How many events of each kind
    Events,
}

impl View {
    /// The views that the start of a file shows to be possible, most useful first. Never empty.
    pub fn offered_by(input: &Input) -> Vec<Self> {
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
            Self::Stacks => {
                "record the events sched:sched_switch and sched:sched_waking with stacks, \
                 or samples with perf record -g"
            }
            Self::Syscalls => "record the events raw_syscalls:* or syscalls:*",
            Self::Events => "it takes a trace of events, not a summary",
        };
        anyhow::anyhow!("the file has nothing for the {self} view: {advice}")
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no view is hidden").get_name())
    }
}
