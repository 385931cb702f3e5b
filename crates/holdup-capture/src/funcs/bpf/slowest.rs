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
    let caller = (call.caller != 0).then(|| resolver.kernel_caller(call.caller));
    let stacks = &mut resolver.stacks;
    let callers = match space {
        // The innermost frame is the function itself, or the one that it has jumped to.
        Space::User if call.is_inside != 0 => stacks.split(stack).map_or(stack, |split| split.0),
        Space::User => at_the_call(stacks, stack, call.behind_call.into()),
        _ => caller.map_or(stack, |caller| up_to_the_caller(stacks, stack, name, caller)),
    };
    let function = stacks.add_location(Location::named(*space, name.clone()));
    let (length, stack) = (Nanos(call.ns), stacks.push(callers, function));
    let call =
        SlowCall { length, tid: Some(Tid(call.tid)), comm: Name::from_bytes(&call.comm), stack };
    let calls = slowest.entry(name.clone()).or_default();
    calls.insert(calls.partition_point(|slow| slow.length >= length), call);
    calls.truncate(Detail::SLOWEST);
}

/// A stack from a trampoline may end in the function itself, and lacks the caller under frame pointers.
fn up_to_the_caller(
    stacks: &mut Stacks,
    stack: StackId,
    function: &Name,
    caller: Location,
) -> StackId {
    let caller = stacks.add_location(caller);
    let is_own = |at| {
        let mut symbols = stacks.location(at).symbols.iter();
        at != caller && symbols.any(|symbol| symbol.function == *function)
    };
    let stack = stacks.split(stack).filter(|it| is_own(it.1)).map_or(stack, |it| it.0);
    let has_caller = stacks.split(stack).is_some_and(|it| it.1 == caller);
    if has_caller { stack } else { stacks.push(stack, caller) }
}

/// Moves the innermost frame from `behind` bytes past the return address back into its call.
fn at_the_call(stacks: &mut Stacks, stack: StackId, behind: u64) -> StackId {
    let Some((callers, innermost)) = stacks.split(stack) else { return stack };
    let mut location = stacks.location(innermost).clone();
    location.offset = location.offset.map(|offset| offset.saturating_sub(behind + 1));
    let location = stacks.add_location(location);
    stacks.push(callers, location)
}
