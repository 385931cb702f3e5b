//! What kinds of record a trace holds, which decides the views that it can give.

use crate::{Body, Header, Record, RecordSink, SwitchSurvey};

const LATENCY_TRACERS: [&str; 9] = [
    "irqsoff",
    "preemptoff",
    "preemptirqsoff",
    "wakeup",
    "wakeup_rt",
    "wakeup_dl",
    "timerlat",
    "osnoise",
    "hwlat",
];

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The first header.
    pub header: Option<Header>,
    pub records: u64,
    /// The records that only say that others are missing.
    pub gaps: u64,
    /// function_graph records.
    pub calls: u64,
    /// The function tracer's records.
    pub hits: u64,
    /// preemptirq events, and the entries of the timerlat, osnoise and hwlat tracers.
    pub latencies: u64,
    /// `sched_switch` events.
    pub switches: u64,
    pub of_switches: SwitchSurvey,
    /// perf's own records of switches, which have neither stacks nor wakers.
    pub bare_switches: u64,
    pub syscalls: u64,
    pub stacks: u64,
}

impl Survey {
    /// Whether the trace shows when a wait ends, and not only when it begins.
    pub fn times_waits(&self) -> bool {
        self.switches > 0 && (self.bare_switches > 0 || !self.of_switches.has_only_switch_outs())
    }

    pub fn has_latency_tracer(&self) -> bool {
        let tracer = self.header.as_ref().and_then(|header| header.tracer.as_ref());
        tracer.is_some_and(|tracer| LATENCY_TRACERS.contains(&tracer.as_str()))
    }
}

impl RecordSink for Survey {
    fn header(&mut self, header: &Header) {
        self.header.get_or_insert_with(|| header.clone());
    }

    fn record(&mut self, record: &Record<'_>) {
        self.records += u64::from(!matches!(record.body, Body::Change(_) | Body::Callers(_)));
        *match record.body {
            Body::Enter { .. } | Body::Leaf { .. } | Body::Exit { .. } => &mut self.calls,
            Body::Lost { .. } | Body::Elided | Body::BufferStarted => {
                self.of_switches.lose_track();
                &mut self.gaps
            }
            Body::Function { .. } => &mut self.hits,
            Body::Stack { .. } | Body::Callers(_) => &mut self.stacks,
            Body::Switched { .. } => &mut self.bare_switches,
            Body::Syscalls { .. } => &mut self.syscalls,
            Body::Event(event) => match event.name {
                b"sched_switch" => {
                    self.of_switches.add(&event, &record.context);
                    &mut self.switches
                }
                b"irq_disable" | b"preempt_disable" | b"timerlat" | b"osnoise" | b"hwlat" => {
                    &mut self.latencies
                }
                name if name.starts_with(b"sys_exit") => &mut self.syscalls,
                _ => return,
            },
            _ => return,
        } += 1;
    }
}
