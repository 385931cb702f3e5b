//! How lengths of time are spread, in buckets that a BPF program can fill too.
//!
//! Each power of two has 16 buckets, so a bucket's middle is within about 3% of all that it holds.

use std::ops::Range;

use crate::Nanos;

const STEP_BITS: u32 = 4;
const STEPS: usize = 1 << STEP_BITS;

/// Holds only the buckets from the lowest to the highest in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    first: usize,
    counts: Vec<u64>,
}

/// Where a length is counted.
#[derive(Clone, Copy, Default)]
pub struct Bucket(u16);

impl Bucket {
    /// `bpf/buckets.h` has the same function.
    #[inline]
    pub fn of(length: Nanos) -> Self {
        let shift = (length.0 | STEPS as u64).ilog2() - STEP_BITS;
        Self(shift as u16 * STEPS as u16 + (length.0 >> shift) as u16)
    }
}

impl Extend<Bucket> for Histogram {
    fn extend<I: IntoIterator<Item = Bucket>>(&mut self, buckets: I) {
        buckets.into_iter().for_each(|bucket| *self.slot(bucket.0.into()) += 1);
    }
}

impl Histogram {
    fn range(bucket: usize) -> Range<Nanos> {
        let shift = (bucket / STEPS).saturating_sub(1);
        let start = ((bucket - shift * STEPS) as u64) << shift;
        Nanos(start)..Nanos(start.saturating_add(1 << shift))
    }

    /// Takes the count of each bucket, from the one for 0 ns up.
    pub fn from_counts(counts: &[u64]) -> Self {
        let mut histogram = Self::default();
        for (bucket, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            *histogram.slot(bucket) = count;
        }
        histogram
    }

    #[inline]
    fn slot(&mut self, bucket: usize) -> &mut u64 {
        if bucket.wrapping_sub(self.first) >= self.counts.len() {
            self.grow_to(bucket);
        }
        &mut self.counts[bucket - self.first]
    }

    #[cold]
    fn grow_to(&mut self, bucket: usize) {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        let below = self.first.saturating_sub(bucket);
        self.counts.splice(..0, std::iter::repeat_n(0, below));
        self.first -= below;
        self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
    }

    #[inline]
    pub fn record(&mut self, length: Nanos) {
        self.record_many(length, 1);
    }

    #[inline]
    pub fn record_many(&mut self, length: Nanos, count: u64) {
        *self.slot(Bucket::of(length).0.into()) += count;
    }

    pub fn merge(&mut self, other: &Self) {
        other.used().for_each(|(bucket, count)| *self.slot(bucket) += count);
    }

    /// What was recorded after `earlier` was copied from this histogram.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut rest = self.clone();
        for (bucket, count) in earlier.used() {
            let slot = rest.slot(bucket);
            *slot = slot.saturating_sub(count);
        }
        rest
    }

    fn used(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied()).filter(|&(_, count)| count > 0)
    }

    /// The buckets in use, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (Range<Nanos>, u64)> {
        self.used().map(|(bucket, count)| (Self::range(bucket), count))
    }

    /// The length that `percent` of the lengths do not exceed.
    pub fn percentile(&self, percent: u8) -> Option<Nanos> {
        let all: u128 = self.used().map(|(_, count)| u128::from(count)).sum();
        let rank = (all * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let (range, _) = self.buckets().find(|&(_, count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some(Nanos(range.start.0.midpoint(range.end.0)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn percentiles_are_within_a_thirty_second(
            lengths in prop::collection::vec((any::<u64>(), 0..64u32), 1..200),
            percent in 1..=100u8,
        ) {
            let mut lengths: Vec<_> = lengths.iter().map(|(bits, shift)| bits >> shift).collect();
            let mut histogram = Histogram::default();
            lengths.iter().for_each(|&length| histogram.record(Nanos(length)));
            lengths.sort_unstable();
            let exact = lengths[(lengths.len() * usize::from(percent)).div_ceil(100) - 1];
            prop_assert!(histogram.percentile(percent).unwrap().0.abs_diff(exact) <= exact / 32);
        }
    }
}
