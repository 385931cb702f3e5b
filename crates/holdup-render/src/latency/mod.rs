//! The `latency` report: the worst section explained, and the others ranked by site.

mod json;
mod survey;
mod words;
mod worst;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use holdup_analysis::latency::{Latency, Site};
use holdup_model::{
    Label, Loss, Name, Nanos, Profile, Slice, StackId, Stacks, Timeline, Tone, Track, Unit,
    WeightedStack,
};
use serde_json::Value;

use crate::{Folding, Report, Weighted};

/// How a live run was made.
#[derive(Clone)]
pub struct LatencyRun {
    /// The kernel's name for what was measured.
    pub tracer: &'static str,
    /// `None` for the tracer method.
    pub period: Option<Nanos>,
    pub functions: bool,
    pub threshold: Nanos,
    pub duration: Nanos,
    /// As a list such as `0-3,6`.
    pub cpus: String,
}

impl LatencyRun {
    fn method(&self) -> &'static str {
        if self.period.is_some() { "timer" } else { "tracer" }
    }
}

pub struct LatencyReport {
    pub latency: Latency,
    pub run: Option<LatencyRun>,
}

impl LatencyReport {
    /// Zero if no section was found.
    pub fn worst(&self) -> Nanos {
        self.latency.worst.as_ref().map_or(Nanos::ZERO, |worst| worst.section.length)
    }
}

impl Report for LatencyReport {
    fn kind(&self) -> &'static str {
        "latency"
    }

    fn loss(&self) -> &Loss {
        &self.latency.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(run) = &self.run {
            survey::method(run, out)?;
        }
        survey::write(&self.latency, self.run.as_ref(), out)?;
        match &self.latency.worst {
            Some(found) => worst::write(found, &self.latency.stacks, self.run.as_ref(), out),
            None => Ok(()),
        }
    }

    fn json(&self) -> Value {
        crate::json::value(json::Document::of(self))
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        let row = |site: &Site| WeightedStack {
            value: site.total.0,
            count: Some(site.count),
            comm: site.worst.comm.clone(),
            tid: Some(site.worst.tid),
            stack: site.worst.stack,
            waker: None,
        };
        let sites = &self.latency.sites;
        let has_stacks = sites.is_empty() || sites.iter().any(|s| s.worst.stack != StackId::EMPTY);
        has_stacks.then(|| Weighted {
            title: "Time in sections",
            stacks: &self.latency.stacks,
            profile: Cow::Owned(Profile {
                unit: Unit::Nanoseconds,
                rows: sites.iter().map(row).collect(),
            }),
            folding: Folding::default(),
        })
    }

    fn timeline(&self) -> Option<(Timeline, &Stacks)> {
        let mut timeline = Timeline::default();
        let Some(found) = &self.latency.worst else {
            return Some((timeline, &self.latency.stacks));
        };
        let section = &found.section;
        let mut labels = rustc_hash::FxHashMap::default();
        let mut slice = |name: Name, tone, stack, at: Nanos, length: Nanos| {
            let label = *labels.entry(Label { name, tone, stack }).or_insert_with_key(|label| {
                timeline.labels.push(label.clone());
                timeline.labels.len() as u32 - 1
            });
            Slice { start: section.start() + at, end: section.start() + at + length, label }
        };
        let name = words::kind(section.hold).into();
        let whole = vec![slice(name, Tone::Blocked, section.stack, Nanos::ZERO, section.length)];
        let longest = found.pauses.iter().map(|pause| pause.length).max();
        let gaps = found.pauses.iter().map(|pause| {
            let tone = if Some(pause.length) == longest { Tone::Alert } else { Tone::Plain };
            let name = pause.place.clone().unwrap_or_else(|| words::UNTRACED.into());
            slice(name, tone, StackId::EMPTY, pause.at, pause.length)
        });
        let mut gaps: Vec<_> = gaps.collect();
        if let late @ Nanos(1..) = found.noises.timer_late
            && !found.noises.events.is_empty()
        {
            gaps.push(slice(
                words::TIMER_LATE.into(),
                Tone::Plain,
                StackId::EMPTY,
                Nanos::ZERO,
                late,
            ));
        }
        let nested = found.nested.iter().map(|nested| {
            slice(nested.name.clone(), Tone::Running, StackId::EMPTY, nested.at, nested.length)
        });
        let nested = nested.collect();
        // An interrupt lies inside a thread's time, so each kind of noise has a track of its own.
        let mut noises = BTreeMap::<_, (Nanos, Vec<Slice>)>::new();
        for noise in &found.noises.events {
            let (reached, slices) = noises.entry(words::noise_kind(noise.source)).or_default();
            let at = (noise.until - noise.length).max(std::mem::replace(reached, noise.until));
            slices.push(slice(
                noise.name.clone(),
                Tone::Running,
                StackId::EMPTY,
                at,
                noise.until - at,
            ));
        }
        let noises = noises.into_iter().map(|(kind, track)| (format!("Noise: {kind}"), track.1));
        let tracks = [
            (format!("CPU {}: {}", section.cpu, section.comm.as_str()), whole),
            ("Gaps".into(), gaps),
            ("Interrupts".into(), nested),
        ];
        timeline.tracks =
            (tracks.into_iter().chain(noises).filter(|(_, slices)| !slices.is_empty()))
                .map(|(name, slices)| Track { name: name.into(), slices, ..Track::default() })
                .collect();
        Some((timeline, &self.latency.stacks))
    }
}
