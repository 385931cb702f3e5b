//! Samples to a few causes: the deepest functions that each hold a good part of a thread's running.

use std::cmp::Reverse;

use holdup_model::{Location, Name, Nanos, StackId, Stacks};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::frames::Function;
use super::ownership::Owner;

/// A function is a cause of its own from this fraction of the time on.
const SHARE: u64 = 5;
const HOTTEST: usize = 3;

pub(super) struct Hot {
    /// Its samples, as indices.
    pub members: Vec<usize>,
    /// The stack of its heaviest sample, down to the function that all of this time lies under.
    pub stack: StackId,
    pub hottest: Vec<(Name, Nanos)>,
}

/// Each sample is in one group. Where slow and typical samples are compared, `is_typical` says which
/// is which, and a function with a good part of the difference is a group too.
pub(super) fn group(
    samples: &[(StackId, Nanos)],
    is_typical: &[bool],
    stacks: &mut Stacks,
) -> Vec<Hot> {
    let paths: Vec<_> = samples.iter().map(|sample| own_path(stacks, sample.0)).collect();
    let least = samples.iter().map(|sample| sample.1).sum::<Nanos>().0.div_ceil(SHARE);
    let time = |members: &[usize]| members.iter().map(|&index| samples[index].1).sum::<Nanos>();
    // Deepest first, so that a function keeps only what its callees were too small to claim.
    let mut groups = Vec::new();
    let mut left: Vec<usize> = (0..samples.len()).collect();
    let excess = |members: &[usize]| -> i128 {
        let sign = |index: usize| is_typical.get(index).map_or(0, |&it| if it { -1 } else { 1 });
        members.iter().map(|&index| i128::from(samples[index].1.0) * sign(index)).sum()
    };
    let least_excess = Some(excess(&left) / i128::from(SHARE)).filter(|&least| least > 0);
    let mut nodes = FxHashMap::default();
    let prefixes: Vec<Vec<usize>> = paths
        .iter()
        .map(|path| {
            let step = |parent: &mut usize, function| {
                let next = nodes.len() + 1;
                *parent = *nodes.entry((*parent, function)).or_insert(next);
                Some(*parent)
            };
            path.iter().scan(0, step).collect()
        })
        .collect();
    for depth in (0..paths.iter().map(Vec::len).max().unwrap_or(0)).rev() {
        let mut sums = IndexMap::<usize, Vec<usize>>::new();
        for &index in &left {
            if let Some(&prefix) = prefixes[index].get(depth) {
                sums.entry(prefix).or_default().push(index);
            }
        }
        sums.retain(|_, members| {
            time(members).0 >= least || least_excess.is_some_and(|least| excess(members) >= least)
        });
        left.retain(|&index| prefixes[index].get(depth).is_none_or(|at| !sums.contains_key(at)));
        groups.extend(sums.into_values());
    }
    groups.extend((!left.is_empty()).then_some(left));
    groups.sort_by_key(|members| Reverse(time(members)));
    // Each group's heaviest sample, and how many of its frames the whole group shares.
    let head = |members: &Vec<usize>| {
        let heaviest = members.iter().copied().max_by_key(|&index| samples[index].1).unwrap_or(0);
        let shared = |&index: &usize| {
            prefixes[index].iter().zip(&prefixes[heaviest]).take_while(|(a, b)| a == b).count()
        };
        (heaviest, members.iter().map(shared).min().unwrap_or(0))
    };
    let heads: Vec<_> = groups.iter().map(head).collect();
    let is_busy = |&((heaviest, depth), members): &(&(usize, usize), &Vec<usize>)| {
        is_typical.is_empty() && paths[*heaviest].len() == *depth && time(members).0 >= least
    };
    let busy: Vec<_> = heads.iter().zip(&groups).filter(is_busy).map(|(&head, _)| head).collect();
    let mut by_function = IndexMap::<_, (usize, usize, Vec<usize>)>::new();
    for (head, members) in heads.into_iter().zip(groups) {
        // A loop and the small function that it keeps calling are one cause.
        let calls_it = |caller: &&(usize, usize)| {
            let callers = paths[head.0].split_last().map(|(_, callers)| callers);
            busy.contains(&head) && caller.1 > 0 && callers == Some(&paths[caller.0])
        };
        let (heaviest, depth) = *busy.iter().find(calls_it).unwrap_or(&head);
        // Recursion gives one function many paths. Its largest group stands for them all.
        let group = by_function.entry(paths[heaviest][..depth].last());
        group.or_insert((heaviest, depth, Vec::new())).2.extend(members);
    }
    let hot = |(heaviest, depth, members): (usize, usize, Vec<usize>)| {
        let hottest = hottest(members.iter().map(|&index| samples[index]), stacks);
        let stack = outermost(stacks, samples[heaviest].0, depth);
        Hot { members, stack, hottest }
    };
    by_function.into_values().map(hot).collect()
}

/// All the samples as one group. It is under a function only if that has most of the time.
pub(super) fn whole(samples: &[(StackId, Nanos)], stacks: &mut Stacks) -> Hot {
    let all: Nanos = samples.iter().map(|sample| sample.1).sum();
    let has_most =
        |hot: &Hot| hot.members.iter().map(|&index| samples[index].1).sum::<Nanos>().0 > all.0 / 2;
    let stack = group(samples, &[], stacks)
        .into_iter()
        .find(has_most)
        .map_or(StackId::EMPTY, |hot| hot.stack);
    Hot {
        members: (0..samples.len()).collect(),
        stack,
        hottest: hottest(samples.iter().copied(), stacks),
    }
}

/// The functions from the outermost to the user's innermost own. All, if none is the user's.
fn own_path(stacks: &Stacks, stack: StackId) -> Vec<Function> {
    let frames: Vec<_> = stacks.frames(stack).collect();
    let owner = Owner::best(frames.iter().copied());
    let depth =
        frames.iter().rposition(|frame| owner.owns(frame)).map_or(frames.len(), |at| at + 1);
    let mut path: Vec<_> = frames[..depth].iter().map(Function::of).collect();
    path.dedup_by(|next, last| next == last && matches!(next, Function::In(_)));
    path
}

/// The stack of the first `depth` functions of its path, which may end between two inlined ones.
fn outermost(stacks: &mut Stacks, stack: StackId, mut depth: usize) -> StackId {
    let (mut kept, mut unnamed_in) = (StackId::EMPTY, None);
    for mut id in stacks.path(stack) {
        let location = stacks.location(id);
        let module = location.symbols.is_empty().then_some(location.module);
        let goes_on = module.is_some() && unnamed_in == module;
        let frames = if goes_on { 0 } else { location.symbols.len().max(1) };
        unnamed_in = module;
        if depth == 0 {
            break;
        } else if depth < frames {
            let symbols = location.symbols[..depth].to_vec();
            id = stacks.add_location(Location { symbols, ..location.clone() });
        }
        depth = depth.saturating_sub(frames);
        kept = stacks.push(kept, id);
    }
    kept
}

fn hottest(samples: impl Iterator<Item = (StackId, Nanos)>, stacks: &Stacks) -> Vec<(Name, Nanos)> {
    let mut sums = FxHashMap::<Name, Nanos>::default();
    for (stack, time) in samples {
        let innermost = stacks.walk(stack).next().and_then(|id| stacks.frames_at(id).next_back());
        if let Some(frame) = innermost {
            *sums.entry(frame.function_or_module()).or_default() += time;
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    sums.truncate(HOTTEST);
    sums
}
