//! `--cpu`, `--pid` and `-e`.

use std::ops::RangeInclusive;

use holdup_formats::{Body, Record};
use holdup_model::Cpu;
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

/// Which events to print. An empty list lets all pass.
pub struct Selection {
    pub cpus: Vec<RangeInclusive<u32>>,
    /// Threads, or processes where the trace knows them.
    pub ids: Vec<u32>,
    pub events: Vec<String>,
}

pub struct Filter<'a> {
    selection: &'a Selection,
    /// Whether each event's name passed.
    verdicts: FxHashMap<Box<[u8]>, bool>,
    /// Whether each CPU's last event passed, which its stack follows.
    last: FxHashMap<Option<Cpu>, bool>,
    pub has_matched: bool,
}

impl<'a> Filter<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let has_matched =
            selection.cpus.is_empty() && selection.ids.is_empty() && selection.events.is_empty();
        Self { selection, verdicts: FxHashMap::default(), last: FxHashMap::default(), has_matched }
    }

    #[inline]
    pub fn passes(&mut self, record: &Record<'_>) -> bool {
        let (Selection { cpus, ids, events }, context) = (self.selection, &record.context);
        let on_cpu = cpus.is_empty()
            || context.cpu.is_some_and(|cpu| cpus.iter().any(|range| range.contains(&cpu.0)));
        // The missing events may have been any thread's.
        if !on_cpu || matches!(record.body, Body::Lost { .. }) {
            return on_cpu;
        }
        let is_listed = |id: Option<u32>| id.is_some_and(|id| ids.contains(&id));
        let by_thread = ids.is_empty()
            || is_listed(context.tid.map(|tid| tid.0))
            || is_listed(context.pid.map(|pid| pid.0));
        let passes = by_thread && (events.is_empty() || self.is_wanted(record));
        self.has_matched |= passes;
        passes
    }

    fn is_wanted(&mut self, record: &Record<'_>) -> bool {
        let by_name = record.body.events().any(|(system, name)| self.matches(system, name));
        let last = self.last.entry(record.context.cpu).or_default();
        if !matches!(record.body, Body::Stack { .. }) {
            *last = by_name;
        }
        by_name || *last
    }

    fn matches(&mut self, system: &[u8], name: &[u8]) -> bool {
        if let Some(&verdict) = self.verdicts.get(name) {
            return verdict;
        }
        let [system, event] = [system, name].map(String::from_utf8_lossy);
        let like = |pattern, text| WildMatch::new(pattern).matches(text);
        let is_known = !system.is_empty();
        // Text does not give the system, and most events' names start with it.
        let system =
            if system.is_empty() { event.split('_').next().unwrap_or_default() } else { &system };
        let verdict =
            self.selection.events.iter().any(|pattern| match pattern.split_once([':', '/']) {
                Some((of, named)) if named.contains('*') => like(of, system) && like(named, &event),
                Some((of, named)) => {
                    like(named, &event) && (!is_known || like(of, system)) || *pattern == event
                }
                None => {
                    like(pattern, &event)
                        || pattern == system
                        || event.split(':').next() == Some(pattern)
                }
            });
        self.verdicts.insert(name.into(), verdict);
        verdict
    }
}
