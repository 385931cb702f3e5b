//! The rings that hooks send records through: one for each group of CPUs, read as one stream.

mod layout;
pub mod merge;
mod reader;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use holdup_model::{Cpu, GroupLoss, LiveNote, Nanos, Timestamp};

pub use self::layout::{Layout, default_buffer};
use self::merge::{Head, Merge, Next, Ring};
use self::reader::RingReader;
use crate::bpf::{self, Mapped, Object};
use crate::{CaptureError, now};

/// One reading gives way after about this long, so that a storm cannot hide Ctrl-C.
const LONGEST_READ: Nanos = Nanos::from_millis(50);
/// How long the last reading waits for hooks that were running when the trace ended.
const LAST_WAIT: Nanos = Nanos::from_millis(2_000);
const LAST_WAIT_STEP: Duration = Duration::from_micros(100);

pub struct Rings {
    merge: Merge<RingReader>,
    layout: Layout,
    lost_by_ring: Mapped<AtomicU64>,
}

/// Why `Rings::read` returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Emptied,
    OutOfTime,
    /// A hook is still writing a record that the others must wait for.
    Waiting,
}

impl Rings {
    /// Adds the other rings to the object's first. The kernel waits for a grace period after each,
    /// so they are added side by side, and `meanwhile` runs during the wait.
    pub fn open(
        object: &mut Object,
        layout: Layout,
        meanwhile: impl FnOnce(&mut Object) -> Result<(), CaptureError>,
    ) -> Result<Self, CaptureError> {
        let (first, others) = (object.map_fd("first_ring")?, object.map_fd("other_rings")?);
        let reader = |fd: OwnedFd| RingReader::new(fd, layout.size as usize);
        let add = |index: u32| {
            let ring = bpf::create_ring(layout.size)?;
            bpf::set_inner_map(others.as_fd(), index, ring.as_fd()).map(|()| ring)
        };
        let added = thread::scope(|scope| {
            let spawn = |index| thread::Builder::new().spawn_scoped(scope, move || add(index));
            let threads: Vec<_> = (1..layout.rings).map(spawn).collect();
            let join = |thread: io::Result<thread::ScopedJoinHandle<'_, _>>| {
                thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            meanwhile(object)
                .map(|()| threads.into_iter().map(join).collect::<Vec<io::Result<_>>>())
        })?;
        let readers: io::Result<Vec<_>> =
            [Ok(first)].into_iter().chain(added).map(|fd| reader(fd?)).collect();
        Ok(Self {
            merge: Merge::new(readers.map_err(CaptureError::of("cannot set up the BPF rings"))?),
            layout,
            lost_by_ring: object.map_array("lost_by_ring")?,
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.merge.rings().map(AsFd::as_fd)
    }

    /// Passes on the records that have come, in order. `began` is the present time.
    pub fn read(&mut self, began: Timestamp, mut each: impl FnMut(&[u8])) -> Reading {
        loop {
            for _ in 0..256 {
                match self.merge.advance() {
                    Next::Record(ring) => each(ring.record()),
                    Next::Waiting => return Reading::Waiting,
                    Next::Empty => return Reading::Emptied,
                }
            }
            if now() - began > LONGEST_READ {
                return Reading::OutOfTime;
            }
        }
    }

    /// Takes as long as it takes. What a ring holds is the bound.
    pub fn read_older_than(&mut self, limit: Timestamp, each: &mut impl FnMut(&[u8])) {
        loop {
            match self.merge.advance() {
                Next::Record(ring) => {
                    let is_older =
                        matches!(ring.head(), Head::Committed { time } if time < limit.0);
                    each(ring.record());
                    if !is_older {
                        return;
                    }
                }
                Next::Waiting if now() - limit < LAST_WAIT => thread::sleep(LAST_WAIT_STEP),
                Next::Waiting | Next::Empty => return,
            }
        }
    }

    /// Empties the rings once the trace has ended. Returns how many records were not committed in time.
    pub fn read_last(&mut self, mut each: impl FnMut(&[u8])) -> u64 {
        let (mut waited, mut late) = (Nanos::ZERO, 0);
        loop {
            match self.merge.advance() {
                Next::Record(ring) => each(ring.record()),
                Next::Waiting if waited < LAST_WAIT => {
                    thread::sleep(LAST_WAIT_STEP);
                    waited += Nanos::from(LAST_WAIT_STEP);
                }
                Next::Waiting => {
                    self.merge.give_up_waiting();
                    late += 1;
                }
                Next::Empty => return late,
            }
        }
    }

    /// Which rings lost events, if there are several and any did.
    pub fn note(&self) -> Option<LiveNote> {
        let Layout { rings, size, .. } = self.layout;
        let group = |(lost, index): (&AtomicU64, u32)| GroupLoss {
            first: Cpu(self.layout.cpus_of(index).start),
            last: Cpu(self.layout.cpus_of(index).end - 1),
            events: lost.load(Relaxed),
        };
        let groups = self.lost_by_ring.iter().zip(0..rings).map(group);
        let groups: Vec<_> = groups.filter(|group| group.events > 0).collect();
        (!groups.is_empty()).then_some(LiveNote::LostByRing { rings, size, groups })
    }
}
