//! The threads' states over time, with their wakeups and the critical path.

use std::cmp::Reverse;

use holdup_model::{
    Arrow, Label, Mark, Name, Nanos, Slice, StackId, Stacks, Timeline, Tone, Track,
};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Why;
use super::ledger::{Ledger, On};
use super::walk::Walker;
use crate::sched::{Origin, Schedule, Span, State, ThreadId};

/// What a timeline is about.
pub(super) struct Shown {
    pub windows: Vec<Span>,
    pub subjects: Vec<ThreadId>,
    pub path: Vec<(ThreadId, Span)>,
    /// The subjects' time.
    pub total: Nanos,
}

impl Schedule {
    pub fn timeline(&self, why: &Why, stacks: &Stacks) -> Timeline {
        let walker = Walker::new(self, &why.query.focus, stacks);
        let mut ledger = Ledger::default();
        ledger.path = Some(Vec::new());
        for (id, spans) in &why.subjects {
            spans.iter().for_each(|&span| walker.walk(*id, &Default::default(), span, &mut ledger));
        }
        let subjects = why.subjects.iter().map(|subject| subject.0).collect();
        let path = ledger.path.unwrap_or_default();
        self.tracks(&walker, Shown { windows: vec![why.span], subjects, path, total: why.total() })
    }

    /// The subjects' tracks come first, then those with a tenth of the critical path, then the
    /// others on it, then the rest.
    pub(super) fn tracks(
        &self,
        walker: &Walker<'_>,
        Shown { windows, subjects, path, total }: Shown,
    ) -> Timeline {
        let windows: Vec<_> =
            merged(windows).into_iter().map(|Mark { start, end }| Span { start, end }).collect();
        let mut paths = FxHashMap::<_, Vec<Span>>::default();
        for (id, span) in path {
            paths.entry(id).or_default().push(span);
        }
        let is_shown =
            |&id: &_| windows.iter().any(|&window| self.during(id, window).next().is_some());
        let mut shown: Vec<_> = self.roster.ids().filter(is_shown).collect();
        shown.sort_by_cached_key(|id| {
            let on_path =
                paths.get(id).map(|path| path.iter().map(|span| span.length()).sum::<Nanos>());
            let major = on_path.filter(|time| time.0 >= total.0 / 10);
            (!subjects.contains(id), Reverse(major), on_path.is_none(), *id)
        });
        let rows: FxHashMap<_, _> = shown.iter().copied().zip(0..).collect();

        let mut labels = IndexSet::<Label, FxBuildHasher>::default();
        let mut known = FxHashMap::default();
        let (mut tracks, mut arrows) = (Vec::new(), Vec::new());
        for (&id, to) in shown.iter().zip(0..) {
            let mut slices = Vec::new();
            let parts = windows.iter().flat_map(|&window| {
                self.whole_during(id, window).filter_map(move |(whole, segment)| {
                    Some((whole, whole.overlap(window)?, segment))
                })
            });
            for (whole, Span { start, end }, segment) in parts {
                let inside = self.samples(id, start).take_while(|sample| sample.0 <= end);
                let sampled = commonest(inside.map(|sample| sample.1));
                let (tone, stack, wake) = match segment.state {
                    _ if segment.suspect => (Tone::Alert, StackId::EMPTY, None),
                    State::Running => (Tone::Running, sampled, None),
                    State::Runnable(_) => (Tone::Runnable, segment.stack, None),
                    State::Blocked(_, wake) => (Tone::Blocked, segment.stack, Some(wake)),
                };
                let origin = wake.map(|wake| walker.origin(wake));
                let label =
                    *known.entry((tone, stack, wake, segment.object)).or_insert_with(|| {
                        let object = segment
                            .object
                            .and_then(|id| walker.objects.describe(On::Object(id), stack));
                        let name = match (self.label(tone, origin), object) {
                            (name, Some((kind, object))) if tone != Tone::Alert => {
                                format!("{} on {} {}", name.as_str(), kind.name(), object.as_str())
                                    .into()
                            }
                            (name, _) => name,
                        };
                        labels.insert_full(Label { name, tone, stack }).0 as u32
                    });
                slices.push(Slice { start, end, label });
                if let Some(Origin::Thread { thread, .. }) = origin.filter(|_| whole.end == end) {
                    arrows.extend(rows.get(thread).map(|&from| Arrow { time: end, from, to }));
                }
            }
            let thread = self.roster.thread(id);
            tracks.push(Track {
                name: self.roster.name(thread.last_name()).clone(),
                pid: thread.pid,
                tid: Some(thread.tid),
                slices,
                path: merged(paths.remove(&id).unwrap_or_default()),
            });
            if let Some((parent, time)) = thread.birth
                && windows.iter().any(|window| (window.start..window.end).contains(&time))
            {
                arrows.extend(rows.get(&parent).map(|&from| Arrow { time, from, to }));
            }
        }
        arrows.sort_unstable();
        Timeline { labels: labels.into_iter().collect(), tracks, arrows }
    }

    fn label(&self, tone: Tone, origin: Option<&Origin>) -> Name {
        match (tone, origin) {
            (_, Some(&Origin::Thread { name, .. })) => {
                format!("waits for {}", self.roster.name(name).as_str()).into()
            }
            (_, Some(Origin::Interrupt { label, .. })) => {
                format!("waits for {}", label.as_str()).into()
            }
            (Tone::Running, _) => "running".into(),
            (Tone::Runnable, _) => "runnable".into(),
            (Tone::Blocked, _) => "blocked".into(),
            _ => "events lost".into(),
        }
    }
}

fn commonest(stacks: impl Iterator<Item = StackId>) -> StackId {
    let mut counts = FxHashMap::<_, u32>::default();
    stacks.for_each(|stack| *counts.entry(stack).or_default() += 1);
    counts.into_iter().map(|(stack, count)| (count, stack)).max().unwrap_or_default().1
}

/// Several subjects can wait for one thread at once.
fn merged(mut spans: Vec<Span>) -> Vec<Mark> {
    spans.sort_unstable();
    let mut marks: Vec<Mark> = Vec::new();
    for Span { start, end } in spans {
        match marks.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => marks.push(Mark { start, end }),
        }
    }
    marks
}
