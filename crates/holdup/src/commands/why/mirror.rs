//! Brings a collector's stacks to another thread, names them there, and adds them to the stacks
//! that all collectors share in a file.

use holdup_model::{Additions, Event, Location, LocationId, Loss, StackId, Stacks};
use holdup_symbols::Namer;

pub struct Mirror {
    /// With the collector's ids, which its namer goes by. It needs no stacks of them.
    places: Stacks,
    namer: Namer,
    /// The shared ids, by the collector's.
    locations: Vec<LocationId>,
    stacks: Vec<StackId>,
}

impl Mirror {
    pub fn new(namer: Namer) -> Self {
        Self {
            places: Stacks::default(),
            namer,
            locations: Vec::new(),
            stacks: vec![StackId::EMPTY],
        }
    }

    /// Adds the growth to `shared`, and gives the events their stacks' ids there.
    pub fn absorb(
        &mut self,
        growth: Additions,
        events: &mut [Event],
        shared: &mut Stacks,
        loss: &mut Loss,
    ) {
        growth.modules.into_iter().for_each(|module| _ = self.places.add_module(module));
        let new: Vec<_> =
            growth.locations.into_iter().map(|at| self.places.add_location(at)).collect();
        self.namer.name(&mut self.places, loss);
        for location in new.into_iter().map(|id| self.places.location(id)) {
            let module =
                location.module.map(|id| shared.add_module(self.places.module(id).clone()));
            self.locations.push(shared.add_location(Location { module, ..location.clone() }));
        }
        for (callers, location) in growth.nodes {
            self.stacks.push(
                shared.push(self.stacks[callers.0 as usize], self.locations[location.0 as usize]),
            );
        }
        for stack in events.iter_mut().filter_map(|event| event.kind.stack_mut()) {
            *stack = self.stacks[stack.0 as usize];
        }
    }
}
