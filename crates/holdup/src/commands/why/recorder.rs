//! Saves events to a recording on a thread of its own, so that neither debug information nor a
//! slow disk keeps the kernel's buffer waiting.
//!
//! That thread names each frame before it is written.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use holdup_analysis::why::{Fired, Query, Trigger};
use holdup_capture::sched::Scheduler;
use holdup_formats::recording::{Header, Window, Writer};
use holdup_model::{Event, EventKind, Loss, Name, Nanos, Sink, Stacks, Timestamp};
use holdup_pipeline::live::Stop;
use holdup_symbols::StackUpdate;

use super::mirror::Mirror;
use crate::output::Destination;

/// A crash loses about this much.
const FLUSH: Duration = Duration::from_millis(250);
/// If this many batches wait, the reader waits too, and the kernel counts what it then drops.
const BACKLOG: usize = 4096;

pub enum Keep {
    All,
    /// Only the end, which comes when a stall answers the query.
    Last(Nanos, Option<Query>),
}

pub struct Recorded {
    pub bytes: u64,
    /// Of the whole run, of which only the end may have been kept.
    pub switches: u64,
    pub length: Nanos,
    pub loss: Loss,
    /// The stall that set off the trigger.
    pub stall: Option<Fired>,
    /// Whether the trigger saw any stay that its query matches.
    pub has_matched: bool,
}

enum Message {
    /// With when it was taken, and the stacks that are new in it.
    Batch(Timestamp, StackUpdate, Vec<Event>),
    /// What the collectors lost. It comes last.
    Loss(Loss),
}

pub struct Recorder {
    messages: SyncSender<Message>,
    triggered: Arc<AtomicBool>,
    thread: JoinHandle<Result<Recorded>>,
}

impl Recorder {
    pub fn start(to: Destination, keep: Keep, scheduler: &Scheduler) -> Result<Self> {
        let (origin, system) = (scheduler.origin(), rustix::system::uname());
        let now = Nanos::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let header = Header {
            host: Name::from_bytes(system.nodename().to_bytes()),
            kernel: Name::from_bytes(system.release().to_bytes()),
            started_unix: (now - (holdup_capture::now() - origin)).0,
            started_monotonic: origin.0,
        };
        let (messages, received) = mpsc::sync_channel(BACKLOG);
        let triggered = Arc::new(AtomicBool::new(false));
        let (store, trigger) = match keep {
            Keep::All => (Store::File(create(&to, &header)?), None),
            Keep::Last(length, query) => (
                Store::Window(Window::new(length)),
                query.map(|query| (Trigger::new(query), length)),
            ),
        };
        let mirror = Mirror::new();
        let scribe =
            Scribe { to, header, store, trigger, mirror, triggered: Arc::clone(&triggered) };
        let thread = thread::Builder::new().name("holdup".into()).spawn(|| scribe.run(received))?;
        Ok(Self { messages, triggered, thread })
    }

    pub fn send(&mut self, events: Vec<Event>, growth: StackUpdate) {
        // It fails only if the thread has failed, which `finish` reports.
        let _ = self.messages.send(Message::Batch(holdup_capture::now(), growth, events));
    }

    /// Whether the trigger has fired, or writing has failed.
    pub fn stop_reason(&self) -> Option<Stop> {
        let failure = self.thread.is_finished().then_some(Stop::Failed);
        self.triggered.load(Ordering::Relaxed).then_some(Stop::Trigger).or(failure)
    }

    pub fn finish(self, loss: Loss) -> Result<Recorded> {
        let _ = self.messages.send(Message::Loss(loss));
        drop(self.messages);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The file takes its name at once, so that a crash leaves it where the user will look.
fn create(to: &Destination, header: &Header) -> Result<Writer<File>> {
    let pending = to.begin_with_mode(0o600)?;
    let writer = Writer::new(pending.file()?, header).with_context(|| to.failure())?;
    pending.commit().map(|()| writer)
}

enum Store {
    File(Writer<File>),
    Window(Window),
}

struct Scribe {
    to: Destination,
    header: Header,
    store: Store,
    /// With the window's length.
    trigger: Option<(Trigger, Nanos)>,
    mirror: Mirror,
    triggered: Arc<AtomicBool>,
}

impl Scribe {
    fn run(mut self, messages: Receiver<Message>) -> Result<Recorded> {
        let cut = || format!("{} (what was written so far can be read)", self.to.failure());
        let (mut stacks, mut flushed) = (Stacks::default(), Instant::now());
        let mut recorded = Recorded {
            bytes: 0,
            switches: 0,
            length: Nanos::ZERO,
            loss: Loss::default(),
            stall: None,
            has_matched: false,
        };
        let mut cutoff = None;
        for message in messages {
            let (taken, growth, mut events) = match message {
                Message::Batch(taken, growth, events) => (taken, growth, events),
                Message::Loss(loss) => {
                    recorded.loss.merge(loss);
                    continue;
                }
            };
            let taken = Timestamp((taken - Timestamp(self.header.started_monotonic)).0);
            self.mirror.absorb(growth, &mut events, &mut stacks);
            if let Some((trigger, window)) = self.trigger.as_mut().filter(|_| cutoff.is_none()) {
                events.iter().for_each(|event| trigger.event(event, &stacks));
                // Behind a backlog, the clock is far ahead of what has been seen.
                let now = events.last().map_or(taken, |last| last.time);
                // The rest of the window is for what came before the stall, or after.
                let margin = Nanos(window.0 / 4);
                if let Some(stall) = trigger.fired(now, *window - margin) {
                    cutoff = Some(taken.min(stall.at + margin.min(*window - stall.length)));
                    recorded.stall = Some(stall);
                    self.triggered.store(true, Ordering::Relaxed);
                }
                recorded.has_matched = trigger.has_matched;
            }
            // However late the stall was noticed, it must not roll out of the window.
            if let Some(cutoff) = cutoff {
                events.retain(|event| event.time <= cutoff || event.kind == EventKind::End);
                events.iter_mut().for_each(|event| event.time = event.time.min(cutoff));
            }
            let switches =
                events.iter().filter(|event| matches!(event.kind, EventKind::Switch { .. }));
            recorded.switches += switches.count() as u64;
            recorded.length = events.last().map_or(recorded.length, |last| Nanos(last.time.0));
            match &mut self.store {
                Store::Window(window) => events.iter().for_each(|event| window.push(event)),
                Store::File(writer) => {
                    writer.define(&stacks).with_context(cut)?;
                    events.iter().try_for_each(|event| writer.event(event)).with_context(cut)?;
                    if flushed.elapsed() >= FLUSH {
                        flushed = Instant::now();
                        writer.flush().with_context(cut)?;
                    }
                }
            }
        }
        recorded.loss.merge(self.mirror.namer.loss());
        let mut writer = match self.store {
            Store::File(writer) => writer,
            Store::Window(window) => {
                let mut writer = create(&self.to, &self.header)?;
                writer.define(&stacks).and_then(|()| window.save(&mut writer)).with_context(cut)?;
                writer
            }
        };
        recorded
            .loss
            .notes
            .iter()
            .try_for_each(|note| writer.note(&holdup_render::notes::words(note)))
            .with_context(cut)?;
        recorded.bytes = writer.finish().with_context(cut)?;
        Ok(recorded)
    }
}
