//! What `-e` names: system calls and tracepoints.

use anyhow::{Context, Result};
use holdup_capture::tracefs::Tracefs;
use holdup_formats::syscalls::Selection;
use holdup_formats::{Abi, EventFormat};
use wildmatch::WildMatch;

use crate::Usage;

pub struct EventSelection {
    pub calls: Selection,
    pub tracepoints: Vec<EventFormat>,
}

impl EventSelection {
    /// As in perf, tracepoints alone mean no calls.
    pub fn parse(lists: &[String], no_calls: bool) -> Result<Self> {
        let mut events = Self { calls: Selection::all(), tracepoints: Vec::new() };
        let mut names_calls = lists.is_empty();
        for list in lists {
            // strace's spelling.
            let list = list.strip_prefix("trace=").unwrap_or(list);
            let mut exclude = false;
            for word in list.split(',').map(str::trim) {
                exclude |= word.starts_with('!');
                if let Some((system, name)) = word.split_once(':') {
                    events.add_tracepoints(system, name)?;
                    continue;
                }
                names_calls = true;
                let unknown = |word: &str, known: &[String]| unknown("system call", word, known);
                events
                    .calls
                    .add(word.trim_start_matches('!'), exclude)
                    .map_err(|call| unknown(&call.word, &call.candidates))?;
            }
        }
        if no_calls || !names_calls {
            events.calls = Selection::none();
        }
        Ok(events)
    }

    fn add_tracepoints(&mut self, system: &str, name: &str) -> Result<()> {
        let tracefs = Tracefs::open()?;
        let all: Vec<_> = tracefs.read("available_events")?.lines().map(str::to_owned).collect();
        let word = format!("{system}:{name}");
        let pattern = WildMatch::new(&word);
        let found: Vec<_> = all
            .iter()
            .filter(|known| pattern.matches(known))
            .filter_map(|known| known.split_once(':'))
            .collect();
        if found.is_empty() {
            return Err(unknown("tracepoint", &word, &all).into());
        }
        for (system, name) in found {
            let text = tracefs.read(&format!("events/{system}/{name}/format"))?;
            let format = EventFormat::parse(system, text.as_bytes(), Abi::NATIVE);
            let format = format
                .with_context(|| format!("cannot understand the format of {system}:{name}"))?;
            if self.tracepoints.iter().all(|known| known.id != format.id) {
                self.tracepoints.push(format);
            }
        }
        Ok(())
    }
}

fn unknown(noun: &str, word: &str, known: &[String]) -> Usage {
    let nearest = holdup_model::nearest(word, known.iter().map(String::as_str));
    Usage(format!("no {noun} matches {word}{nearest}"))
}
