//! Keeps the rings from filling while stacks are unwound.
//!
//! The first stack in a large library can take tens of milliseconds, just when a program makes new ones
//! fastest. So a second thread moves records into memory meanwhile, which is held only while it is needed.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::merge::{Merge, Next, Ring};
use super::reader::RingReader;

/// The backlog may grow to this many times the rings' size.
const SHARE: usize = 12;
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// It must come before the programs that fill the rings.
const NICE: i32 = -10;

/// The records that have not been passed on: first those in memory, and then those in the rings.
pub struct Unread {
    pub merge: Merge<RingReader>,
    moved: VecDeque<Box<[u8]>>,
    bytes: usize,
    ring_size: usize,
}

impl Unread {
    pub fn take_moved(&mut self) -> Option<Box<[u8]>> {
        let record = self.moved.pop_front()?;
        self.bytes -= record.len();
        if self.moved.is_empty() {
            self.moved = VecDeque::new();
        }
        Some(record)
    }

    /// Skips the record that holds up the others, if there still is one.
    pub fn give_up_waiting(&mut self) -> bool {
        let is_waiting = self.move_one() == Some(false);
        if is_waiting {
            self.merge.give_up_waiting();
        }
        is_waiting
    }

    /// False if the next record is not committed, and `None` if there is none.
    fn move_one(&mut self) -> Option<bool> {
        match self.merge.advance() {
            Next::Record(ring) => {
                self.bytes += ring.record().len();
                self.moved.push_back(ring.record().into());
                Some(true)
            }
            Next::Waiting => Some(false),
            Next::Empty => None,
        }
    }

    fn make_room(&mut self) {
        let used = self.merge.rings().map(|ring| ring.end() - ring.position()).max().unwrap_or(0);
        let limit = SHARE * self.ring_size * self.merge.rings().count();
        // What comes in meanwhile is left for the next look, so that the reader is not kept out.
        let enough = limit.min(self.bytes + used as usize);
        if used as usize > self.ring_size / 8 {
            while self.bytes < enough && self.move_one() == Some(true) {}
        }
    }
}

struct Shared {
    unread: Mutex<Unread>,
    /// A stack has been unwound since the last look, or is being unwound.
    has_unwound: AtomicBool,
    is_unwinding: AtomicBool,
    is_over: AtomicBool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Unread> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep_room(&self) {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICE);
        while !self.is_over.load(Relaxed) {
            if self.has_unwound.swap(false, Relaxed) || self.is_unwinding.load(Relaxed) {
                thread::sleep(BETWEEN_LOOKS);
                self.lock().make_room();
            } else {
                thread::park();
            }
        }
    }
}

pub struct Backlog {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Backlog {
    pub fn new(merge: Merge<RingReader>, ring_size: usize) -> io::Result<Self> {
        let unread = Mutex::new(Unread { merge, moved: VecDeque::new(), bytes: 0, ring_size });
        let [has_unwound, is_unwinding, is_over] = [false; 3].map(AtomicBool::new);
        let shared = Arc::new(Shared { unread, has_unwound, is_unwinding, is_over });
        let theirs = Arc::clone(&shared);
        let thread =
            thread::Builder::new().name("holdup".into()).spawn(move || theirs.keep_room())?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn lock(&self) -> MutexGuard<'_, Unread> {
        self.shared.lock()
    }

    /// Runs `unwind` while the other thread looks after the rings. The lock must not be held.
    pub fn while_unwinding(&self, unwind: impl FnOnce()) {
        self.shared.is_unwinding.store(true, Relaxed);
        self.shared.has_unwound.store(true, Relaxed);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
        unwind();
        self.shared.is_unwinding.store(false, Relaxed);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
