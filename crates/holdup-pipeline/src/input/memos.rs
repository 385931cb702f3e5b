//! Stacks that were unwound before, recognised by the words that the unwinder read.
//!
//! Which word it reads next depends only on the words before, so the stacks of one place form a trie.

use std::hash::Hash;

use holdup_model::StackId;
use holdup_symbols::Input;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
enum Next {
    Read(u32),
    Stack(StackId),
}

pub struct Memos<K> {
    roots: FxHashMap<K, Next>,
    /// A word to read, with the first value that was seen there and what follows that.
    reads: Vec<(Input, Next)>,
    /// What follows its other values.
    branches: FxHashMap<(u32, Input), Next>,
}

impl<K> Default for Memos<K> {
    fn default() -> Self {
        Self { roots: FxHashMap::default(), reads: Vec::new(), branches: FxHashMap::default() }
    }
}

impl<K: Eq + Hash> Memos<K> {
    /// `reread` gives an input as it is now. On a miss, `unwind` gives the stack and all its inputs.
    pub fn stack(
        &mut self,
        place: K,
        reread: impl Fn(Input) -> Input,
        unwind: impl FnOnce() -> (StackId, Vec<Input>),
    ) -> StackId {
        let (mut next, mut depth, mut branch) = (self.roots.get(&place).copied(), 0, None);
        while let Some(step) = next {
            let read = match step {
                Next::Stack(stack) => return stack,
                Next::Read(read) => read,
            };
            let (first, then) = self.reads[read as usize];
            let now = reread(first);
            next = if now == first { Some(then) } else { self.branches.get(&(read, now)).copied() };
            (depth, branch) = (depth + 1, Some((read, now)));
        }
        let (stack, inputs) = unwind();
        let rest = inputs.iter().skip(depth).rfold(Next::Stack(stack), |then, &input| {
            self.reads.push((input, then));
            Next::Read(self.reads.len() as u32 - 1)
        });
        match branch {
            Some(branch) => self.branches.insert(branch, rest),
            None => self.roots.insert(place, rest),
        };
        stack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_many_stacks_at_one_place_is_unwound_once() {
        let (mut memos, mut unwound) = (Memos::default(), 0);
        for path in (0..64u64).cycle().take(200) {
            let word = |at: u64| Input::Slot(at, Some(path >> at & 1));
            let reread = |input| match input {
                Input::Slot(at, _) => word(at),
                register => register,
            };
            let stack = memos.stack((), reread, || {
                unwound += 1;
                (StackId(path as u32), (0..6).map(word).collect())
            });
            assert_eq!(stack, StackId(path as u32));
        }
        assert_eq!(unwound, 64);
    }
}
