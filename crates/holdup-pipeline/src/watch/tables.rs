//! The open period: when it ends, what it has gathered, and its table.
//!
//! Periods follow each other without a gap on the monotonic clock, and end where the wall clock is a
//! multiple of their length, so that the hosts of a fleet agree on them.

use std::io;
use std::time::SystemTime;

use anyhow::Result;
use holdup_model::{Name, Nanos, Timestamp};
use holdup_render::{Period, StallCounts, write_parquet};
use rustc_hash::FxHashSet;

use super::WatchOptions;
use super::folder::{Folder, Kind};
use super::outbox::Outbox;
use crate::notice;

/// If the two clocks move apart by more than this, the wall clock has been set.
const CLOCK_STEP: Nanos = Nanos::from_millis(100);
/// Notes name files and processes, so there is no end to them. Past this many, the log may repeat one.
const MAX_LOGGED: usize = 1024;

pub struct Tables {
    pub period: Period,
    pub outbox: Outbox,
    host: Name,
    every: Nanos,
    has_trigger: bool,
    max_recordings: u64,
    /// The wall clock's time when `CLOCK_MONOTONIC` was 0.
    boot: Nanos,
    /// On `CLOCK_MONOTONIC`. There is no period before the first stint.
    start: Option<Timestamp>,
    end: Timestamp,
    /// Between stints: since when the time has not been counted.
    untraced_since: Option<Timestamp>,
    recordings: u64,
    notes: Vec<String>,
    logged: FxHashSet<String>,
}

fn boot_time() -> Nanos {
    let wall = Nanos::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    wall - Nanos(holdup_capture::now().0)
}

/// What stays the same when a note comes again with other figures.
fn gist(note: &str) -> String {
    note.chars().filter(|c| c.is_alphabetic()).take(40).collect()
}

impl Tables {
    pub fn open(options: &WatchOptions) -> Result<Self> {
        let host = options.host.clone().unwrap_or_else(|| crate::sched::header(Timestamp(0)).host);
        let (folder, after_kill) = Folder::open(&options.folder, &host, options.keep)?;
        let mut tables = Self {
            period: Period::default(),
            outbox: Outbox::new(folder),
            host,
            every: options.every,
            has_trigger: options.trigger.is_some(),
            max_recordings: options.max_recordings,
            boot: boot_time(),
            start: None,
            end: Timestamp(0),
            untraced_since: None,
            recordings: 0,
            notes: Vec::new(),
            logged: FxHashSet::default(),
        };
        after_kill.into_iter().for_each(|note| tables.note_once(note));
        Ok(tables)
    }

    pub fn host(&self) -> &Name {
        &self.host
    }

    pub fn period_end(&self) -> Timestamp {
        self.end
    }

    /// Each table that it applies to gets the note, and the log gets it the first time.
    pub fn note_once(&mut self, note: String) {
        let same = gist(&note);
        self.notes.retain(|known| gist(known) != same);
        if self.logged.len() >= MAX_LOGGED {
            self.logged.clear();
        }
        if self.logged.insert(same) {
            notice(&note);
        }
        self.notes.push(note);
    }

    pub fn begin_stint(&mut self, at: Timestamp) {
        match self.start {
            Some(_) => self.pass_untraced(at),
            None => self.begin_period(at),
        }
        self.untraced_since = None;
    }

    pub fn end_stint(&mut self, at: Timestamp) {
        self.untraced_since = Some(at);
    }

    pub fn pass_untraced(&mut self, until: Timestamp) {
        while let Some(since) = self.untraced_since.filter(|&since| since < until) {
            let next = until.min(self.end);
            self.period.untraced += next - since;
            self.untraced_since = Some(next);
            if next == self.end {
                self.close_period();
            }
        }
    }

    fn begin_period(&mut self, start: Timestamp) {
        let boot = boot_time();
        if boot.0.abs_diff(self.boot.0) > CLOCK_STEP.0 {
            self.boot = boot;
        }
        let wall = self.boot + Nanos(start.0);
        self.start = Some(start);
        self.end = start + Nanos(self.every.0 - wall.0 % self.every.0);
        self.recordings = 0;
        self.period = Period::default();
        self.period.host = Some(self.host.clone());
        self.period.start = Some(wall);
        self.period.stalls = self.has_trigger.then(StallCounts::default);
    }

    pub fn close_period(&mut self) {
        self.write_table(self.end);
        self.begin_period(self.end);
    }

    fn write_table(&mut self, end: Timestamp) {
        let Some(start) = self.start.filter(|&start| start < end) else { return };
        let dropped = self.outbox.take_dropped_stalls();
        self.period.length = end - start;
        if let Some(stalls) = &mut self.period.stalls {
            if let count @ 1.. = stalls.unsaved {
                let limit = self.max_recordings;
                notice(format_args!(
                    "{count} more stalls in this period were not saved: --max-recordings is {limit}"
                ));
            }
            stalls.unsaved += dropped;
        }
        if let count @ 1.. = self.period.lost {
            notice(format_args!("{count} events were lost in this period; try a larger --buffer"));
        }
        let notes = std::mem::take(&mut self.notes);
        let bytes = write_parquet(std::slice::from_ref(&self.period), &notes);
        let kind = Kind::Table { end: self.boot + Nanos(end.0) };
        self.outbox.put(kind, self.boot + Nanos(start.0), bytes);
    }

    /// Counts the stalls, and saves their recording, which ends at `end`, unless there have been too many.
    /// Returns what the log is to say about its place.
    pub fn save_stalls(
        &mut self,
        count: u64,
        end: Timestamp,
        recording: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> Option<String> {
        let stalls = self.period.stalls.get_or_insert_default();
        stalls.all += count;
        if self.recordings >= self.max_recordings {
            stalls.unsaved += count;
            return None;
        }
        self.recordings += 1;
        let kind = Kind::Recording { stalls: count };
        Some(self.outbox.put(kind, self.boot + Nanos(end.0), recording()))
    }

    /// The last stint has ended.
    pub fn finish(mut self) {
        if let Some(end) = self.untraced_since {
            self.write_table(end);
        }
        self.outbox.finish();
    }
}
