//! The slowest calls of each function, with their stacks.

use std::collections::BTreeMap;

use holdup_model::{Detail, Location, Name, Nanos, SlowCall, Space, StackId, Stacks, Tid};

use super::wire;
use crate::engine::Resolver;

/// By function, slowest first.
pub(super) type Slowest = BTreeMap<Name, Vec<SlowCall>>;

pub(super) fn add(
    slowest: &mut Slowest,
    call: &wire::SlowCall,
    (name, space): &(Name, Space),
    resolver: &mut Resolver,
) {
    let stack = resolver.stack(call.user, call.kernel);
    let stacks = &mut resolver.stacks;
    let callers = match space {
        // The innermost frame is the function itself, or the one that it has jumped to.
        Space::User if call.is_inside != 0 => stacks.split(stack).map_or(stack, |split| split.0),
        Space::User => at_the_call(stacks, stack, call.behind_call.into()),
        _ => stack,
    };
    let function = stacks.add_location(Location::named(*space, name.clone()));
    let (length, stack) = (Nanos(call.ns), stacks.push(callers, function));
    let call =
        SlowCall { length, tid: Some(Tid(call.tid)), comm: Name::from_bytes(&call.comm), stack };
    let calls = slowest.entry(name.clone()).or_default();
    calls.insert(calls.partition_point(|slow| slow.length >= length), call);
    calls.truncate(Detail::SLOWEST);
}

/// Moves the innermost frame from `behind` bytes past the return address back into its call.
fn at_the_call(stacks: &mut Stacks, stack: StackId, behind: u64) -> StackId {
    let Some((callers, innermost)) = stacks.split(stack) else { return stack };
    let mut location = stacks.location(innermost).clone();
    location.offset = location.offset.map(|offset| offset.saturating_sub(behind + 1));
    let location = stacks.add_location(location);
    stacks.push(callers, location)
}
