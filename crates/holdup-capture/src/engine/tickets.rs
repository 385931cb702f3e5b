//! The stacks that tickets turned out to be, in memory that does not grow with the trace.
//!
//! Most tickets are mentioned within moments. The exception is a sleeper's own, which is mentioned
//! when it wakes, and that is the last ticket that the thread drew.

use holdup_model::{Space, StackId, Tid};
use rustc_hash::FxHashMap;

const RECENT: usize = 1 << 18;

pub struct Tickets {
    recent: Vec<(u32, StackId)>,
    latest: FxHashMap<(Tid, Space), u32>,
    held: FxHashMap<u32, StackId>,
}

impl Tickets {
    pub fn new() -> Self {
        Self {
            recent: vec![(0, StackId::EMPTY); RECENT],
            latest: FxHashMap::default(),
            held: FxHashMap::default(),
        }
    }

    pub fn insert(&mut self, ticket: u32, stack: StackId, tid: Tid, space: Space) {
        self.recent[ticket as usize % RECENT] = (ticket, stack);
        if let Some(earlier) = self.latest.insert((tid, space), ticket) {
            self.held.remove(&earlier);
        }
        self.held.insert(ticket, stack);
    }

    pub fn get(&self, ticket: u32) -> Option<StackId> {
        let (recent, stack) = self.recent[ticket as usize % RECENT];
        if recent == ticket { Some(stack) } else { self.held.get(&ticket).copied() }
    }

    pub fn forget(&mut self, tid: Tid) {
        for ticket in [Space::User, Space::Kernel]
            .iter()
            .filter_map(|&space| self.latest.remove(&(tid, space)))
        {
            self.held.remove(&ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleepers_ticket_outlasts_any_storm_and_no_other_is_confused() {
        let mut tickets = Tickets::new();
        tickets.insert(1, StackId(7), Tid(1), Space::User);
        (2..3 * RECENT as u32)
            .for_each(|ticket| tickets.insert(ticket, StackId(9), Tid(2), Space::User));
        assert_eq!((tickets.get(1), tickets.get(2)), (Some(StackId(7)), None));
        tickets.forget(Tid(1));
        assert_eq!((tickets.get(1), tickets.held.len()), (None, 1));
    }
}
