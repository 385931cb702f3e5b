//! The ids that hooks know stacks by, in tables that start afresh when they have grown too large.
//!
//! Ids count on from one epoch to the next, so an old one is never taken for a new one: it would
//! have to wait while two billion new stacks go by. An id of the epoch before still finds its
//! stack, which is then copied into the present tables. An older one finds nothing, and its stack
//! counts as lost.

use holdup_model::{Additions, Nanos, StackId, Stacks, StacksMark, Timestamp};
use rustc_hash::FxHashMap;

use super::wire::{STACK_LOST, STACK_TICKET};

const FIRST_ID: u32 = STACK_LOST + 1;
const IDS: u32 = STACK_TICKET - FIRST_ID;

/// How many bytes the tables may gain in an epoch. The namer's copy takes as much again.
const MAX_GROWTH: usize = 8 << 20;
/// Every stack is unwound again in each epoch, so they must not follow each other too quickly.
const SHORTEST: Nanos = Nanos::from_millis(2_000);

/// One epoch's ids, which are consecutive.
#[derive(Default)]
struct Ids {
    /// Counted from `FIRST_ID`.
    first: u32,
    stacks: Vec<StackId>,
}

impl Ids {
    fn get(&self, id: u32) -> Option<StackId> {
        self.stacks.get(((id.checked_sub(FIRST_ID)? + IDS - self.first) % IDS) as usize).copied()
    }

    fn next(&self) -> u32 {
        (self.first + self.stacks.len() as u32) % IDS
    }
}

#[derive(Default)]
pub struct Epochs {
    /// Whether an epoch may end at all. Sums that are kept in the kernel need their ids to last.
    pub are_used: bool,
    present: Ids,
    ids: FxHashMap<StackId, u32>,
    previous: (Ids, Stacks),
    handed_out: StacksMark,
    /// The epoch has begun since the last `gains`.
    is_new: bool,
    began: Timestamp,
    /// The tables' size once the sleepers' stacks had been carried over.
    first_size: usize,
}

impl Epochs {
    /// What a memo answers for this stack.
    pub fn id_of(&mut self, stack: StackId) -> u32 {
        *self.ids.entry(stack).or_insert_with(|| {
            let id = FIRST_ID + self.present.next();
            self.present.stacks.push(stack);
            id
        })
    }

    /// `None` if the id is too old.
    pub fn stack_of(&self, id: u32, stacks: &mut Stacks) -> Option<StackId> {
        self.present.get(id).or_else(|| Some(self.carry_over(self.previous.0.get(id)?, stacks)))
    }

    /// Copies a stack of the epoch before into the present tables.
    pub fn carry_over(&self, stack: StackId, stacks: &mut Stacks) -> StackId {
        stacks.import(&self.previous.1, stack)
    }

    /// What the tables have gained since the last call, and whether they have started afresh.
    pub fn gains(&mut self, stacks: &Stacks) -> (Additions, bool) {
        (stacks.since(&mut self.handed_out), std::mem::take(&mut self.is_new))
    }

    pub fn is_over(&self, stacks: &Stacks, now: Timestamp) -> bool {
        self.are_used && stacks.size() > self.first_size + MAX_GROWTH && now - self.began > SHORTEST
    }

    /// Empties `stacks`, but for those of the `lasting` ids, which are changed to new ones.
    pub fn begin<'a>(
        &mut self,
        stacks: &mut Stacks,
        lasting: impl Iterator<Item = &'a mut u32>,
        now: Timestamp,
    ) {
        let fresh = Ids { first: self.present.next(), stacks: Vec::new() };
        self.previous = (std::mem::replace(&mut self.present, fresh), std::mem::take(stacks));
        self.ids = FxHashMap::default();
        for id in lasting {
            *id = self.stack_of(*id, stacks).map_or(STACK_LOST, |stack| self.id_of(stack));
        }
        self.handed_out = StacksMark::default();
        self.is_new = true;
        self.began = now;
        self.first_size = stacks.size();
    }
}

#[cfg(test)]
mod tests {
    use holdup_model::{Location, Space};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn function(epochs: &Epochs, id: u32, stacks: &mut Stacks) -> Option<String> {
        let stack = epochs.stack_of(id, stacks)?;
        Some(stacks.frames(stack).map(|frame| frame.function().to_string()).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// A step of 0 ends the epoch, and any other takes the stack of that name.
        #[test]
        fn an_id_finds_its_own_stack_for_two_epochs_and_then_none(
            steps in prop::collection::vec(0..6u8, 0..60),
            before_wrapping in 1..40u32,
        ) {
            let (mut epochs, mut stacks) = (Epochs::default(), Stacks::default());
            epochs.present.first = IDS - before_wrapping;
            let mut lasting = epochs.id_of(stacks.add([Location::named(Space::User, "z".into())]));
            let (mut given, mut epoch) = (Vec::new(), 0);
            for step in steps {
                if step == 0 {
                    epochs.begin(&mut stacks, [&mut lasting].into_iter(), Timestamp(0));
                    epoch += 1;
                    prop_assert_eq!(stacks.nodes().len(), 1);
                } else {
                    let stack = stacks.add([Location::named(Space::User, step.to_string().into())]);
                    given.push((epochs.id_of(stack), step.to_string(), epoch));
                }
                for (id, name, then) in &given {
                    prop_assert!((FIRST_ID..STACK_TICKET).contains(id));
                    let expected = (epoch - then < 2).then(|| name.clone());
                    prop_assert_eq!(function(&epochs, *id, &mut stacks), expected);
                }
                prop_assert_eq!(function(&epochs, lasting, &mut stacks), Some("z".to_owned()));
            }
        }
    }
}
