//! The thread that turns stints into periods and files.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use holdup_capture::now;
use holdup_capture::sched::Scheduler;
use holdup_model::{Event, Loss, Timestamp};
use holdup_symbols::StackUpdate;

use super::WatchOptions;
use super::memory::{map_large_blocks, return_free_memory};
use super::stint::Stint;
use super::tables::Tables;
use crate::sched::BACKLOG;

/// Times are on `CLOCK_MONOTONIC`, except those of events.
pub enum Message {
    /// A stint begins, whose events count this moment as 0.
    Begin(Timestamp),
    Batch {
        events: Vec<Event>,
        stacks: StackUpdate,
        taken: Timestamp,
    },
    /// All that the stint has lost so far.
    Loss(Loss),
    End,
    /// Time passes between two stints.
    Tick(Timestamp),
}

pub struct Worker {
    messages: Sender<Message>,
    /// How many events have been sent and not yet dealt with.
    waiting: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Worker {
    /// Fails if the folder cannot be used.
    pub fn spawn(options: WatchOptions) -> Result<Self> {
        map_large_blocks();
        let mut tables = Tables::open(&options)?;
        let (messages, received) = mpsc::channel();
        let waiting = Arc::<AtomicUsize>::default();
        let done = Arc::clone(&waiting);
        let work = move || {
            let mut stint = None;
            for message in received {
                let events = handle(message, &mut stint, &mut tables, &options);
                done.fetch_sub(events, Ordering::Relaxed);
                tables.outbox.retry_if_due();
            }
            stint.into_iter().for_each(|stint| stint.end(&mut tables));
            tables.finish();
        };
        Ok(Self {
            messages,
            waiting,
            thread: thread::Builder::new().name("holdup".into()).spawn(work)?,
        })
    }

    pub fn send(&self, message: Message) {
        // It fails only if the thread has panicked, which `finish` passes on.
        let _ = self.messages.send(message);
    }

    pub fn send_batch(&self, scheduler: &mut Scheduler) {
        let ((mut events, stacks), taken) = (scheduler.take(), now());
        events.shrink_to_fit();
        let count = events.len();
        while self.waiting.load(Ordering::Relaxed) > BACKLOG && !self.has_failed() {
            thread::sleep(Duration::from_millis(1));
        }
        self.waiting.fetch_add(count, Ordering::Relaxed);
        self.send(Message::Batch { events, stacks, taken });
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn finish(self) {
        drop(self.messages);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Returns how many events the message had.
fn handle(
    message: Message,
    stint: &mut Option<Stint>,
    tables: &mut Tables,
    options: &WatchOptions,
) -> usize {
    match (message, stint.as_mut()) {
        (Message::Begin(origin), _) => {
            tables.begin_stint(origin);
            *stint = Some(Stint::new(origin, options));
            return_free_memory();
        }
        (Message::Batch { events, stacks, taken }, Some(stint)) => {
            stint.add(&events, stacks, taken, tables);
            return events.len();
        }
        (Message::Loss(loss), Some(stint)) => stint.loss = loss,
        (Message::End, _) => stint.take().into_iter().for_each(|stint| stint.end(tables)),
        (Message::Tick(time), None) => tables.pass_untraced(time),
        _ => {}
    }
    0
}
