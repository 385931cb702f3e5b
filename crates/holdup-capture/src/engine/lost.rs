//! The one account of lost events.
//!
//! An event enters the total only through a method that returns it as news, and the engine hands
//! all news to the collector. So the marks in a stream add up to the total.

use holdup_model::LiveNote;

#[derive(Default)]
pub struct LostEvents {
    /// By the hooks, mostly because a ring was full.
    dropped: u64,
    /// The kernel skips a hook that interrupts itself.
    skipped: u64,
    undecodable: u64,
    /// Still uncommitted when the last reading gave up.
    late: u64,
}

impl LostEvents {
    pub fn total(&self) -> u64 {
        self.dropped + self.skipped + self.undecodable + self.late
    }

    /// One for each kind of loss that a full ring does not explain.
    pub fn notes(&self) -> impl Iterator<Item = LiveNote> {
        let Self { skipped, undecodable, late, .. } = *self;
        let notes = [
            (skipped, LiveNote::HooksSkipped { times: skipped }),
            (undecodable, LiveNote::Undecodable { records: undecodable }),
            (late, LiveNote::Unfinished { records: late }),
        ];
        notes.into_iter().filter_map(|(count, note)| (count > 0).then_some(note))
    }

    /// Takes the low bits of the hooks' count, as a record's header has them.
    pub fn dropped_before_record(&mut self, low_bits: u32) -> u64 {
        // Another CPU may have read the count earlier and sent its record later.
        let news = u64::try_from(low_bits.wrapping_sub(self.dropped as u32) as i32).unwrap_or(0);
        self.dropped += news;
        news
    }

    /// Takes the hooks' and the kernel's whole counts.
    pub fn catch_up(&mut self, dropped: u64, skipped: u64) -> u64 {
        let before = self.total();
        self.dropped = self.dropped.max(dropped);
        self.skipped = self.skipped.max(skipped);
        self.total() - before
    }

    pub fn add_late(&mut self, records: u64) -> u64 {
        self.late += records;
        records
    }

    pub fn add_undecodable(&mut self) -> u64 {
        self.undecodable += 1;
        1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_loss_is_news_once() {
        let mut lost = LostEvents::default();
        let news = [
            lost.dropped_before_record(3),
            lost.dropped_before_record(2),
            lost.catch_up(5, 1),
            lost.dropped_before_record(5),
            lost.add_undecodable(),
            lost.catch_up(4, 0),
            lost.add_late(2),
        ];
        assert_eq!((news, lost.total()), ([3, 0, 3, 0, 1, 0, 2], 9));
    }

    #[test]
    fn the_count_goes_on_past_32_bits() {
        let mut lost = LostEvents::default();
        lost.catch_up(u64::from(u32::MAX), 0);
        assert_eq!((lost.dropped_before_record(1), lost.total()), (2, (1 << 32) + 1));
    }
}
