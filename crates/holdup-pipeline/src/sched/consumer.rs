//! The thread that names a live run's frames, and then hands its events to a history and a recorder.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use holdup_analysis::sched::History;
use holdup_model::{Event, Loss, Sink, Timestamp, WhyNote};
use holdup_symbols::{Absorbed, Namer, StackUpdate};

use super::Traced;
use super::recorder::Recorder;
use crate::live::Stop;

/// If this many events wait, the reader waits too, and the kernel counts what it then drops.
pub(crate) const BACKLOG: usize = 1_500_000;

pub(super) struct Batch {
    pub events: Vec<Event>,
    pub stacks: StackUpdate,
    /// When it was handed over, on the events' clock.
    pub taken: Timestamp,
}

enum Message {
    Batch(Batch),
    /// What the collectors lost. It comes last.
    Loss(Loss),
}

#[derive(Default)]
struct Shared {
    waiting: AtomicUsize,
    stop: OnceLock<Stop>,
}

pub(super) struct Consumer {
    messages: Sender<Message>,
    shared: Arc<Shared>,
    thread: JoinHandle<Traced>,
}

impl Consumer {
    pub fn spawn(history: Option<History>, recorder: Option<Recorder>) -> Result<Self> {
        let (messages, received) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let stages = Stages {
            namer: Namer::default(),
            history,
            recorder: recorder.map(Ok),
            loss: Loss::default(),
            shared: Arc::clone(&shared),
        };
        let thread = thread::Builder::new().name("holdup".into()).spawn(|| stages.run(received))?;
        Ok(Self { messages, shared, thread })
    }

    pub fn send(&self, mut batch: Batch) {
        while self.shared.waiting.load(Ordering::Relaxed) > BACKLOG && !self.thread.is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
        batch.events.shrink_to_fit();
        self.shared.waiting.fetch_add(batch.events.len(), Ordering::Relaxed);
        // It fails only if the thread has panicked, which `finish` passes on.
        let _ = self.messages.send(Message::Batch(batch));
    }

    /// Why the run should end, if it should.
    pub fn stop_reason(&self) -> Option<Stop> {
        self.shared
            .stop
            .get()
            .cloned()
            .or_else(|| self.thread.is_finished().then_some(Stop::Failed))
    }

    pub fn finish(self, loss: Loss) -> Traced {
        let _ = self.messages.send(Message::Loss(loss));
        drop(self.messages);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Stages {
    namer: Namer,
    history: Option<History>,
    /// A failure takes its place.
    recorder: Option<Result<Recorder>>,
    loss: Loss,
    shared: Arc<Shared>,
}

impl Stages {
    fn run(mut self, messages: Receiver<Message>) -> Traced {
        for message in messages {
            match message {
                Message::Batch(batch) => self.batch(batch),
                Message::Loss(loss) => self.loss.merge(loss),
            }
        }
        let late = self.namer.last_try();
        self.record(Vec::new(), Timestamp(0), Absorbed { ended_epoch: None, late });
        let Self { namer, history, recorder, mut loss, .. } = self;
        let (stacks, unnamed) = namer.finish();
        loss.merge(unnamed);
        let recorded = recorder.map(|recorder| recorder?.finish(&stacks, &loss));
        Traced { schedule: history.map(|history| history.finish(&stacks)), recorded, stacks, loss }
    }

    fn batch(&mut self, Batch { events, stacks, taken }: Batch) {
        let (count, absorbed) = (events.len(), self.namer.absorb(stacks));
        if let Some(history) = &mut self.history {
            events.iter().for_each(|event| history.event(event, self.namer.stacks()));
            if let Some(error) = history.spool_failure() {
                self.loss.note(WhyNote::SpoolFailed { error: error.to_string() });
                self.shared.stop.get_or_init(|| {
                    Stop::Limit(format!("its temporary file takes no more: {error}"))
                });
            }
        }
        self.record(events, taken, absorbed);
        self.shared.waiting.fetch_sub(count, Ordering::Relaxed);
    }

    fn record(&mut self, events: Vec<Event>, taken: Timestamp, absorbed: Absorbed) {
        let Some(Ok(recorder)) = &mut self.recorder else { return };
        match recorder.add(events, taken, absorbed, self.namer.stacks()) {
            Ok(()) if recorder.has_fired() => _ = self.shared.stop.set(Stop::Trigger),
            Ok(()) => {}
            Err(error) => {
                self.recorder = Some(Err(error));
                // With a history, the run is still good for its report.
                if self.history.is_none() {
                    let _ = self.shared.stop.set(Stop::Failed);
                }
            }
        }
    }
}
