//! Standard output on a thread of its own, since writing a line takes as long as making it.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

const QUEUED: usize = 4;

pub struct Writer {
    full: SyncSender<Vec<u8>>,
    emptied: Receiver<Vec<u8>>,
    thread: JoinHandle<io::Result<()>>,
}

impl Writer {
    pub fn start() -> io::Result<Self> {
        let (full, to_write) = sync_channel::<Vec<u8>>(QUEUED);
        let (give_back, emptied) = sync_channel(QUEUED);
        let thread = thread::Builder::new().spawn(move || {
            let mut out = io::stdout().lock();
            for mut chunk in to_write {
                out.write_all(&chunk)?;
                chunk.clear();
                let _ = give_back.try_send(chunk);
            }
            out.flush()
        })?;
        Ok(Self { full, emptied, thread })
    }

    /// Takes the chunk and leaves an empty one. `false` once writing has failed.
    pub fn send(&self, chunk: &mut Vec<u8>) -> bool {
        let empty = self.emptied.try_recv().unwrap_or_default();
        self.full.send(std::mem::replace(chunk, empty)).is_ok()
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.full);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
