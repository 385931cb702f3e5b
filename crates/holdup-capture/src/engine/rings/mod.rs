//! The rings that hooks send records through: one for each group of CPUs, read as one stream.

mod backlog;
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
use zerocopy::FromBytes;

use self::backlog::Backlog;
pub use self::layout::{Layout, default_buffer};
use self::merge::{Merge, Next};
use self::reader::RingReader;
use super::wire::{Header, RECORD_KERNEL_STACK, RECORD_USER_STACK};
use crate::bpf::{self, Mapped, Object};
use crate::{CaptureError, now};

/// One reading gives way after about this long, so that a storm cannot hide Ctrl-C.
const LONGEST_READ: Nanos = Nanos::from_millis(50);
/// How long the last reading waits for hooks that were running when the trace ended.
const LAST_WAIT: Nanos = Nanos::from_millis(2_000);
const LAST_WAIT_STEP: Duration = Duration::from_micros(100);

pub struct Rings {
    backlog: Backlog,
    descriptors: Vec<OwnedFd>,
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
        let reader = |fd: BorrowedFd<'_>| RingReader::new(fd, layout.size as usize);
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
        let set_up = || -> io::Result<_> {
            let descriptors: Vec<_> =
                [Ok(first)].into_iter().chain(added).collect::<io::Result<_>>()?;
            let readers: Vec<_> =
                descriptors.iter().map(|fd| reader(fd.as_fd())).collect::<io::Result<_>>()?;
            Ok((Backlog::new(Merge::new(readers), layout.size as usize)?, descriptors))
        };
        let (backlog, descriptors) =
            set_up().map_err(CaptureError::of("cannot set up the BPF rings"))?;
        Ok(Self { backlog, descriptors, layout, lost_by_ring: object.map_array("lost_by_ring")? })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.descriptors.iter().map(AsFd::as_fd)
    }

    /// Passes on records for as long as `goes_on` says so, given each one's time.
    fn pass_on(
        &self,
        each: &mut impl FnMut(&[u8]),
        mut goes_on: impl FnMut(Timestamp) -> bool,
    ) -> Reading {
        let header =
            |record: &[u8]| Header::read_from_prefix(record).map(|it| it.0).unwrap_or_default();
        let mut unread = self.backlog.lock();
        loop {
            let moved = unread.take_moved();
            let record = match &moved {
                Some(record) => record,
                None => match unread.merge.advance() {
                    Next::Record(ring) => ring.record(),
                    Next::Waiting => return Reading::Waiting,
                    Next::Empty => return Reading::Emptied,
                },
            };
            let Header { kind, time, .. } = header(record);
            if [RECORD_USER_STACK, RECORD_KERNEL_STACK].contains(&kind) {
                let record = record.to_vec();
                drop(unread);
                self.backlog.while_unwinding(|| each(&record));
                unread = self.backlog.lock();
            } else {
                each(record);
            }
            if !goes_on(Timestamp(time)) {
                return Reading::OutOfTime;
            }
        }
    }

    /// Passes on the records that have come, in order. `began` is the present time.
    pub fn read(&mut self, began: Timestamp, mut each: impl FnMut(&[u8])) -> Reading {
        let mut count = 0u8;
        self.pass_on(&mut each, |_| {
            count = count.wrapping_add(1);
            count != 0 || now() - began <= LONGEST_READ
        })
    }

    /// Takes as long as it takes. What a ring holds is the bound.
    pub fn read_older_than(&mut self, limit: Timestamp, each: &mut impl FnMut(&[u8])) {
        while self.pass_on(each, |time| time < limit) == Reading::Waiting
            && now() - limit < LAST_WAIT
        {
            thread::sleep(LAST_WAIT_STEP);
        }
    }

    /// Empties the rings once the trace has ended. Returns how many records were not committed in time.
    pub fn read_last(&mut self, mut each: impl FnMut(&[u8])) -> u64 {
        let (mut waited, mut late) = (Nanos::ZERO, 0);
        while self.pass_on(&mut each, |_| true) == Reading::Waiting {
            if waited < LAST_WAIT {
                thread::sleep(LAST_WAIT_STEP);
                waited += Nanos::from(LAST_WAIT_STEP);
            } else {
                late += u64::from(self.backlog.lock().give_up_waiting());
            }
        }
        late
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
