//! Hands each record to the resolver or to the collector, with a mark wherever events are missing.

use holdup_model::Timestamp;
use zerocopy::FromBytes;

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

pub(super) struct Dispatcher<'a, R, A, F> {
    pub resolver: &'a mut R,
    /// Gives the resolver one of the engine's own records.
    pub absorb: A,
    pub lost: &'a mut LostEvents,
    pub collector: F,
}

impl<R, A, F> Dispatcher<'_, R, A, F>
where
    A: Fn(&mut R, u32, &[u8]) -> Option<()>,
    F: FnMut(Delivery<'_>, &mut R) -> Option<()>,
{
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
            kind => (self.absorb)(self.resolver, kind, bytes),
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

#[cfg(test)]
mod tests {
    use holdup_model::LiveNote;
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn every_kind_of_loss_is_marked_in_its_place_and_counted_once() {
        let (mut seen, mut lost) = (Vec::new(), LostEvents::default());
        let mut dispatcher = Dispatcher {
            resolver: &mut seen,
            absorb: |seen: &mut Vec<String>, kind, _: &[u8]| {
                (kind == 1).then(|| seen.push("copy".into()))
            },
            lost: &mut lost,
            collector: |delivery: Delivery<'_>, seen: &mut Vec<String>| match delivery {
                Delivery::Record { kind, .. } => (kind == 16).then(|| seen.push("event".into())),
                Delivery::Lost { count, time } => {
                    seen.push(format!("{count}@{}", time.0));
                    Some(())
                }
            },
        };
        for ((kind, lost), time) in [(1, 0), (16, 3), (16, 2), (17, 3), (2, 3)].into_iter().zip(1..)
        {
            dispatcher.record(Header { kind, lost, time }.as_bytes());
        }
        dispatcher.record(&[16, 0, 0, 0]);
        dispatcher.catch_up(4, 5, Timestamp(7));
        dispatcher.late(2, Timestamp(8));
        assert_eq!(seen.join(" "), "copy 3@2 event event 1@4 1@5 1@0 6@7 2@8");
        let notes = vec![
            LiveNote::HooksSkipped { times: 5 },
            LiveNote::Undecodable { records: 3 },
            LiveNote::Unfinished { records: 2 },
        ];
        assert_eq!((lost.total(), lost.notes().collect()), (14, notes));
    }
}
