//! The `latency` report as JSON. The top-level keys describe the worst section.

use holdup_analysis::latency::{self, Explained, Nested, Noise, Pause};
use holdup_model::{Hold, Name, NoiseSource, Section, Stacks};
use serde::Serialize;

use super::{LatencyReport, LatencyRun, survey, words, worst};
use crate::histogram;
use crate::json::{Frame, Text, frames};

/// A function trace has a gap for every call.
const GAPS: usize = 100;

#[derive(Serialize)]
pub(super) struct Document<'a> {
    #[serde(flatten)]
    worst: Worst<'a>,
    #[serde(flatten)]
    run: Option<Run<'a>>,
    sites: Vec<Site<'a>>,
    set_apart: Vec<Site<'a>>,
    histogram: Vec<Bucket>,
}

/// The default stands for a run in which no section was over the threshold.
#[derive(Default, Serialize)]
struct Worst<'a> {
    tracer: Option<&'a str>,
    latency_us: u64,
    cpu: Option<u32>,
    comm: Option<&'a str>,
    pid: Option<u32>,
    started_at: Option<Text>,
    ended_at: Option<Text>,
    stack: Vec<Frame<'a>>,
    gaps: Vec<Gap<'a>>,
    #[serde(flatten)]
    explanation: Option<Explanation<'a>>,
}

#[derive(Serialize)]
struct Explanation<'a> {
    headline: String,
    advice: Option<String>,
    section: &'static str,
    at_most_us: u64,
    holder: Option<Text>,
    kernel: Option<&'a str>,
    interrupts: Vec<Interrupt<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    noise: Vec<NoiseCause>,
    waker_stack: Vec<Frame<'a>>,
    traced_calls: u64,
    unseen_us: u64,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct Gap<'a> {
    us: u64,
    after: Text,
    before: Text,
    /// The gap that stands for a whole section without traced steps has none.
    #[serde(flatten)]
    steps: Option<Steps<'a>>,
}

#[derive(Serialize)]
struct Steps<'a> {
    function: Option<&'a str>,
    at_us: u64,
    after_args: Option<&'a str>,
    after_caller: Option<&'a str>,
    before_args: Option<&'a str>,
    before_caller: Option<&'a str>,
    flags: Vec<&'static str>,
}

#[derive(Serialize)]
struct Interrupt<'a> {
    name: &'a str,
    level: &'static str,
    at_us: u64,
    us: u64,
}

#[derive(Serialize)]
struct NoiseCause {
    kind: &'static str,
    name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    ns: u64,
}

#[derive(Serialize)]
struct Run<'a> {
    method: &'static str,
    threshold_us: u64,
    period_us: Option<u64>,
    duration_ns: u64,
    cpus: &'a str,
}

#[derive(Serialize)]
struct Site<'a> {
    started_at: Text,
    ended_at: Text,
    count: u64,
    max_us: u64,
    total_us: u64,
    section: &'static str,
    cpu: u32,
    comm: &'a str,
    pid: u32,
    stack: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Bucket {
    section: &'static str,
    title: &'static str,
    from_us: u64,
    to_us: u64,
    from_ns: u64,
    to_ns: u64,
    count: u64,
}

impl<'a> Document<'a> {
    pub fn of(report: &'a LatencyReport) -> Self {
        let (latency, run) = (&report.latency, report.run.as_ref());
        let stacks = &latency.stacks;
        let sites =
            |sites: &'a [latency::Site]| sites.iter().map(|one| site(one, stacks)).collect();
        let mut buckets = Vec::new();
        for (hold, lengths) in survey::lengths(&latency.sites) {
            buckets.extend(histogram::rows(&lengths).into_iter().map(|(range, count)| Bucket {
                section: words::kind(hold),
                title: words::title(hold),
                from_ns: range.start.0,
                to_ns: range.end.0,
                from_us: range.start.micros(),
                to_us: range.end.micros(),
                count,
            }));
        }
        Self {
            worst: match &latency.worst {
                Some(found) => explained(found, stacks, run),
                None => Worst { tracer: run.map(|run| run.tracer), ..Worst::default() },
            },
            run: run.map(|run| Run {
                method: run.method(),
                threshold_us: run.threshold.micros(),
                period_us: run.period.map(|period| period.micros()),
                duration_ns: run.duration.0,
                cpus: &run.cpus,
            }),
            sites: sites(&latency.sites),
            set_apart: sites(&latency.apart),
            histogram: buckets,
        }
    }
}

fn explained<'a>(found: &'a Explained, stacks: &'a Stacks, run: Option<&LatencyRun>) -> Worst<'a> {
    let (section, heading) = (&found.section, found.heading.as_ref());
    let tracer = heading.map(|heading| heading.tracer.as_str()).or(run.map(|run| run.tracer));
    let (started_at, ended_at) = (&words::started_at(section), &words::ended_at(section));
    let mut gaps: Vec<_> = found.longest_pauses().into_iter().take(GAPS).map(gap).collect();
    let causes = found.noises.by_cause();
    if !causes.is_empty() {
        let late = (Name::from(words::TIMER_LATE), found.noises.timer_late);
        let parts = causes.iter().map(|noise| (noise.name.clone(), noise.length)).chain([late]);
        gaps.extend(parts.filter(|part| part.1.0 > 0).map(|(name, length)| Gap {
            us: length.micros(),
            after: Text::from(&name),
            before: Text::from(&name),
            steps: None,
        }));
        gaps.sort_by_key(|gap| std::cmp::Reverse(gap.us));
        gaps.truncate(GAPS);
    }
    if gaps.is_empty() && found.unseen.0 == 0 {
        gaps.push(Gap {
            us: section.length.micros(),
            after: started_at.into(),
            before: ended_at.into(),
            steps: None,
        });
    }
    Worst {
        tracer: Some(tracer.unwrap_or(source(section))),
        latency_us: section.length.micros(),
        cpu: Some(section.cpu.0),
        comm: Some(section.comm.as_str()),
        pid: Some(section.tid.0),
        started_at: Some(started_at.into()),
        ended_at: Some(ended_at.into()),
        stack: frames(stacks, section.stack),
        gaps,
        explanation: Some(Explanation {
            headline: worst::headline(found),
            advice: worst::advice(found, stacks, anstyle::Style::new()),
            section: words::kind(section.hold),
            at_most_us: (section.length + section.slack).micros(),
            holder: found.holder(stacks).as_ref().map(Text::from),
            kernel: heading.and_then(|heading| text(&heading.kernel)),
            interrupts: found.nested.iter().take(GAPS).map(interrupt).collect(),
            noise: causes.iter().take(GAPS).map(noise).collect(),
            waker_stack: frames(stacks, found.waker),
            traced_calls: found.calls,
            unseen_us: found.unseen.micros(),
            remarks: worst::remarks(found, run),
        }),
    }
}

/// What records such a section, where no heading says.
fn source(section: &Section) -> &'static str {
    match section.hold {
        Hold::TimerIrq | Hold::TimerThread => "timerlat",
        Hold::Noise => "osnoise",
        Hold::Hardware => "hwlat",
        Hold::PreemptOff => "preemptoff",
        _ => "irqsoff",
    }
}

fn text(name: &Option<Name>) -> Option<&str> {
    name.as_ref().map(Name::as_str)
}

fn gap(pause: &Pause) -> Gap<'_> {
    let Pause { after, before, .. } = pause;
    Gap {
        us: pause.length.micros(),
        after: Text::from(&after.name),
        before: Text::from(&before.name),
        steps: Some(Steps {
            function: text(&pause.place),
            at_us: pause.at.micros(),
            after_args: text(&after.detail),
            after_caller: text(&after.caller),
            before_args: text(&before.detail),
            before_caller: text(&before.caller),
            flags: after.flags.map(words::flags).unwrap_or_default(),
        }),
    }
}

fn noise(noise: &Noise) -> NoiseCause {
    NoiseCause {
        kind: words::noise_kind(noise.source),
        name: Text::from(&noise.name),
        pid: if let NoiseSource::Thread(tid) = noise.source { Some(tid.0) } else { None },
        ns: noise.length.0,
    }
}

fn interrupt(nested: &Nested) -> Interrupt<'_> {
    Interrupt {
        name: nested.name.as_str(),
        level: words::level(nested.level),
        at_us: nested.at.micros(),
        us: nested.length.micros(),
    }
}

fn site<'a>(site: &'a latency::Site, stacks: &'a Stacks) -> Site<'a> {
    let worst = &site.worst;
    Site {
        started_at: Text::from(&words::started_at(worst)),
        ended_at: Text::from(&words::ended_at(worst)),
        count: site.count,
        max_us: worst.length.micros(),
        total_us: site.total.micros(),
        section: words::kind(worst.hold),
        cpu: worst.cpu.0,
        comm: worst.comm.as_str(),
        pid: worst.tid.0,
        stack: frames(stacks, worst.stack),
    }
}
