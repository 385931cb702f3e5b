//! Teaching the hooks to recognise a stack. `bpf/memo.h` is the other half.
//!
//! Which word the unwinder reads next depends only on the words before it, so the stacks that
//! share a key form a trie. The table is its only record, and it has a fixed size: whatever is
//! overwritten misses once and is learned again.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

const WAYS: usize = 4;
const LIST_STEPS: usize = 32;

/// From here on a step is a word of `pt_regs`. The first is the word below it.
pub const REGISTER_STEP: u32 = 0xffff_ff00;

/// Marks a word that points into the stack, and is taken as its distance from the base.
pub const WITHIN_STACK: u64 = 0xa5 << 56;

/// These two kinds of step each hold half of an address outside the stack, in their low bits.
pub const HIGH_STEP: u32 = 0xfd00_0000;
const LOW_STEP: u32 = 0xfe00_0000;
const HALF_BITS: u32 = 24;

const FINAL: u64 = 1 << 63;
pub const INTERRUPT: u64 = 1 << 32;
pub const WANTS_COPY: u64 = 1 << 33;

/// A word that the hook must read, and the value that it must find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    pub step: u32,
    pub value: u64,
}

/// Adds the checks of four bytes outside the stack. The hook keeps an address's high half.
pub fn check_word(checks: &mut Vec<Check>, address: u64, value: u32) -> Option<()> {
    let high = u32::try_from(address >> HALF_BITS).ok().filter(|high| high >> HALF_BITS == 0)?;
    let kept = checks.iter().rfind(|check| (HIGH_STEP..LOW_STEP).contains(&check.step));
    if kept.is_none_or(|kept| kept.step != HIGH_STEP | high) {
        checks.push(Check { step: HIGH_STEP | high, value: 0 });
    }
    let step = LOW_STEP | (address % (1 << HALF_BITS)) as u32;
    checks.push(Check { step, value: value.into() });
    Some(())
}

pub struct Memos<T, L> {
    /// Pairs of check and payload.
    table: T,
    lists: L,
    next_list: usize,
    next_victim: usize,
}

fn mix(hash: u64, check: &Check) -> u64 {
    let hash =
        (hash.wrapping_add(check.step.into()) ^ check.value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ (hash >> 32)
}

impl<T: Deref<Target = [[AtomicU64; 2]]>, L: Deref<Target = [[AtomicU32; LIST_STEPS]]>>
    Memos<T, L>
{
    pub fn new(table: T, lists: L) -> Self {
        Self { table, lists, next_list: 0, next_victim: 0 }
    }

    /// After this, a hook that starts from `key` and finds these values gets `answer`.
    pub fn learn(&mut self, key: u64, mut checks: &[Check], answer: u64) {
        let mut hash = key;
        while !checks.is_empty() {
            let known = self.find(hash).filter(|payload| payload & FINAL == 0);
            let (mut list, length) =
                known.map_or((0, 0), |payload| (payload as u32 as usize, (payload >> 32) as usize));
            let same =
                |(step, check): &(&AtomicU32, &Check)| step.load(Ordering::Relaxed) == check.step;
            let mut shared =
                self.lists[list].iter().zip(checks).take(length).take_while(same).count();
            if shared == 0 {
                (list, shared) = self.add_list(checks);
            }
            // A shorter list splits the node. Stacks that went through its tail are learned again.
            if known != Some((shared as u64) << 32 | list as u64) {
                self.store(hash, (shared as u64) << 32 | list as u64);
            }
            hash = checks[..shared].iter().fold(hash, mix);
            checks = &checks[shared..];
        }
        self.store(hash, FINAL | answer);
    }

    /// Frees every entry, so that memos under a new seed do not have to push each other out.
    pub fn clear(&mut self) {
        self.table.iter().for_each(|[_, payload]| payload.store(0, Ordering::Relaxed));
    }

    fn add_list(&mut self, checks: &[Check]) -> (usize, usize) {
        let index = self.next_list;
        self.next_list = (index + 1) % self.lists.len();
        self.lists[index]
            .iter()
            .zip(checks)
            .for_each(|(step, check)| step.store(check.step, Ordering::Relaxed));
        (index, checks.len().min(LIST_STEPS))
    }

    fn bucket(&self, hash: u64) -> &[[AtomicU64; 2]] {
        &self.table[hash as usize % (self.table.len() / WAYS) * WAYS..][..WAYS]
    }

    fn entries(&self, hash: u64) -> impl Iterator<Item = (u64, u64)> {
        let words = self
            .bucket(hash)
            .iter()
            .map(|entry| entry.each_ref().map(|word| word.load(Ordering::Relaxed)));
        words.map(|[check, payload]| (check ^ payload, payload))
    }

    fn find(&self, hash: u64) -> Option<u64> {
        self.entries(hash).find(|&(key, _)| key == hash).map(|(_, payload)| payload)
    }

    fn store(&mut self, hash: u64, payload: u64) {
        // Entries fill a bucket from its start, so its own comes before any free one.
        let own_or_free = self.entries(hash).position(|(key, payload)| key == hash || payload == 0);
        self.next_victim += usize::from(own_or_free.is_none());
        let [check, slot] = &self.bucket(hash)[own_or_free.unwrap_or(self.next_victim % WAYS)];
        slot.store(payload, Ordering::Release);
        check.store(hash ^ payload, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEY: u64 = 0x5eed_1234_abcd_0987;

    type Owned = Memos<Vec<[AtomicU64; 2]>, Vec<[AtomicU32; LIST_STEPS]>>;

    fn memos(entries: usize, lists: usize) -> Owned {
        Memos::new(
            (0..entries).map(|_| Default::default()).collect(),
            (0..lists).map(|_| Default::default()).collect(),
        )
    }

    /// What the hook does.
    fn recall(memos: &Owned, memory: &[u64]) -> Option<u64> {
        let mut hash = KEY;
        loop {
            let payload = memos.find(hash)?;
            if payload & FINAL != 0 {
                return Some(payload & !FINAL);
            }
            for step in &memos.lists[payload as u32 as usize][..(payload >> 32) as usize] {
                let step = step.load(Ordering::Relaxed);
                hash = mix(hash, &Check { step, value: memory[step as usize] });
            }
        }
    }

    /// A toy unwinder: each word says how far on the next one is.
    fn unwind(memory: &[u64]) -> (Vec<Check>, u64) {
        let steps = std::iter::successors(Some(0), |&at| {
            Some(at + memory[at] as usize).filter(|&next| next < memory.len())
        });
        let checks: Vec<_> = steps.map(|at| Check { step: at as u32, value: memory[at] }).collect();
        let answer = checks.iter().fold(0, mix) >> 33;
        (checks, answer)
    }

    fn stacks() -> impl Strategy<Value = Vec<Vec<u64>>> {
        prop::collection::vec(
            prop::collection::vec(prop_oneof![9 => Just(1), 1 => 2..4u64], 80),
            1..30,
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn an_overflowing_table_misses_but_is_never_wrong(stacks in stacks()) {
            let mut memos = memos(32, 4);
            for learned in &stacks {
                let (checks, answer) = unwind(learned);
                memos.learn(KEY, &checks, answer);
                for memory in &stacks {
                    prop_assert!(recall(&memos, memory).is_none_or(|found| found == unwind(memory).1));
                }
            }
        }

        #[test]
        fn stacks_that_share_a_key_all_end_up_remembered(stacks in stacks()) {
            let mut memos = memos(1 << 14, 1 << 12);
            for memory in stacks.iter().cycle().take(stacks.len() * 8) {
                if recall(&memos, memory).is_none() {
                    let (checks, answer) = unwind(memory);
                    memos.learn(KEY, &checks, answer);
                }
            }
            for memory in &stacks {
                prop_assert_eq!(recall(&memos, memory), Some(unwind(memory).1));
            }
        }
    }
}
