//! The thread that names frames and writes lines.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use holdup_formats::EventFormat;
use holdup_model::{Loss, Stacks, TraceEvent};
use holdup_symbols::{Namer, StackUpdate};

use super::lines::{LinePrinter, Totals, Writer};

pub struct Batch {
    pub stacks: StackUpdate,
    /// In time order.
    pub events: Vec<TraceEvent>,
    /// Their share of `Printer::backlog`.
    pub bytes: u64,
}

pub struct Printed {
    pub writers: Vec<Writer>,
    pub totals: Totals,
    pub stacks: Stacks,
    /// What could not be named.
    pub names_loss: Loss,
}

pub struct Printer {
    batches: mpsc::Sender<Batch>,
    backlog: Arc<AtomicU64>,
    thread: JoinHandle<io::Result<Printed>>,
}

impl Printer {
    pub fn spawn(writers: Vec<Writer>, tracepoints: Vec<EventFormat>) -> io::Result<Self> {
        let (batches, received) = mpsc::channel();
        let backlog = Arc::new(AtomicU64::new(0));
        let shared = Arc::clone(&backlog);
        let thread = thread::Builder::new()
            .name("holdup-print".into())
            .spawn(move || print_all(received, LinePrinter::new(writers, tracepoints), &shared))?;
        Ok(Self { batches, backlog, thread })
    }

    pub fn send(&self, batch: Batch) {
        self.backlog.fetch_add(batch.bytes, Ordering::Relaxed);
        // If the thread has ended, `finish` gives the reason.
        let _ = self.batches.send(batch);
    }

    /// About how many bytes wait to be printed.
    pub fn backlog(&self) -> u64 {
        self.backlog.load(Ordering::Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written.
    pub fn finish(self) -> io::Result<Printed> {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn print_all(
    batches: mpsc::Receiver<Batch>,
    mut lines: LinePrinter,
    backlog: &AtomicU64,
) -> io::Result<Printed> {
    let mut namer = Namer::default();
    for batch in batches {
        let changes = namer.absorb(batch.stacks);
        if changes.ended_epoch.is_some() || !changes.late.is_empty() {
            lines.forget_stacks();
        }
        batch.events.iter().try_for_each(|event| lines.print(event, namer.stacks()))?;
        lines.flush()?;
        backlog.fetch_sub(batch.bytes, Ordering::Relaxed);
    }
    let (stacks, names_loss) = namer.finish();
    Ok(Printed { writers: lines.writers, totals: lines.totals, stacks, names_loss })
}
