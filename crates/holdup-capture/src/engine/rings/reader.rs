//! The reading end of a BPF ring. aya's cannot look at a record and leave it there, nor tell an empty
//! ring from an uncommitted record, and the merge needs both.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use aya_obj::generated::{BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_DISCARD_BIT, BPF_RINGBUF_HDR_SZ};
use zerocopy::FromBytes;

use super::merge::{Head, Ring};
use crate::bpf::Mapped;
use crate::engine::wire::Header;

const FLAGS: u32 = BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT;

pub struct RingReader {
    /// Our position, for the kernel.
    consumer: Mapped<AtomicU64>,
    producer: Mapped<AtomicU64>,
    /// The kernel maps the ring twice in a row, so that no record wraps.
    data: Mapped<AtomicU32>,
    size: usize,
    position: u64,
}

impl RingReader {
    /// For a ring that nobody has read yet. Its size is a power of two.
    pub fn new(fd: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        Ok(Self {
            consumer: Mapped::new(fd, page)?,
            producer: Mapped::read_only(fd, page, page)?,
            data: Mapped::read_only(fd, 2 * page, 2 * size)?,
            size,
            position: 0,
        })
    }

    /// The oldest unread record, or nothing if it is not committed.
    pub fn record(&self) -> &[u8] {
        let length = self.length_and_flags();
        let start = self.index() + BPF_RINGBUF_HDR_SZ as usize / 4;
        let Some(words) = self
            .data
            .get(start..start + length.div_ceil(4) as usize)
            .filter(|_| length & FLAGS == 0)
        else {
            return &[];
        };
        // SAFETY: the bytes lie within `words`. The kernel does not write to a committed record until
        // `advance` has passed it, and that takes `self` mutably.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), length as usize) }
    }

    fn index(&self) -> usize {
        (self.position as usize & (self.size - 1)) / 4
    }

    fn length_and_flags(&self) -> u32 {
        self.data[self.index()].load(Acquire)
    }
}

impl Ring for RingReader {
    fn end(&self) -> u64 {
        self.producer[0].load(Acquire)
    }

    fn position(&self) -> u64 {
        self.position
    }

    fn head(&self) -> Head {
        match self.length_and_flags() & FLAGS {
            // A record too short for a header comes first, and is counted as lost.
            0 => Head::Committed {
                time: Header::read_from_prefix(self.record()).map_or(0, |(header, _)| header.time),
            },
            BPF_RINGBUF_DISCARD_BIT => Head::Discarded,
            _ => Head::Uncommitted,
        }
    }

    fn advance(&mut self) {
        let length = (self.length_and_flags() & !FLAGS) + BPF_RINGBUF_HDR_SZ;
        self.position += u64::from(length.next_multiple_of(8));
        self.consumer[0].store(self.position, Release);
    }
}
