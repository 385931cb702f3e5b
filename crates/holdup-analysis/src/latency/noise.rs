//! The causes of a timerlat or osnoise latency, from the kernel's noise events.
//!
//! Each event gives its own time without that of what interrupted it, so the times add up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use holdup_model::{Hold, Name, Nanos, NoiseSource, Section, Step, StepKind, Timestamp};

/// osnoise reports in whole microseconds.
const ROUNDING: Nanos = Nanos::from_micros(1);

/// Something that had the CPU during a section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Noise {
    pub source: NoiseSource,
    pub name: Name,
    /// When it ended, from the section's start.
    pub until: Nanos,
    pub length: Nanos,
}

/// All of a section's noise. With the rest, it adds up to the section.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Noises {
    /// In the order in which they ended.
    pub events: Vec<Noise>,
    /// The time before the timer's interrupt came for which no event accounts.
    pub timer_late: Nanos,
}

impl Noises {
    /// `steps` are those of the section's CPU, from its start to its end.
    pub(super) fn of(section: &Section, steps: &[Step]) -> Self {
        let mut found = Self::default();
        if !matches!(section.hold, Hold::TimerIrq | Hold::TimerThread | Hold::Noise) {
            return found;
        }
        let mut spent = Nanos::ZERO;
        for step in steps.iter().filter(|step| step.kind != StepKind::Hole) {
            let until = (step.time - section.start()).min(section.length);
            match step.kind {
                // One that began before the section counts only for its part in it.
                StepKind::Noise(source, length) => {
                    let length = length.min(until).min(section.length - found.timer_late - spent);
                    let name = step.detail.clone().unwrap_or_default();
                    found.events.push(Noise { source, name, until, length });
                    spent += length;
                }
                StepKind::Measured(Hold::TimerIrq, late) => {
                    found.timer_late = late.min(until) - spent;
                }
                _ => {}
            }
        }
        found.events.retain(|noise| noise.length > Nanos::ZERO);
        found
    }

    /// Each thread's or handler's events summed, largest first.
    pub fn by_cause(&self) -> Vec<Noise> {
        let mut sums = BTreeMap::<_, Noise>::new();
        for noise in &self.events {
            let first = Noise { length: Nanos::ZERO, ..noise.clone() };
            sums.entry((noise.source, &noise.name)).or_insert(first).length += noise.length;
        }
        let mut sums: Vec<_> = sums.into_values().collect();
        sums.sort_by_key(|noise| Reverse(noise.length));
        sums
    }
}

/// When osnoise's longest interruption of a period ended. The period's summary gives only its length.
///
/// The event `sample_threshold` says. Without it, this is where noise fills most of such a stretch.
pub(super) fn end_of_longest(recent: &VecDeque<Step>, length: Nanos) -> Option<Timestamp> {
    let is_summary = |step: &&Step| matches!(step.kind, StepKind::Measured(Hold::Noise, _));
    let period: Vec<_> = recent.iter().rev().take_while(|step| !is_summary(step)).collect();
    let mut interruptions = period.iter().filter_map(|step| match step.kind {
        StepKind::Interruption(own) => Some((own, step.time)),
        _ => None,
    });
    if interruptions.clone().next().is_some() {
        return interruptions
            .find(|found| found.0.0.abs_diff(length.0) <= ROUNDING.0)
            .map(|found| found.1);
    }
    let noise = |step: &Step| match step.kind {
        StepKind::Noise(_, own) if own <= length + ROUNDING => Some(own),
        _ => None,
    };
    let ends = period.iter().enumerate().filter(|(_, step)| noise(step).is_some());
    let filled = ends.map(|(index, last)| {
        let inside = period[index..].iter().take_while(|step| last.time - step.time <= length);
        (inside.filter_map(|step| noise(step)).sum::<Nanos>(), last.time)
    });
    filled.max().filter(|(sum, _)| *sum + *sum > length).map(|(_, end)| end)
}
