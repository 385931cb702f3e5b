//! The ids that tickets turned out to have, in memory that does not grow with the trace.
//!
//! Most tickets are mentioned within moments. The exception is a sleeper's own, which is mentioned
//! when it wakes, and that is the last ticket that the thread drew.

use holdup_model::{Space, Tid};
use rustc_hash::FxHashMap;

const RECENT: usize = 1 << 18;
/// From this many on, threads whose exit went unseen are looked for.
const FEW_THREADS: usize = 4096;

pub struct Tickets {
    /// Pairs of ticket and id.
    recent: Vec<(u32, u32)>,
    latest: FxHashMap<(Tid, Space), u32>,
    held: FxHashMap<u32, u32>,
    /// How many were held after the last look for threads that have gone.
    survivors: usize,
}

impl Tickets {
    pub fn new() -> Self {
        Self {
            recent: vec![(0, 0); RECENT],
            latest: FxHashMap::default(),
            held: FxHashMap::default(),
            survivors: 0,
        }
    }

    pub fn insert(&mut self, ticket: u32, id: u32, tid: Tid, space: Space) {
        self.recent[ticket as usize % RECENT] = (ticket, id);
        if let Some(earlier) = self.latest.insert((tid, space), ticket) {
            self.held.remove(&earlier);
        }
        self.held.insert(ticket, id);
    }

    pub fn get(&self, ticket: u32) -> Option<u32> {
        let (recent, id) = self.recent[ticket as usize % RECENT];
        self.held.get(&ticket).copied().or((recent == ticket).then_some(id))
    }

    /// The ids that a sleeper may still need, however many epochs go by.
    pub fn lasting(&mut self) -> impl Iterator<Item = &mut u32> {
        self.held.values_mut()
    }

    pub fn forget(&mut self, tid: Tid) {
        for ticket in [Space::User, Space::Kernel]
            .iter()
            .filter_map(|&space| self.latest.remove(&(tid, space)))
        {
            self.held.remove(&ticket);
        }
    }

    /// Without user stacks no exit is reported, and with them a report can be lost.
    pub fn forget_unless(&mut self, exists: impl Fn(Tid) -> bool) {
        if self.latest.len() > FEW_THREADS.max(2 * self.survivors) {
            for (_, ticket) in self.latest.extract_if(|&(tid, _), _| !exists(tid)) {
                self.held.remove(&ticket);
            }
            self.survivors = self.latest.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleepers_ticket_outlasts_any_storm_and_no_other_is_confused() {
        let mut tickets = Tickets::new();
        tickets.insert(1, 7, Tid(1), Space::User);
        (2..3 * RECENT as u32).for_each(|ticket| tickets.insert(ticket, 9, Tid(2), Space::User));
        assert_eq!((tickets.get(1), tickets.get(2)), (Some(7), None));
        tickets.forget(Tid(1));
        assert_eq!((tickets.get(1), tickets.held.len()), (None, 1));
    }

    #[test]
    fn threads_whose_exit_is_not_reported_do_not_pile_up() {
        let mut tickets = Tickets::new();
        for thread in 1..50_000 {
            tickets.insert(thread, 7, Tid(thread), Space::Kernel);
            tickets.forget_unless(|tid| tid == Tid(1));
            assert!(tickets.held.len() <= FEW_THREADS && tickets.held.contains_key(&1));
        }
    }
}
