//! Hands each record to the resolver or to the collector, with a mark wherever events are missing.

use holdup_model::Timestamp;
use zerocopy::FromBytes;

use super::Resolver;
use super::lost::LostEvents;
use super::wire::{FIRST_OWN_RECORD, Header};

/// What `Engine::drain` gives a collector, in order.
#[derive(Clone, Copy)]
pub(crate) enum Delivery<'a> {
    /// One of the collector's own records, with its header. The collector answers `None` if it
    /// cannot decode it, and the record then counts as lost.
    Record { kind: u32, bytes: &'a [u8] },
    /// Events are missing here. These add up to the events of `Engine::loss`.
    Lost { count: u64, time: Timestamp },
}

pub(super) struct Dispatcher<'a, F> {
    pub resolver: &'a mut Resolver,
    pub lost: &'a mut LostEvents,
    pub collector: F,
}

impl<F: FnMut(Delivery<'_>, &mut Resolver) -> Option<()>> Dispatcher<'_, F> {
    pub fn record(&mut self, bytes: &[u8]) {
        let header = Header::read_from_prefix(bytes).map(|(header, _)| header).unwrap_or_default();
        let time = Timestamp(header.time);
        if header.kind != 0 {
            let count = self.lost.dropped_before_record(header.lost);
            self.mark(count, time);
        }
        let decoded = match header.kind {
            kind @ FIRST_OWN_RECORD.. => {
                (self.collector)(Delivery::Record { kind, bytes }, self.resolver)
            }
            kind => self.resolver.absorb(kind, bytes),
        };
        if decoded.is_none() {
            let count = self.lost.add_undecodable();
            self.mark(count, time);
        }
    }

    /// Marks the losses that no record has told of.
    pub fn catch_up(&mut self, dropped: u64, skipped: u64, time: Timestamp) {
        let count = self.lost.catch_up(dropped, skipped);
        self.mark(count, time);
    }

    pub fn late(&mut self, records: u64, time: Timestamp) {
        let count = self.lost.add_late(records);
        self.mark(count, time);
    }

    fn mark(&mut self, count: u64, time: Timestamp) {
        if count > 0 {
            (self.collector)(Delivery::Lost { count, time }, self.resolver);
        }
    }
}
