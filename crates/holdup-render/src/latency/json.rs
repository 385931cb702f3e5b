//! The `latency` report as JSON. The top-level keys describe the worst section.

use holdup_analysis::latency::{Explained, Nested, Pause, Site};
use holdup_model::{Hold, Name, Section, Stacks, Step};
use serde_json::{Value, json};

use super::{LatencyReport, LatencyRun, survey, words, worst};
use crate::histogram;
use crate::json::stack;

/// A function trace has a gap for every call.
const GAPS: usize = 100;

pub fn report(report: &LatencyReport) -> Value {
    let (latency, run) = (&report.latency, report.run.as_ref());
    let stacks = &latency.stacks;
    let mut all = match &latency.worst {
        Some(found) => explained(found, stacks, run),
        None => json!({
            "tracer": run.map(|run| run.tracer), "latency_us": 0, "cpu": null, "comm": null,
            "pid": null, "started_at": null, "ended_at": null, "stack": [], "gaps": [],
        }),
    };
    if let Some(run) = run {
        all["method"] = run.method().into();
        all["threshold_us"] = run.threshold.micros().into();
        all["period_us"] = run.period.map(|period| period.micros()).into();
        all["duration_ns"] = run.duration.0.into();
        all["cpus"] = run.cpus.as_str().into();
    }
    all["sites"] = latency.sites.iter().map(|one| site(one, stacks)).collect();
    all["set_apart"] = latency.apart.iter().map(|one| site(one, stacks)).collect();
    let mut rows = Vec::new();
    for (hold, lengths) in survey::lengths(&latency.sites) {
        rows.extend(histogram::rows(&lengths).into_iter().map(|(range, count)| {
            let (from, to) = (range.start.micros(), range.end.micros());
            json!({ "section": words::kind(hold), "from_us": from, "to_us": to, "count": count })
        }));
    }
    all["histogram"] = rows.into();
    all
}

fn explained(found: &Explained, stacks: &Stacks, run: Option<&LatencyRun>) -> Value {
    let (section, heading) = (&found.section, found.heading.as_ref());
    let tracer = heading.map(|heading| heading.tracer.as_str()).or(run.map(|run| run.tracer));
    let (started_at, ended_at) = (words::started_at(section), words::ended_at(section));
    let mut gaps: Vec<_> = found.longest_pauses().into_iter().take(GAPS).map(gap).collect();
    if gaps.is_empty() && found.unseen.0 == 0 {
        let (after, before) = (started_at.as_str(), ended_at.as_str());
        gaps.push(json!({ "us": section.length.micros(), "after": after, "before": before }));
    }
    json!({
        "tracer": tracer.unwrap_or(source(section)),
        "latency_us": section.length.micros(),
        "cpu": section.cpu.0,
        "comm": section.comm.as_str(),
        "pid": section.tid.0,
        "started_at": started_at.as_str(),
        "ended_at": ended_at.as_str(),
        "stack": stack(stacks, section.stack),
        "gaps": gaps,
        "section": words::kind(section.hold),
        "at_most_us": (section.length + section.slack).micros(),
        "holder": found.holder(stacks).as_ref().map(Name::as_str),
        "kernel": heading.and_then(|heading| heading.kernel.as_ref()).map(Name::as_str),
        "interrupts": found.nested.iter().take(GAPS).map(interrupt).collect::<Value>(),
        "waker_stack": stack(stacks, found.waker),
        "traced_calls": found.calls,
        "unseen_us": found.unseen.micros(),
        "remarks": worst::remarks(found, run),
    })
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

fn gap(pause: &Pause) -> Value {
    let text = |name: &Option<Name>| json!(name.as_ref().map(Name::as_str));
    let (after, before): (&Step, &Step) = (&pause.after, &pause.before);
    json!({
        "us": pause.length.micros(),
        "after": after.name.as_str(),
        "before": before.name.as_str(),
        "function": text(&pause.place),
        "at_us": pause.at.micros(),
        "after_args": text(&after.detail),
        "after_caller": text(&after.caller),
        "before_args": text(&before.detail),
        "before_caller": text(&before.caller),
        "flags": after.flags.map(words::flags).unwrap_or_default(),
    })
}

fn interrupt(nested: &Nested) -> Value {
    json!({
        "name": nested.name.as_str(),
        "level": words::level(nested.level),
        "at_us": nested.at.micros(),
        "us": nested.length.micros(),
    })
}

fn site(site: &Site, stacks: &Stacks) -> Value {
    let worst = &site.worst;
    json!({
        "started_at": words::started_at(worst).as_str(),
        "ended_at": words::ended_at(worst).as_str(),
        "count": site.count,
        "max_us": worst.length.micros(),
        "total_us": site.total.micros(),
        "section": words::kind(worst.hold),
        "cpu": worst.cpu.0,
        "comm": worst.comm.as_str(),
        "pid": worst.tid.0,
        "stack": stack(stacks, worst.stack),
    })
}
