//! Saves the window around each long stall, and says what caused it.

use std::io;

use holdup_analysis::why::{Fired, Focus, Query, Trigger};
use holdup_formats::recording::{Header, Writer};
use holdup_model::{Event, EventKind, Loss, Nanos, Sink, Stacks, Tid, Timestamp};
use holdup_render::notes;
use holdup_symbols::Absorbed;
use rustc_hash::FxHashSet;

use super::WatchOptions;
use super::tables::Tables;
use super::verdict::{self, EXPLAINED, Suspect, Verdict};
use crate::notice;
use crate::sched::{self, Replayed, Window};

/// How many of a recording's stalls get a line each.
const LINES: usize = 10;

pub struct Stalls {
    origin: Timestamp,
    query: Query,
    trigger: Trigger,
    window: Window,
    length: Nanos,
    /// Those that will share the next recording, which ends at `due`.
    suspects: Vec<Suspect>,
    due: Timestamp,
    /// The threads and beginnings of the stalls that have been reported and still go on.
    reported: FxHashSet<(Tid, Timestamp)>,
}

impl Stalls {
    pub fn new(origin: Timestamp, trigger: Nanos, options: &WatchOptions) -> Self {
        let query = Query { min: trigger, stalls: EXPLAINED, ..options.query.clone() };
        Self {
            origin,
            trigger: Trigger::new(query.clone()),
            query,
            window: Window::new(options.last),
            length: options.last,
            suspects: Vec::new(),
            due: Timestamp(0),
            reported: FxHashSet::default(),
        }
    }

    pub fn absorb(&mut self, absorbed: Absorbed) {
        if absorbed.ended_epoch.is_some() || !absorbed.late.is_empty() {
            self.trigger.forget_stacks();
        }
        self.window.absorb(absorbed);
    }

    pub fn event(&mut self, event: &Event, stacks: &Stacks) {
        if event.kind == EventKind::End {
            return;
        }
        self.window.push(event);
        self.trigger.event(event, stacks);
        while let Some(fired) = self.trigger.take_ended() {
            let began = self.identity(&fired);
            let is_counted = self.reported.remove(&began);
            self.add(Suspect { fired, goes_on: false, is_counted });
        }
    }

    /// Only its end shows a stall's cause, but its beginning must not roll out of the window unsaved.
    pub fn look_for_overdue(&mut self, now: Timestamp) {
        self.add_open(now, self.length - Nanos(self.length.0 / 4));
    }

    /// One thread may read a request and another answer it, so only its start says which it is.
    fn identity(&self, fired: &Fired) -> (Tid, Timestamp) {
        let is_request = matches!(self.query.focus, Focus::Requests(_));
        (if is_request { Tid::IDLE } else { fired.tid }, fired.at - fired.length)
    }

    fn add_open(&mut self, now: Timestamp, patience: Nanos) {
        let before = std::mem::take(&mut self.reported);
        for fired in self.trigger.overdue(now, patience).collect::<Vec<_>>() {
            let began = self.identity(&fired);
            self.reported.insert(began);
            if !before.contains(&began) {
                self.add(Suspect { fired, goes_on: true, is_counted: false });
            }
        }
    }

    /// The window ends a quarter of its length after its last stall, or sooner to hold the first.
    fn add(&mut self, suspect: Suspect) {
        let (at, edge) = (suspect.fired.at, Nanos(self.length.0 / 20));
        let wanted = at + Nanos(self.length.0 / 4);
        // The window must show the wait that ends a stall, even if it cannot hold all of that stall.
        let earliest =
            if suspect.fired.length + edge + edge > self.length { at + edge } else { at };
        self.suspects.push(suspect);
        let first = self.suspects.iter().map(Suspect::start).min().unwrap_or(at);
        self.due = wanted.min(first + self.length - edge).max(earliest);
    }

    /// No event from `now` on has been added.
    pub fn save_if_due(&mut self, now: Timestamp, with: (&Stacks, &Loss), tables: &mut Tables) {
        if !self.suspects.is_empty() && now > self.due {
            self.save(self.due, with, tables);
        }
    }

    pub fn end(&mut self, now: Timestamp, with: (&Stacks, &Loss), tables: &mut Tables) {
        self.add_open(now, Nanos::ZERO);
        if !self.suspects.is_empty() {
            self.save(now, with, tables);
        }
    }

    fn save(&mut self, end: Timestamp, (present, loss): (&Stacks, &Loss), tables: &mut Tables) {
        let (suspects, start) = (std::mem::take(&mut self.suspects), end - self.length);
        let Replayed { schedule, mut stacks, .. } =
            self.window.schedule(start..end, start, present);
        let Verdict { count, lines } = verdict::of(&suspects, &schedule, &self.query, &mut stacks);
        if lines.is_empty() {
            return;
        }
        let header = Header { host: tables.host().clone(), ..sched::header(self.origin) };
        let time = self.origin + Nanos(end.0);
        let recording = || self.recording(start..end, &header, present, loss);
        let Some(place) = tables.save_stalls(count, time, recording) else {
            return;
        };
        lines.iter().take(LINES).for_each(|line| notice(format_args!("{line}; {place}")));
        if let more @ 1.. = lines.len().max(count as usize).saturating_sub(LINES) {
            notice(format_args!("{more} shorter stalls came with those; {place}"));
        }
    }

    fn recording(
        &mut self,
        span: std::ops::Range<Timestamp>,
        header: &Header,
        present: &Stacks,
        loss: &Loss,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, header)?;
        self.window.write(span, present, &mut writer)?;
        notes::sentences(loss).iter().try_for_each(|note| writer.note(note))?;
        writer.finish()?;
        Ok(bytes)
    }
}
