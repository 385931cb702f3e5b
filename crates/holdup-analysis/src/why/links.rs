//! The links of a cause's chain. A cause sums many chains through threads of the same names, and a
//! link says only what holds for them.

use std::hash::Hash;

use holdup_model::{Nanos, StackId};
use indexmap::IndexMap;

use super::ledger::{ChainId, Ledger};
use super::walk::Walker;
use super::{Link, WaitedOn};

/// The links of `chain`, ending in `stack`. `shares` has the time of each chain that the cause sums.
pub(super) fn of(
    walker: &Walker<'_>,
    ledger: &Ledger,
    (chain, stack): (ChainId, StackId),
    shares: &IndexMap<ChainId, Nanos>,
) -> Vec<Link> {
    let mut level: Vec<_> = shares.iter().map(|(&id, &time)| (id, time)).collect();
    let mut links = Vec::new();
    for id in ledger.back_from(chain) {
        links.push(link(walker, ledger, id, &level));
        level =
            level.iter().filter_map(|&(id, time)| Some((ledger.hop(id).0.parent?, time))).collect();
    }
    links[0].stack = stack;
    links.reverse();
    links
}

/// `level` has the links at the same place in all the chains.
fn link(walker: &Walker<'_>, ledger: &Ledger, id: ChainId, level: &[(ChainId, Nanos)]) -> Link {
    let roster = &walker.schedule.roster;
    let (hop, thread) = ledger.hop(id);
    let thread = thread.filter(|&one| level.iter().all(|other| ledger.hop(other.0).1 == Some(one)));
    let hops = || level.iter().map(|&(id, time)| (ledger.hop(id).0, time));
    let all: Nanos = level.iter().map(|link| link.1).sum();
    let objects =
        hops().filter_map(|(hop, time)| Some((walker.objects.describe(hop.on?, hop.stack)?, time)));
    let commands = hops().filter_map(|(hop, time)| Some((hop.command?, time)));
    // One thread's title may change on the way. Several threads have a command line only in common.
    let holds = |time: Nanos| time == all || thread.is_some() && time.0 > all.0 / 2;
    Link {
        comm: roster.name(hop.name).clone(),
        tid: thread.map(|id| roster.thread(id).tid),
        command: heaviest(commands)
            .filter(|found| holds(found.1))
            .map(|found| roster.command(found.0).clone()),
        on: heaviest(objects).map(|((kind, name), time, others)| WaitedOn {
            kind,
            name,
            part: (time < all).then_some(time),
            others,
        }),
        stack: hop.stack,
        unborn: hop.unborn,
    }
}

/// The key with the most time, that time, and how many other keys there are.
fn heaviest<K: Hash + Eq>(times: impl Iterator<Item = (K, Nanos)>) -> Option<(K, Nanos, usize)> {
    let mut sums = IndexMap::<K, Nanos>::new();
    times.for_each(|(key, time)| *sums.entry(key).or_default() += time);
    let count = sums.len();
    sums.into_iter().max_by_key(|sum| sum.1).map(|(key, time)| (key, time, count - 1))
}
