//! Brings a collector's stacks to another thread, names them there, and adds them to the stacks
//! that all collectors share in a file.

use holdup_model::{Event, Location, LocationId, StackId, Stacks};
use holdup_symbols::{Namer, StackUpdate};

pub struct Mirror {
    pub namer: Namer,
    /// The shared ids, by the collector's.
    locations: Vec<LocationId>,
    stacks: Vec<StackId>,
}

impl Mirror {
    pub fn new() -> Self {
        Self { namer: Namer::default(), locations: Vec::new(), stacks: vec![StackId::EMPTY] }
    }

    /// Adds the growth to `shared`, and gives the events their stacks' ids there.
    pub fn absorb(&mut self, growth: StackUpdate, events: &mut [Event], shared: &mut Stacks) {
        self.namer.absorb(growth);
        let named = self.namer.stacks();
        for location in &named.locations()[self.locations.len()..] {
            let module = location.module.map(|id| shared.add_module(named.module(id).clone()));
            self.locations.push(shared.add_location(Location { module, ..location.clone() }));
        }
        for &(callers, location) in &named.nodes()[self.stacks.len() - 1..] {
            self.stacks.push(
                shared.push(self.stacks[callers.0 as usize], self.locations[location.0 as usize]),
            );
        }
        for stack in events.iter_mut().filter_map(|event| event.kind.stack_mut()) {
            *stack = self.stacks[stack.0 as usize];
        }
    }
}
