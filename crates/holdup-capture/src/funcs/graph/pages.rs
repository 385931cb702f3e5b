//! Every CPU's ring pages, read as they fill and merged into time order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;

use holdup_formats::ring::{DamagedPage, Page};
use holdup_formats::{Abi, Body, Context, Decoder, Record, RecordSink};
use holdup_model::{Cpu, Nanos, Timestamp};

use crate::tracefs::Guard;
use crate::{CaptureError, now};

/// A record gets its time before it is written, so the newest may still be joined by older ones.
const IN_FLIGHT: Nanos = Nanos::from_millis(10);
/// The most pages held for one CPU. The rest wait in the kernel.
const QUEUE: usize = 1024;

struct Ring {
    cpu: Cpu,
    file: File,
    queue: VecDeque<Vec<u8>>,
    /// The page being read, and its next record.
    bytes: Vec<u8>,
    page: Page,
    next: Option<(Timestamp, Range<usize>)>,
    follows_gap: bool,
}

pub(super) struct Pages {
    rings: Vec<Ring>,
    page_size: usize,
}

impl Ring {
    /// Returns the time up to which this CPU's records are all here, if some are still in the kernel.
    fn fill(&mut self, page_size: usize) -> Result<Option<Timestamp>, CaptureError> {
        while self.queue.len() < QUEUE {
            let mut bytes = vec![0; page_size];
            match self.file.read(&mut bytes) {
                Ok(0) => return Ok(None),
                Ok(_) => self.queue.push_back(bytes),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A CPU that has never been online has no buffer.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
                Err(error) => return Err(CaptureError::of("cannot read trace_pipe_raw")(error)),
            }
        }
        Ok(self.queue.back().and_then(|page| Abi::NATIVE.uint(page, 0, 8)).map(Timestamp))
    }

    /// The time of the next record.
    #[inline]
    fn peek(&mut self) -> Result<Option<Timestamp>, DamagedPage> {
        while self.next.is_none() {
            self.next = self.page.next(&self.bytes)?;
            if self.next.is_none() {
                let Some(bytes) = self.queue.pop_front() else { break };
                (self.page, self.bytes) = (Page::open(&bytes, Abi::NATIVE)?, bytes);
                self.follows_gap |= self.page.missed.is_some();
            }
        }
        Ok(self.next.as_ref().map(|next| next.0))
    }

    #[inline]
    fn send(&mut self, decoder: &mut Decoder, sink: &mut dyn RecordSink) {
        let Some((time, at)) = self.next.take() else { return };
        let context = Context { time: Some(time), cpu: Some(self.cpu), ..Context::default() };
        if std::mem::take(&mut self.follows_gap) {
            sink.record(&Record {
                context,
                body: Body::Lost { count: None },
                text: b"",
                raw: None,
            });
        }
        decoder.decode(context, &self.bytes[at], sink);
    }
}

impl Pages {
    pub fn open(guard: &Guard) -> Result<Self, CaptureError> {
        let mut rings = Vec::new();
        for name in guard.list("per_cpu")? {
            let Some(cpu) = name.strip_prefix("cpu").and_then(|n| n.parse().ok()).map(Cpu) else {
                continue;
            };
            let file = guard.open(&format!("per_cpu/{name}/trace_pipe_raw"))?;
            let (queue, bytes, page) = (VecDeque::new(), Vec::new(), Page::empty());
            rings.push(Ring { cpu, file, queue, bytes, page, next: None, follows_gap: false });
        }
        let stated =
            guard.read("buffer_subbuf_size_kb").ok().and_then(|kb| kb.trim().parse::<usize>().ok());
        Ok(Self { rings, page_size: stated.map_or(rustix::param::page_size(), |kb| kb << 10) })
    }

    /// Sends the records that nothing older can follow, or with `stopped` all that were read.
    /// Returns whether the kernel has more.
    pub fn drain(
        &mut self,
        stopped: bool,
        decoder: &mut Decoder,
        sink: &mut dyn RecordSink,
    ) -> Result<bool, CaptureError> {
        let mut until = if stopped { Timestamp(u64::MAX) } else { now() - IN_FLIGHT };
        let mut more = false;
        for ring in &mut self.rings {
            if let Some(whole_until) = ring.fill(self.page_size)? {
                (until, more) = (until.min(whole_until), true);
            }
        }
        self.merge(until, decoder, sink).map_err(CaptureError::of("cannot read trace_pipe_raw"))?;
        Ok(more)
    }

    fn merge(
        &mut self,
        until: Timestamp,
        decoder: &mut Decoder,
        sink: &mut dyn RecordSink,
    ) -> Result<(), DamagedPage> {
        let mut order = BinaryHeap::new();
        for (index, ring) in self.rings.iter_mut().enumerate() {
            order.extend(ring.peek()?.map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((_, index))) = order.pop().filter(|first| first.0.0 <= until) {
            let ring = &mut self.rings[index];
            let turn = order.peek().map_or(until, |second| second.0.0.min(until));
            while ring.peek()?.is_some_and(|time| time <= turn) {
                ring.send(decoder, sink);
            }
            order.extend(ring.peek()?.map(|time| Reverse((time, index))));
        }
        Ok(())
    }

    /// How many records the kernel has overwritten or dropped.
    pub fn lost(&self, guard: &Guard) -> u64 {
        let stats = self
            .rings
            .iter()
            .filter_map(|r| guard.read(&format!("per_cpu/cpu{}/stats", r.cpu)).ok());
        let lost = |stats: String| {
            ["overrun", "commit overrun", "dropped events"].map(|key| statistic(&stats, key))
        };
        stats.flat_map(lost).sum()
    }
}

/// A figure from a CPU's `stats` file.
pub(super) fn statistic(stats: &str, key: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok();
    stats.lines().find_map(value).unwrap_or(0)
}
