//! Sections in which a CPU could not respond: all of them ranked by site, and the worst explained.
//!
//! Sections come from a latency tracer's traces, from events, or ready-made from a live collector.

mod events;
mod explain;
mod frames;
mod interrupts;
mod noise;
#[cfg(test)]
mod tests;
mod traced;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_model::{
    Cpu, Heading, Histogram, Hold, LatencyNote, LatencySink, Loss, Name, Nanos, Section, Stacks,
    Step, StepKind,
};
use rustc_hash::FxHashMap;

use events::CpuEvents;
pub use explain::{Explained, Pause};
pub use frames::place_tick;
pub(crate) use frames::{culprit, interrupted};
use frames::{is_helper, without_tracer};
pub use interrupts::Nested;
pub use noise::{Noise, Noises};

/// The sections of one kind that started in one function and ended in one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub worst: Section,
    pub count: u64,
    pub total: Nanos,
    pub lengths: Histogram,
}

pub struct Latency {
    pub worst: Option<Explained>,
    /// Worst first.
    pub sites: Vec<Site>,
    /// One for each kind that is set apart.
    pub apart: Vec<Site>,
    pub stacks: Stacks,
    pub loss: Loss,
}

/// A collector and a tracer time one section to within this, or a tenth.
const SAME_SECTION: Nanos = Nanos::from_micros(20);

type SiteKey = (Hold, Option<Name>, Option<Name>);

#[derive(Default)]
pub struct Sections {
    stacks: Stacks,
    loss: Loss,
    sites: FxHashMap<SiteKey, Site>,
    worst: Option<Explained>,
    trace: Option<(Heading, Vec<Step>)>,
    cpus: BTreeMap<Cpu, CpuEvents>,
    /// Traces only explain sections that a collector has counted.
    is_live: bool,
}

impl Sections {
    /// For a run in which a collector sends every section, and a tracer may explain one of them.
    pub fn live() -> Self {
        Self { is_live: true, ..Self::default() }
    }

    pub fn add(&mut self, section: Section) {
        self.add_with_steps(section, |_| Vec::new());
    }

    fn add_with_steps(&mut self, mut section: Section, steps: impl Fn(&Section) -> Vec<Step>) {
        section.stack = without_tracer(&self.stacks, section.stack);
        let places = [&mut section.started_at, &mut section.ended_at];
        for (place, caller) in places.into_iter().zip(std::mem::take(&mut section.callers)) {
            if caller.is_some() && place.as_ref().is_none_or(is_helper) {
                *place = caller;
            }
        }
        if section.ended_at.as_ref().is_none_or(is_helper) {
            section.ended_at = culprit(&self.stacks, section.stack).or(section.ended_at);
        }
        if !section.hold.is_set_apart() && self.is_worse(&section) {
            self.worst = Some(Explained::new(section.clone(), &steps(&section)));
        }
        self.count(section);
    }

    fn is_worse(&self, section: &Section) -> bool {
        self.worst.as_ref().is_none_or(|worst| section.length > worst.section.length)
    }

    fn count(&mut self, section: Section) {
        let key = match section.hold {
            hold if hold.is_set_apart() => (hold, None, None),
            hold => (hold, section.started_at.clone(), section.ended_at.clone()),
        };
        let site = self.sites.entry(key).or_insert_with(|| Site {
            worst: section.clone(),
            count: 0,
            total: Nanos::ZERO,
            lengths: Histogram::default(),
        });
        site.count += 1;
        site.total += section.length;
        site.lengths.record(section.length);
        if section.length > site.worst.length {
            site.worst = section;
        }
    }

    /// How many sections there have been, those that are set apart too.
    pub fn counted(&self) -> u64 {
        self.sites.values().map(|site| site.count).sum()
    }

    /// How many sections there have been, and the longest.
    pub fn so_far(&self) -> (u64, Nanos) {
        let sites = self.sites.values().filter(|site| !site.worst.hold.is_set_apart());
        sites.fold((0, Nanos::ZERO), |all, site| (all.0 + site.count, all.1.max(site.worst.length)))
    }

    fn end_trace(&mut self) {
        for mut cpu in std::mem::take(&mut self.cpus).into_values() {
            if let Some(section) = cpu.finish() {
                self.add_with_steps(section, |section| cpu.steps_of(section));
            }
        }
        let Some((heading, steps)) = self.trace.take() else { return };
        let mut loss = Loss::default();
        let mut found = traced::explain(heading, steps, &self.stacks, &mut loss);
        let is_worst = if self.is_live && self.worst.is_some() {
            self.reconcile(&mut found)
        } else {
            self.count(found.section.clone());
            self.is_worse(&found.section)
        };
        if is_worst {
            self.worst = Some(found);
            self.loss.merge(loss);
        }
    }

    /// Whether the tracer's section is the worst. If the collector saw the same one, the tracer's
    /// figure stands, so that the report agrees with the saved trace.
    fn reconcile(&mut self, found: &mut Explained) -> bool {
        let traced = &mut found.section;
        let Some(site) = self.sites.values_mut().max_by_key(|site| site.worst.length) else {
            return true;
        };
        let seen = &mut site.worst;
        let margin = (traced.length.0 / 10).max(SAME_SECTION.0);
        if seen.cpu == traced.cpu && seen.length.0.abs_diff(traced.length.0) <= margin {
            found.hook_cost = traced.length - seen.length;
            site.total = site.total + traced.length - seen.length;
            seen.length = traced.length;
            // The tracer prints an address where a module has been unloaded since.
            if traced.started_at.as_ref().is_some_and(|name| name.as_str().starts_with("0x")) {
                traced.started_at.clone_from(&seen.started_at);
                traced.ended_at.clone_from(&seen.ended_at);
            }
            // Its stack lacks the innermost frames.
            if self.stacks.gap(seen.stack).is_none() {
                traced.stack = seen.stack;
            }
        } else if seen.length > traced.length {
            self.loss.note(LatencyNote::TracerMissedWorst { traced: traced.length });
            return false;
        }
        true
    }

    pub fn finish(mut self) -> Latency {
        self.end_trace();
        let mut sites: Vec<_> = self.sites.into_iter().collect();
        sites.sort_by(|a, b| {
            (Reverse(a.1.worst.length), &a.0).cmp(&(Reverse(b.1.worst.length), &b.0))
        });
        let sites = sites.into_iter().map(|(_, site)| site);
        let (apart, sites) = sites.partition(|site| site.worst.hold.is_set_apart());
        Latency { worst: self.worst, sites, apart, stacks: self.stacks, loss: self.loss }
    }
}

impl LatencySink for Sections {
    fn stacks(&mut self) -> &mut Stacks {
        &mut self.stacks
    }

    fn begin(&mut self, heading: Option<Heading>) {
        self.end_trace();
        self.trace = heading.map(|heading| (heading, Vec::new()));
    }

    fn step(&mut self, step: Step) {
        if let Some((_, steps)) = &mut self.trace {
            return steps.push(step);
        }
        let everywhere = step.cpu.is_none() && step.kind == StepKind::Hole;
        let mut cpus = std::mem::take(&mut self.cpus);
        let mut take = |events: &mut CpuEvents, step: Step| {
            if let Some(section) = events.step(&step, &self.stacks) {
                self.add_with_steps(section, |section| events.steps_of(section));
            }
            events.remember(step);
        };
        if everywhere {
            cpus.values_mut().for_each(|events| take(events, step.clone()));
        } else {
            take(cpus.entry(step.cpu.unwrap_or_default()).or_default(), step);
        }
        self.cpus = cpus;
    }
}
