//! A ledger's sums as a short list of causes.
//!
//! One cause is one chain of thread names, one kind, and one place in the user's own code.

use std::cmp::Reverse;

use holdup_model::{Name, Nanos, Profile, StackId, Stacks};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::entries::{self, Entry};
use super::hot::Hot;
use super::ledger::Ledger;
use super::walk::Walker;
use super::{Cause, CauseKind, Detail, frames, hot, links, objects, profile};

/// An object is a cause of its own from this fraction of its place's time on.
const OBJECT_SHARE: u64 = 4;
/// A program that runs this often is one cause, whatever functions it runs.
const MANY_RUNS: usize = 5;

pub(super) fn of(walker: &Walker<'_>, ledger: &Ledger, stacks: &mut Stacks) -> Vec<Cause> {
    let routes = entries::routes(ledger);
    let entries = entries::of(walker, ledger, &routes, stacks);
    largest_first(summarise(walker, ledger, &routes, &entries, stacks))
}

fn largest_first(causes: Vec<(Cause, Nanos)>) -> Vec<Cause> {
    let mut causes: Vec<_> = causes.into_iter().map(|(cause, _)| cause).collect();
    causes.sort_by_key(|cause| Reverse(cause.time));
    causes
}

pub(super) fn with_profile(
    walker: &Walker<'_>,
    ledger: &Ledger,
    stacks: &mut Stacks,
) -> (Vec<Cause>, Profile) {
    let routes = entries::routes(ledger);
    let entries = entries::of(walker, ledger, &routes, stacks);
    let causes = largest_first(summarise(walker, ledger, &routes, &entries, stacks));
    (causes, profile::of(walker, ledger, &entries, stacks))
}

/// By route: how many processes that began in the trace have taken it.
fn runs(walker: &Walker<'_>, ledger: &Ledger, routes: &[usize]) -> FxHashMap<usize, usize> {
    let is_a_run = |&(_, id): &(_, _)| {
        let thread = walker.schedule.roster.thread(id);
        thread.is_main() && thread.birth.is_some()
    };
    let takers: FxHashSet<_> = ledger
        .takers()
        .filter(is_a_run)
        .map(|(chain, id)| (routes[chain.0 as usize], id))
        .collect();
    let mut runs = FxHashMap::default();
    takers.into_iter().for_each(|(route, _)| *runs.entry(route).or_default() += 1);
    runs
}

/// Each cause comes with the part of its time that is from typical entries.
pub(super) fn summarise(
    walker: &Walker<'_>,
    ledger: &Ledger,
    routes: &[usize],
    entries: &[Entry],
    stacks: &mut Stacks,
) -> Vec<(Cause, Nanos)> {
    let typical =
        |members: &[&Entry]| members.iter().filter(|it| it.is_typical).map(|it| it.time).sum();
    let compares = entries.iter().any(|entry| entry.is_typical);
    let mut groups = IndexMap::<_, Vec<&Entry>>::new();
    for entry in entries {
        // What the kernel does to a thread is one cause wherever it finds the thread.
        let has_place = !matches!(entry.kind, CauseKind::Running | CauseKind::Runnable)
            && matches!(entry.detail, None | Some(Detail::Timeout));
        let place = if has_place { frames::place(stacks, entry.stack) } else { Vec::new() };
        let by = entry.by.as_ref().map(|by| &by.comm);
        groups
            .entry((routes[entry.chain.0 as usize], entry.kind, entry.detail, by, place))
            .or_default()
            .push(entry);
    }
    let runs = runs(walker, ledger, routes);
    let mut causes = Vec::new();
    for members in groups.into_values().flat_map(|members| by_object(walker, ledger, members)) {
        let runs = runs
            .get(&routes[members[0].chain.0 as usize])
            .copied()
            .filter(|&runs| runs >= MANY_RUNS);
        if members[0].kind != CauseKind::Running || members[0].detail.is_some() {
            let usual = usual(ledger, &members);
            let cause = cause(walker, ledger, &members, (usual, usual.stack), Vec::new());
            causes.push((Cause { runs, ..cause }, typical(&members)));
            continue;
        }
        let samples: Vec<_> = members.iter().map(|entry| (entry.stack, entry.time)).collect();
        let hot = if runs.is_some() {
            vec![hot::whole(&samples, stacks)]
        } else if compares && members.iter().all(|it| it.is_typical || it.stack == StackId::EMPTY) {
            // The slow ones ran too briefly for a sample, so only the sums can be compared.
            vec![Hot {
                members: (0..members.len()).collect(),
                stack: StackId::EMPTY,
                hottest: Vec::new(),
            }]
        } else {
            let sides: Vec<_> =
                members.iter().filter(|_| compares).map(|it| it.is_typical).collect();
            hot::group(&samples, &sides, stacks)
        };
        for hot in hot {
            let part: Vec<_> = hot.members.iter().map(|&index| members[index]).collect();
            let cause =
                cause(walker, ledger, &part, (usual(ledger, &part), hot.stack), hot.hottest);
            causes.push((Cause { runs, ..cause }, typical(&part)));
        }
    }
    causes
}

/// An entry whose stacks, all along its chain, are those with most of the time.
fn usual<'a>(ledger: &Ledger, members: &[&'a Entry]) -> &'a Entry {
    let mut sums = IndexMap::<Vec<StackId>, (Nanos, &Entry)>::new();
    for &entry in members {
        let own =
            (entry.kind != CauseKind::Running || entry.detail.is_some()).then_some(entry.stack);
        let along = ledger.back_from(entry.chain).map(|id| ledger.hop(id).0.stack).chain(own);
        sums.entry(along.collect()).or_insert((Nanos::ZERO, entry)).0 += entry.time;
    }
    sums.into_values().max_by_key(|sum| sum.0).map_or(members[0], |sum| sum.1)
}

fn cause(
    walker: &Walker<'_>,
    ledger: &Ledger,
    members: &[&Entry],
    (shown, stack): (&Entry, StackId),
    hottest: Vec<(Name, Nanos)>,
) -> Cause {
    let mut shares = IndexMap::<_, Nanos>::new();
    members.iter().for_each(|entry| *shares.entry(entry.chain).or_default() += entry.time);
    let hops = |&chain| ledger.back_from(chain).map(|id| ledger.hop(id).0);
    let timeouts = shares
        .keys()
        .filter(|_| shown.detail == Some(Detail::Timeout))
        .filter_map(|chain| ledger.timeouts.get(chain));
    Cause {
        time: shares.values().copied().sum(),
        kind: shown.kind,
        detail: shown.detail,
        idle: hops(&shown.chain).any(|hop| hop.idle),
        for_other: hops(&shown.chain).any(|hop| hop.for_other),
        inferred: shares.keys().flat_map(hops).any(|hop| hop.inferred),
        timeouts: timeouts.sum(),
        runs: None,
        chain: links::of(walker, ledger, (shown.chain, stack), &shares),
        by: shown.by.clone(),
        by_pid: shown.by_pid,
        hottest,
    }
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
            let stands_alone = objects::has_lasting_name(*kind, name) && times[object].0 >= least;
            (kind, stands_alone.then_some(name))
        });
        groups.entry(key).or_default().push(entry);
    }
    // Waits whose object is not known are most likely more of the same.
    if groups.len() == 2
        && groups.contains_key(&None)
        && groups.values().flatten().all(|entry| entry.detail.is_some())
    {
        return vec![groups.into_values().flatten().collect()];
    }
    groups.into_values().collect()
}
