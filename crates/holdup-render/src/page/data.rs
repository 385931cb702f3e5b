//! What the page's scripts are given. page/types.d.ts describes it from their side.

use std::io;

use holdup_model::{Name, Space, Stacks, Timeline, Timestamp, Tone, Unit};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;

use crate::{Format, Report, Weighted, json};

/// More would make a page that takes long to open. The rest of the timeline is left out.
const MAX_SLICES: usize = 3_000_000;
/// A label shows this many of its stack's innermost frames.
const LABEL_FRAMES: usize = 24;

#[derive(Serialize)]
pub(super) struct Page {
    report: Value,
    /// The text report.
    text: String,
    footer: String,
    flame: Option<Flame>,
    timeline: Option<Tracks>,
}

impl Page {
    pub fn of(report: &dyn Report) -> io::Result<Self> {
        let (mut text, mut footer) = (Vec::new(), Vec::new());
        report.text(&mut text)?;
        Format::footer(report, &mut footer)?;
        let plain =
            |text: &[u8]| anstream::adapter::strip_str(&String::from_utf8_lossy(text)).to_string();
        Ok(Self {
            report: json::document(report),
            text: plain(&text),
            footer: plain(&footer),
            flame: report.weighted().map(|weighted| Flame::of(&weighted)),
            timeline: report
                .timeline()
                .and_then(|(timeline, stacks)| Tracks::of(&timeline, stacks)),
        })
    }
}

#[derive(Serialize)]
struct Flame {
    title: String,
    is_time: bool,
    names: Vec<String>,
    /// Parent, name, 1 for a waker's frame, and value. Parents come first; -1 is the root.
    nodes: Vec<(i64, usize, u8, u64)>,
}

impl Flame {
    fn of(weighted: &Weighted<'_>) -> Self {
        let (mut names, mut nodes) = (IndexSet::<Name>::new(), IndexMap::<_, u64>::new());
        for row in &weighted.profile.rows {
            let mut parent = -1;
            for part in weighted.folding.parts(weighted.stacks, row) {
                let node = nodes.entry((parent, names.insert_full(part.name).0, part.of_waker));
                parent = node.index() as i64;
                let value = node.or_default();
                *value = value.saturating_add(row.value);
            }
        }
        let node = |((parent, name, of_waker), value)| (parent, name, u8::from(of_waker), value);
        Self {
            title: weighted.title.to_owned(),
            is_time: weighted.profile.unit == Unit::Nanoseconds,
            names: names.iter().map(Name::to_string).collect(),
            nodes: nodes.into_iter().map(node).collect(),
        }
    }
}

/// Times are nanoseconds from `origin`, and each list holds steps, since those are short.
#[derive(Serialize)]
struct Tracks {
    origin: u64,
    length: u64,
    is_cut: bool,
    labels: Vec<Label>,
    tracks: Vec<Track>,
    /// For each: the step from the one before, and two tracks.
    arrows: Vec<u64>,
}

#[derive(Serialize)]
struct Label {
    name: String,
    tone: &'static str,
    /// Innermost first.
    frames: Vec<String>,
}

#[derive(Serialize)]
struct Track {
    name: String,
    tid: Option<u32>,
    /// For each: the gap before it, its length and its label.
    slices: Vec<u64>,
    /// The same, without a meaningful label.
    path: Vec<u64>,
}

impl Tracks {
    fn of(timeline: &Timeline, stacks: &Stacks) -> Option<Self> {
        let tracks = &timeline.tracks;
        let origin = tracks.iter().filter_map(|track| Some(track.slices.first()?.start)).min()?;
        let last = tracks.iter().filter_map(|track| Some(track.slices.last()?.end)).max()?;
        let end = cut(timeline, last);
        let steps = |spans: &mut dyn Iterator<Item = (Timestamp, Timestamp, u32)>| {
            let mut at = origin;
            let step = |(start, stop, label): (Timestamp, Timestamp, u32)| {
                let gap = start - std::mem::replace(&mut at, stop.min(end));
                [gap.0, (at - start).0, label.into()]
            };
            spans.take_while(|span| span.0 < end).flat_map(step).collect()
        };
        let track = |track: &holdup_model::Track| Track {
            name: track.name.to_string(),
            tid: track.tid.map(|tid| tid.0),
            slices: steps(&mut track.slices.iter().map(|s| (s.start, s.end, s.label))),
            path: steps(&mut track.path.iter().map(|mark| (mark.start, mark.end, 0))),
        };
        let mut at = origin;
        let arrows =
            timeline.arrows.iter().take_while(|arrow| arrow.time <= end).flat_map(|arrow| {
                let step = arrow.time - std::mem::replace(&mut at, arrow.time);
                [step.0, arrow.from.into(), arrow.to.into()]
            });
        Some(Self {
            origin: origin.0,
            length: (end - origin).0,
            is_cut: end < last,
            labels: timeline.labels.iter().map(|label| Label::of(label, stacks)).collect(),
            tracks: tracks.iter().map(track).collect(),
            arrows: arrows.collect(),
        })
    }
}

/// The time before which the page's share of slices starts.
fn cut(timeline: &Timeline, last: Timestamp) -> Timestamp {
    let slices = || timeline.tracks.iter().flat_map(|track| &track.slices);
    if slices().count() <= MAX_SLICES {
        return last;
    }
    let mut starts: Vec<_> = slices().map(|slice| slice.start).collect();
    *starts.select_nth_unstable(MAX_SLICES).1
}

impl Label {
    fn of(label: &holdup_model::Label, stacks: &Stacks) -> Self {
        // Where there are user frames, the kernel's say little more than the system call's name.
        let has_user = stacks.frames(label.stack).any(|frame| frame.location.space == Space::User);
        let frames = stacks.frames(label.stack).rev();
        let telling = frames.filter(|frame| !has_user || frame.location.space == Space::User);
        Self {
            name: label.name.to_string(),
            tone: match label.tone {
                Tone::Running => "running",
                Tone::Runnable => "runnable",
                Tone::Blocked => "blocked",
                Tone::Alert => "alert",
                Tone::Plain => "plain",
            },
            frames: telling
                .take(LABEL_FRAMES)
                .map(|frame| format!("{}{}", frame.function(), frame.mark()))
                .collect(),
        }
    }
}
