//! A namer on a thread of its own, for commands that sum in the kernel and look at stacks only at the end.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use holdup_model::{Loss, Stacks};

use super::{Namer, StackUpdate};

pub struct NamerThread {
    updates: Sender<StackUpdate>,
    thread: JoinHandle<(Stacks, Loss)>,
}

impl NamerThread {
    pub fn spawn() -> io::Result<Self> {
        let (updates, received) = mpsc::channel();
        let run = move || {
            let mut namer = Namer::default();
            received.into_iter().for_each(|update| _ = namer.absorb(update));
            namer.finish()
        };
        Ok(Self { updates, thread: thread::Builder::new().name("holdup".into()).spawn(run)? })
    }

    /// It never waits.
    pub fn send(&self, update: StackUpdate) {
        // Nobody looks at late names before the end, so an empty update need not wake the thread.
        if !update.is_empty() {
            // It fails only after a panic, which `finish` passes on.
            let _ = self.updates.send(update);
        }
    }

    /// Waits until every frame is named.
    pub fn finish(self) -> (Stacks, Loss) {
        drop(self.updates);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
