//! Which length has which rank, to a thousandth, in memory that does not grow with their number.

use std::collections::BTreeMap;

use holdup_model::Nanos;

const KEPT_BITS: u32 = 10;

#[derive(Default)]
pub(super) struct Ranks {
    /// By the length with only its leading bits.
    counts: BTreeMap<u64, u64>,
    pub count: u64,
}

/// Lengths are compared in this form.
pub(super) fn rounded(length: Nanos) -> Nanos {
    let dropped = (length.0 | 1).ilog2().saturating_sub(KEPT_BITS);
    Nanos(length.0 >> dropped << dropped)
}

impl Ranks {
    pub fn add(&mut self, length: Nanos) {
        *self.counts.entry(rounded(length).0).or_default() += 1;
        self.count += 1;
    }

    /// The length that `rank` of them do not exceed, or zero if there are fewer.
    pub fn at(&self, rank: u64) -> Nanos {
        let mut seen = 0;
        let found = self.counts.iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        });
        Nanos(found.map_or(0, |(&length, _)| length))
    }

    pub fn percentile(&self, percent: u64) -> Nanos {
        self.at((self.count * percent).div_ceil(100))
    }
}
