//! Saves the window around each long stall, and says what caused it.
//!
//! The trigger only says where to look. The stalls are those that `why` finds in that window, so the
//! log agrees with a report of the recording.

use std::io;

use holdup_analysis::why::{Fired, Query, Stall, Trigger};
use holdup_formats::recording::{Header, Writer};
use holdup_model::{Event, EventKind, Loss, Nanos, Sink, Stacks, Tid, Timestamp};
use holdup_render::{cause_in_words, notes};
use holdup_symbols::Absorbed;
use rustc_hash::FxHashSet;

use super::WatchOptions;
use super::tables::Tables;
use crate::notice;
use crate::sched::{self, Replayed, Window};

/// How many of a recording's stalls get a line each.
const LINES: usize = 10;
/// How many of a window's stalls are explained. Any more are counted on the trigger's word.
const EXPLAINED: usize = 200;

/// A stall that the trigger has reported.
struct Suspect {
    fired: Fired,
    goes_on: bool,
    /// It was reported before, while it went on.
    is_counted: bool,
}

impl Suspect {
    fn start(&self) -> Timestamp {
        self.fired.at - self.fired.length
    }

    fn is(&self, stall: &Stall) -> bool {
        stall.tid == self.fired.tid
            && stall.span.start < self.fired.at
            && stall.span.end > self.start()
    }
}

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
            let began = (fired.tid, fired.at - fired.length);
            let is_counted = self.reported.remove(&began);
            self.add(Suspect { fired, goes_on: false, is_counted });
        }
    }

    /// Only its end shows a stall's cause, but its beginning must not roll out of the window unsaved.
    pub fn look_for_overdue(&mut self, now: Timestamp) {
        self.add_open(now, self.length - Nanos(self.length.0 / 4));
    }

    fn add_open(&mut self, now: Timestamp, patience: Nanos) {
        let before = std::mem::take(&mut self.reported);
        for fired in self.trigger.overdue(now, patience).collect::<Vec<_>>() {
            let began = (fired.tid, fired.at - fired.length);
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
        let Ok(why) = schedule.why(&self.query, &mut stacks) else { return };
        // A stall that was reported while it went on, and has ended since, goes by the later report.
        let suspect_of = |stall| Some((stall, suspects.iter().rfind(|it| it.is(stall))?));
        let found: Vec<_> = why.stalls.iter().filter_map(suspect_of).collect();
        let is_new = |stall| suspects.iter().any(|it| it.is(stall) && !it.is_counted);
        let count = match why.stall_count > EXPLAINED as u64 {
            true => suspects.iter().filter(|it| !it.is_counted).count(),
            false if found.is_empty() => return,
            false => found.iter().filter(|(stall, _)| is_new(stall)).count(),
        };
        let header = Header { host: tables.host().clone(), ..sched::header(self.origin) };
        let time = self.origin + Nanos(end.0);
        let recording = || self.recording(start..end, &header, present, loss);
        let Some(place) = tables.save_stalls(count as u64, time, recording) else {
            return;
        };
        for &(stall, suspect) in found.iter().take(LINES) {
            notice(format_args!("{}; {place}", in_words(stall, suspect, start, &stacks)));
        }
        if let more @ 1.. = count.max(found.len()).saturating_sub(LINES) {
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

/// The window begins at `start`.
fn in_words(stall: &Stall, suspect: &Suspect, start: Timestamp, stacks: &Stacks) -> String {
    let Stall { comm, tid, span, .. } = stall;
    let length =
        if span.start > start { span.length() } else { span.end - suspect.start().min(start) };
    let verb = if suspect.goes_on { "has been stalled" } else { "stalled" };
    let cause = stall.causes.first().map(|cause| {
        let percent = cause.time.0 as f64 * 100.0 / span.length().0 as f64;
        format!(": {} ({percent:.0}%)", cause_in_words(cause, stacks))
    });
    format!("{comm} (tid {tid}) {verb} for {length}{}", cause.unwrap_or_default())
}
