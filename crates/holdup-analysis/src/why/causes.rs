//! A ledger's sums as a short list of causes, and as stacks for a flame graph.
//!
//! One cause is one chain of thread names, one kind, and one place in the user's own code.

use std::cmp::Reverse;

use holdup_model::{
    Location, Name, Nanos, Profile, Space, StackId, Stacks, Unit, Waker, WeightedStack,
};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::ledger::{ChainId, Ledger, Reason};
use super::walk::Walker;
use super::{Cause, CauseKind, Unknown, frames, hot, links, objects};
use crate::sched::{Origin, ThreadId};
use crate::waker::Source;

/// An object is a cause of its own from this fraction of its place's time on.
const OBJECT_SHARE: u64 = 4;

/// Time that ends in one exact stack.
struct Entry {
    chain: ChainId,
    time: Nanos,
    kind: CauseKind,
    stack: StackId,
    by: Option<Waker>,
}

pub(super) fn of(walker: &Walker<'_>, ledger: &Ledger, stacks: &mut Stacks) -> Vec<Cause> {
    let routes = routes(ledger);
    summarise(walker, ledger, &routes, &entries(walker, ledger, &routes), stacks)
}

pub(super) fn with_profile(
    walker: &Walker<'_>,
    ledger: &Ledger,
    stacks: &mut Stacks,
) -> (Vec<Cause>, Profile) {
    let routes = routes(ledger);
    let entries = entries(walker, ledger, &routes);
    let causes = summarise(walker, ledger, &routes, &entries, stacks);
    (causes, profile(walker, ledger, &entries, stacks))
}

/// For each chain, a number that it shares with the chains through threads of the same names.
fn routes(ledger: &Ledger) -> Vec<usize> {
    let (mut routes, mut known) = (Vec::new(), IndexSet::new());
    for hop in ledger.hops() {
        let parent = hop.parent.map(|parent| routes[parent.0 as usize]);
        routes.push(known.insert_full((parent, hop.name)).0);
    }
    routes
}

fn entries(walker: &Walker<'_>, ledger: &Ledger, routes: &[usize]) -> Vec<Entry> {
    let route = |chain: ChainId| routes[chain.0 as usize];
    let mut samples = FxHashMap::<usize, Vec<_>>::default();
    for (&(chain, stack), &count) in &ledger.samples {
        samples.entry(route(chain)).or_default().push((chain, stack, count));
    }
    let mut times: Vec<_> = ledger.times.iter().map(|(&key, &time)| (key, time)).collect();
    times.sort_unstable();
    let (mut entries, mut sampled) = (Vec::new(), IndexMap::<usize, Nanos>::new());
    for ((chain, reason), time) in times {
        if reason == Reason::Running && samples.contains_key(&route(chain)) {
            *sampled.entry(route(chain)).or_default() += time;
        } else {
            let stack = ledger.hop(chain).0.stack;
            let (kind, by) = interpret(walker, reason, stack);
            entries.push(Entry { chain, time, kind, stack, by });
        }
    }
    // The time is measured, and the samples only say how to share it out.
    for (route, time) in sampled {
        let mut samples = samples.remove(&route).unwrap_or_default();
        samples.sort_unstable();
        let all: u64 = samples.iter().map(|sample| sample.2).sum();
        let (mut seen, mut given) = (0, Nanos::ZERO);
        for (chain, stack, count) in samples {
            seen += count;
            let due = Nanos((u128::from(time.0) * u128::from(seen) / u128::from(all)) as u64);
            entries.push(Entry {
                chain,
                time: due - given,
                kind: CauseKind::Running,
                stack,
                by: None,
            });
            given = due;
        }
    }
    entries.retain(|entry| entry.time > Nanos::ZERO);
    entries
}

/// `stack` is where the last thread of the chain waited.
fn interpret(walker: &Walker<'_>, reason: Reason, stack: StackId) -> (CauseKind, Option<Waker>) {
    let roster = &walker.schedule.roster;
    let outside = |id: ThreadId, name, stack| {
        let (comm, tid) = (roster.name(name).clone(), Some(roster.thread(id).tid));
        (CauseKind::Outside, Some(Waker { comm, tid, stack }))
    };
    match reason {
        Reason::Running => (CauseKind::Running, None),
        Reason::Lost => (CauseKind::Unknown(Unknown::Lost), None),
        Reason::Runnable(by) => {
            let comm = by.map_or_else(|| "[unknown]".into(), |by| roster.name(by).clone());
            (CauseKind::Runnable, Some(Waker { comm, tid: None, stack: StackId::EMPTY }))
        }
        Reason::Unborn(parent) => {
            outside(parent, roster.thread(parent).last_name(), StackId::EMPTY)
        }
        Reason::Woken(_) if walker.disk_waits.has(stack) => (CauseKind::Disk, None),
        Reason::Woken(wake) => match *walker.origin(wake) {
            Origin::Pending | Origin::Unseen if walker.sleeps.has(stack) => {
                (CauseKind::Timer, None)
            }
            Origin::Pending => (CauseKind::Unknown(Unknown::StillBlocked), None),
            Origin::Unseen => (CauseKind::Unknown(Unknown::NoWakeup), None),
            Origin::Thread { thread, name, stack } => outside(thread, name, stack),
            Origin::Interrupt { ref source, ref label } => match source {
                Source::Timer => (CauseKind::Timer, None),
                Source::Disk => (CauseKind::Disk, None),
                Source::Net => (CauseKind::Net, None),
                _ if walker.sleeps.has(stack) => (CauseKind::Timer, None),
                _ => (
                    CauseKind::Irq,
                    Some(Waker { comm: label.clone(), tid: None, stack: StackId::EMPTY }),
                ),
            },
        },
    }
}

fn summarise(
    walker: &Walker<'_>,
    ledger: &Ledger,
    routes: &[usize],
    entries: &[Entry],
    stacks: &mut Stacks,
) -> Vec<Cause> {
    let mut groups = IndexMap::<_, Vec<&Entry>>::new();
    for entry in entries {
        let place = match entry.kind {
            CauseKind::Running | CauseKind::Runnable => StackId::EMPTY,
            _ => frames::own_part(stacks, entry.stack),
        };
        let by = entry.by.as_ref().map(|by| &by.comm);
        groups
            .entry((routes[entry.chain.0 as usize], entry.kind, by, place))
            .or_default()
            .push(entry);
    }
    let mut causes = Vec::new();
    for members in groups.into_values().flat_map(|members| by_object(walker, ledger, members)) {
        let cause = |entry: &Entry, stack, hottest, part: &mut dyn Iterator<Item = &Entry>| {
            let mut shares = IndexMap::<_, Nanos>::new();
            part.for_each(|entry| *shares.entry(entry.chain).or_default() += entry.time);
            let chain = links::of(walker, ledger, (entry.chain, stack), &shares);
            let time = shares.into_values().sum();
            Cause { time, kind: entry.kind, chain, by: entry.by.clone(), hottest }
        };
        if members[0].kind == CauseKind::Running {
            let samples: Vec<_> = members.iter().map(|entry| (entry.stack, entry.time)).collect();
            causes.extend(hot::group(&samples, stacks).into_iter().map(|hot| {
                let part = &mut hot.members.iter().map(|&index| members[index]);
                cause(members[hot.heaviest], hot.stack, hot.hottest, part)
            }));
        } else if let Some(heaviest) = members.iter().max_by_key(|entry| entry.time) {
            causes.push(cause(heaviest, heaviest.stack, Vec::new(), &mut members.iter().copied()));
        }
    }
    causes.sort_by_key(|cause| Reverse(cause.time));
    causes
}

/// One place in the code can wait on many things. Each kind of object is a cause of its own, and so
/// is each object with a lasting name and a good part of the time. The rest stay together.
fn by_object<'a>(
    walker: &Walker<'_>,
    ledger: &Ledger,
    members: Vec<&'a Entry>,
) -> Vec<Vec<&'a Entry>> {
    let object = |entry: &Entry| {
        let hop = ledger.hop(entry.chain).0;
        walker.objects.describe(hop.on?, hop.stack)
    };
    let objects: Vec<_> = members.iter().map(|entry| object(entry)).collect();
    let mut times = FxHashMap::<_, Nanos>::default();
    for (object, entry) in objects.iter().zip(&members) {
        *times.entry(object).or_default() += entry.time;
    }
    let least = times.values().map(|time| time.0).sum::<u64>() / OBJECT_SHARE;
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (object, entry) in objects.iter().zip(members) {
        let key = object.as_ref().map(|(kind, name)| {
            (
                kind,
                (objects::has_lasting_name(*kind, name) && times[object].0 >= least)
                    .then_some(name),
            )
        });
        groups.entry(key).or_default().push(entry);
    }
    groups.into_values().collect()
}

/// Each waker's stack stands on the stack of the thread that waited for it.
fn profile(
    walker: &Walker<'_>,
    ledger: &Ledger,
    entries: &[Entry],
    stacks: &mut Stacks,
) -> Profile {
    let roster = &walker.schedule.roster;
    let mark = |stacks: &mut Stacks, under, text: String| {
        let location = stacks.add_location(Location::named(Space::User, text.into()));
        stacks.push(under, location)
    };
    // For each chain: its subject's name, and all that lies under its last thread's frames.
    let mut bases: Vec<(&Name, StackId)> = Vec::new();
    for hop in ledger.hops() {
        let name = roster.name(hop.name);
        bases.push(hop.parent.map_or((name, StackId::EMPTY), |parent| {
            let (subject, base) = bases[parent.0 as usize];
            let waits_in = frames::own_part(stacks, ledger.hop(parent).0.stack);
            let under = stacks.join(base, waits_in);
            (subject, mark(stacks, under, format!("-> {}", name.as_str())))
        }));
    }
    let mut sums = IndexMap::<(&Name, StackId), Nanos>::new();
    for entry in entries {
        let (subject, base) = bases[entry.chain.0 as usize];
        let stack = stacks.join(base, entry.stack);
        let stack = match (entry.kind, &entry.by) {
            (CauseKind::Running, _) if entry.stack != StackId::EMPTY => stack,
            (kind, None) => mark(stacks, stack, format!("[{}]", kind.name())),
            (kind, Some(by)) => {
                mark(stacks, stack, format!("[{}: {}]", kind.name(), by.comm.as_str()))
            }
        };
        *sums.entry((subject, stack)).or_default() += entry.time;
    }
    let row = |((comm, stack), time): ((&Name, StackId), Nanos)| WeightedStack {
        value: time.0,
        count: None,
        comm: comm.clone(),
        tid: None,
        stack,
        waker: None,
    };
    Profile { unit: Unit::Nanoseconds, rows: sums.into_iter().map(row).collect() }
}
