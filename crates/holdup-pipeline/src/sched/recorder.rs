//! Saves named events to a recording: all of them as they come, or the last ones at the end.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use holdup_analysis::why::{Fired, Query};
use holdup_formats::recording::{Header, Writer};
use holdup_model::{Event, EventKind, Loss, Name, Nanos, Stacks, Timestamp};
use holdup_render::{Provenance, notes};
use holdup_symbols::Absorbed;

use super::flight::FlightRecorder;
use crate::output::Destination;

/// A crash loses about this much.
const FLUSH: Duration = Duration::from_millis(250);

pub enum Keep {
    All,
    /// Only the end, which comes when a stall answers the query.
    Last(Nanos, Option<Query>),
}

#[derive(Default)]
pub struct Recorded {
    pub bytes: u64,
    /// Of the whole run, of which only the end may have been kept.
    pub switches: u64,
    pub length: Nanos,
    /// The stall that set off the trigger.
    pub stall: Option<Fired>,
    /// Whether the trigger saw any stay that its query matches.
    pub has_matched: bool,
}

enum Store {
    File { writer: Box<Writer<File>>, flushed: Instant },
    Memory(Box<FlightRecorder>),
}

pub(super) struct Recorder {
    to: Destination,
    header: Header,
    store: Store,
    recorded: Recorded,
}

impl Recorder {
    /// `origin` is the moment on `CLOCK_MONOTONIC` that events count as 0.
    pub fn new(to: Destination, keep: Keep, origin: Timestamp) -> Result<Self> {
        let header = header(origin);
        let store = match keep {
            Keep::All => {
                Store::File { writer: Box::new(create(&to, &header)?), flushed: Instant::now() }
            }
            Keep::Last(length, query) => {
                Store::Memory(Box::new(FlightRecorder::new(length, query)))
            }
        };
        Ok(Self { to, header, store, recorded: Recorded::default() })
    }

    pub fn has_fired(&self) -> bool {
        matches!(&self.store, Store::Memory(flight) if flight.fired.is_some())
    }

    /// `absorbed` and `stacks` are the namer's, once it has taken in the batch's stacks.
    pub fn add(
        &mut self,
        mut events: Vec<Event>,
        taken: Timestamp,
        absorbed: Absorbed,
        stacks: &Stacks,
    ) -> Result<()> {
        match &mut self.store {
            Store::Memory(flight) => {
                flight.absorb(absorbed);
                flight.add(&mut events, taken, stacks);
            }
            Store::File { writer, flushed } => {
                let is_due = flushed.elapsed() >= FLUSH;
                write(writer, &events, absorbed, stacks, is_due).with_context(|| cut(&self.to))?;
                if is_due {
                    *flushed = Instant::now();
                }
            }
        }
        let switches = events.iter().filter(|event| matches!(event.kind, EventKind::Switch { .. }));
        self.recorded.switches += switches.count() as u64;
        self.recorded.length =
            events.last().map_or(self.recorded.length, |last| Nanos(last.time.0));
        Ok(())
    }

    pub fn finish(self, stacks: &Stacks, loss: &Loss) -> Result<Recorded> {
        let Self { to, header, store, mut recorded } = self;
        let mut writer = match store {
            Store::File { writer, .. } => *writer,
            Store::Memory(flight) => {
                let FlightRecorder { window, trigger, fired, .. } = *flight;
                recorded.stall = fired.map(|(stall, _)| stall);
                recorded.has_matched = trigger.is_some_and(|trigger| trigger.has_matched);
                let mut writer = create(&to, &header)?;
                window.save(stacks, &mut writer).with_context(|| cut(&to))?;
                writer
            }
        };
        let noted = notes::sentences(loss).iter().try_for_each(|note| writer.note(note));
        recorded.bytes = noted.and_then(|()| writer.finish()).with_context(|| cut(&to))?;
        Ok(recorded)
    }
}

/// For a live run on this machine, whose events count `origin` as 0.
pub(crate) fn header(origin: Timestamp) -> Header {
    let system = rustix::system::uname();
    let now = Nanos::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    Header {
        host: Name::from_bytes(system.nodename().to_bytes()),
        kernel: Name::from_bytes(system.release().to_bytes()),
        started_unix: (now - (holdup_capture::now() - origin)).0,
        started_monotonic: origin.0,
    }
}

/// What a recording's header says about its rows in a table.
pub fn provenance(header: Header) -> Provenance {
    Provenance { host: Some(header.host), origin: Some(Nanos(header.started_unix)) }
}

fn write(
    writer: &mut Writer<File>,
    events: &[Event],
    absorbed: Absorbed,
    stacks: &Stacks,
    flush: bool,
) -> io::Result<()> {
    if absorbed.ended_epoch.is_some() {
        writer.begin_epoch()?;
    }
    writer.define(stacks)?;
    for late in absorbed.late {
        writer.late_name(late.epoch, late.location, &late.symbols)?;
    }
    events.iter().try_for_each(|event| writer.event(event))?;
    if flush { writer.flush() } else { Ok(()) }
}

/// The file takes its name at once, so that a crash leaves it where the user will look.
fn create(to: &Destination, header: &Header) -> Result<Writer<File>> {
    let pending = to.begin_private()?;
    let writer = Writer::new(pending.file()?, header).with_context(|| to.failure())?;
    pending.commit().map(|()| writer)
}

fn cut(to: &Destination) -> String {
    format!("{} (what was written so far can be read)", to.failure())
}
