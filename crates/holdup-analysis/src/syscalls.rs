//! System calls summed by name, by thread and by call site.

use std::collections::BTreeMap;

use holdup_model::{
    Lengths, Name, Nanos, Profile, StackId, SyscallSum, Tally, Tid, Unit, WeightedStack,
};
use rustc_hash::FxHashMap;

/// Beyond this many rows, threads are told apart by name alone, so that memory stays bounded.
const MAX_ROWS_BY_THREAD: usize = 50_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    pub tally: Tally,
    /// By the error's name.
    pub errors: BTreeMap<Name, u64>,
}

impl Calls {
    pub fn total(&self) -> Nanos {
        self.tally.total.unwrap_or_default()
    }

    pub fn failed(&self) -> u64 {
        self.errors.values().sum()
    }

    fn merge(&mut self, other: &Self) {
        self.tally.merge(&other.tally);
        other
            .errors
            .iter()
            .for_each(|(name, count)| *self.errors.entry(name.clone()).or_default() += count);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub call: Name,
    pub comm: Name,
    pub tid: Option<Tid>,
    pub stack: StackId,
}

#[derive(Default)]
pub struct SyscallSummary {
    rows: FxHashMap<Origin, Calls>,
    /// The calls that an end of the trace cut, which are in no row, and their time within the trace.
    pub partial: (u64, Nanos),
    /// Of all calls, the cut ones too.
    pub longest: Nanos,
}

impl SyscallSummary {
    pub fn add(&mut self, call: Name, sum: SyscallSum) {
        let SyscallSum { comm, tid, stack, error, partial, count, total, min, max } = sum;
        self.longest = self.longest.max(max);
        if partial {
            self.partial = (self.partial.0 + count, self.partial.1 + total);
            return;
        }
        let mut origin = Origin { call, comm, tid: Some(tid), stack };
        if self.rows.len() >= MAX_ROWS_BY_THREAD && !self.rows.contains_key(&origin) {
            origin.tid = None;
        }
        let Calls { tally, errors } = self.rows.entry(origin).or_default();
        tally.hits += count;
        *tally.total.get_or_insert_default() += total;
        let lengths = tally.lengths.get_or_insert_with(|| Lengths {
            min,
            max,
            histogram: Default::default(),
        });
        (lengths.min, lengths.max) = (lengths.min.min(min), lengths.max.max(max));
        lengths.histogram.record_many(min, count);
        error.into_iter().for_each(|error| *errors.entry(error).or_default() += count);
    }

    /// The rows merged by a part of their origin, the most time first.
    pub fn by<K: Ord>(&self, key: impl Fn(&Origin) -> K) -> Vec<(K, Calls)> {
        let mut groups = BTreeMap::<K, Calls>::new();
        self.rows
            .iter()
            .for_each(|(origin, calls)| groups.entry(key(origin)).or_default().merge(calls));
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.total()));
        groups
    }

    pub fn has_stacks(&self) -> bool {
        self.rows.keys().any(|origin| origin.stack != StackId::EMPTY)
    }

    /// Time by stack. `with_call` gives the stack that ends in the call's name.
    pub fn profile(&self, mut with_call: impl FnMut(StackId, &Name) -> StackId) -> Profile {
        let row = |(origin, calls): (&Origin, &Calls)| WeightedStack {
            value: calls.total().0,
            count: Some(calls.tally.hits),
            comm: origin.comm.clone(),
            tid: origin.tid,
            stack: with_call(origin.stack, &origin.call),
            waker: None,
        };
        Profile { unit: Unit::Nanoseconds, rows: self.rows.iter().map(row).collect() }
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
        fn every_grouping_has_all_the_calls(calls in prop::collection::vec((0..3u32, 1..1_000_000u64, any::<bool>()), 1..200)) {
            let mut summary = SyscallSummary::default();
            for &(tid, ns, failed) in &calls {
                let (total, error) = (Nanos(ns), failed.then(|| "EIO".into()));
                let sum = SyscallSum {
                    comm: "t".into(), tid: Tid(tid), stack: StackId(tid), error, partial: false, count: 1, total, min: total, max: total,
                };
                summary.add("read".into(), sum);
            }
            let mut lengths: Vec<_> = calls.iter().map(|call| call.1).collect();
            lengths.sort_unstable();
            let [(_, all)] = &summary.by(|origin| origin.call.clone())[..] else { panic!("one name") };
            prop_assert_eq!((all.total().0, all.failed()), (lengths.iter().sum(), calls.iter().filter(|call| call.2).count() as u64));
            let median = lengths[(lengths.len() - 1) / 2];
            prop_assert!(all.tally.percentile(50).unwrap().0.abs_diff(median) <= median / 16 + 1);
            prop_assert_eq!(summary.by(|origin| origin.tid).iter().map(|row| row.1.tally.hits).sum::<u64>(), calls.len() as u64);
            prop_assert_eq!(summary.profile(|stack, _| stack).total(), all.total().0);
        }
    }
}
