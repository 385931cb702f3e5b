//! Finds the libraries that running processes have unloaded, which the kernel does not report.
//!
//! Looking takes a process's mmap lock, and that can be the very thing that is stuck. So it happens
//! on a thread of its own, and one process that still maps a file settles the matter for that file.

use std::fs;
use std::ops::Range;
use std::thread::{self, JoinHandle};

use holdup_model::{Pid, Timestamp};
use holdup_symbols::{Mapping, Spaces, proc_folder};
use rustc_hash::FxHashMap;

use super::processes::maps;

/// A mapping, by its process and its start.
type Place = (Pid, u64);
/// The kernel's own range for a mapping, where that was cut or merged after it was reported.
type Ranges = FxHashMap<Place, Range<u64>>;

#[derive(Default)]
struct Findings {
    unmapped: Vec<Place>,
    ranges: Ranges,
    /// Stacks from before this may still have frames in those mappings.
    time: Timestamp,
}

#[derive(Default)]
pub struct Unmapped {
    search: Option<JoinHandle<Findings>>,
    last: Findings,
}

impl Unmapped {
    /// Applies the last search if `time` has passed it, and begins the next. It never waits.
    pub fn sweep(&mut self, spaces: &mut Spaces, time: Timestamp) {
        if let Some(search) = self.search.take_if(|search| search.is_finished()) {
            self.last = search.join().unwrap_or_default();
        }
        if self.search.is_some() || time <= self.last.time {
            return;
        }
        self.last.unmapped.drain(..).for_each(|(pid, start)| spaces.release(pid, start));
        let files = spaces.mappings_in_the_way();
        if !files.is_empty() {
            let ranges = std::mem::take(&mut self.last.ranges);
            // If no thread can be had, the next sweep tries again.
            let thread = thread::Builder::new().name("holdup".into());
            self.search = thread.spawn(move || search(files, &ranges)).ok();
        }
    }
}

fn search(files: Vec<Vec<(Pid, Range<u64>)>>, known: &Ranges) -> Findings {
    let mut findings = Findings::default();
    let mut read = FxHashMap::default();
    for mappings in files {
        for (pid, reported) in mappings {
            let place = (pid, reported.start);
            let likely = known.get(&place).unwrap_or(&reported);
            let link =
                proc_folder(pid).join(format!("map_files/{:x}-{:x}", likely.start, likely.end));
            let actual = fs::symlink_metadata(link).ok().map(|_| likely.clone()).or_else(|| {
                let present = read.entry(pid).or_insert_with(|| Mapping::parse_all(&maps(pid)));
                let mut ranges = present.iter().map(|mapping| mapping.start..mapping.end);
                ranges.find(|range| range.start < reported.end && reported.start < range.end)
            });
            match actual {
                Some(range) => {
                    findings.ranges.insert(place, range);
                    break;
                }
                None => findings.unmapped.push(place),
            }
        }
    }
    Findings { time: crate::now(), ..findings }
}
