//! The sums that a walk leaves: time by chain of threads and by what ended the chain.

use holdup_model::{Nanos, StackId};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::sched::{CommandId, NameId, ObjectId, Span, ThreadId, WakeId};

/// Past this many links, new ones leave out their objects and command lines.
const MAX_DETAILED_LINKS: usize = 50_000;
/// Threads that wake each other at random make a new chain each time. Past this many links,
/// new chains keep only their two ends.
const MAX_LINKS: usize = 100_000;

/// The runs of a program are counted up to about this many.
const MAX_SHARED: usize = 1 << 20;

/// A chain's last link. Parents have smaller ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ChainId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hop {
    /// Who waits for this thread. The subject has nobody.
    pub parent: Option<ChainId>,
    pub name: NameId,
    pub stack: StackId,
    pub on: Option<On>,
    pub command: Option<CommandId>,
    pub unborn: bool,
    /// A rule, and not a wakeup, leads on from here.
    pub inferred: bool,
    /// The subject is waiting for new work.
    pub idle: bool,
    /// The subject is a request's thread, and is at work on another request.
    pub for_other: bool,
}

/// What a link waited on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum On {
    Object(ObjectId),
    /// The child that ended a wait for any.
    Child(ThreadId),
}

/// Why a chain goes no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reason {
    Running,
    /// With the name of whoever had the CPU.
    Runnable(Option<NameId>),
    /// The wait ended in a way that cannot be followed.
    Woken(WakeId),
    /// It was yet to be started, or answered, by a thread that was not traced then.
    Untraced(ThreadId),
    /// Its answer came over the network.
    Network,
    /// Its cgroup's quota is used up.
    Throttled,
    /// Nothing came but the end of the time that it was willing to wait.
    TimedOut,
    /// The timer behind this wakeup was due already.
    Late(WakeId),
    /// It is a JVM's thread that collects garbage while the others are stopped.
    Collecting,
    Ambiguous,
    Lost,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// With the thread, as long as only one has taken that place.
    hops: IndexMap<Hop, Option<ThreadId>, FxBuildHasher>,
    /// The latest results of `extend`, since threads repeat themselves.
    recent: [Option<(Hop, ThreadId, ChainId)>; 32],
    pub times: FxHashMap<(ChainId, Reason), Nanos>,
    pub samples: FxHashMap<(ChainId, StackId), u64>,
    pub timeouts: FxHashMap<ChainId, u64>,
    /// The threads of each link that several have taken.
    pub shared: FxHashSet<(ChainId, ThreadId)>,
    /// Where each charge lay, if anybody wants to know.
    pub path: Option<Vec<(ThreadId, Span)>>,
}

impl Ledger {
    #[inline(always)]
    pub fn extend(&mut self, hop: Hop, thread: ThreadId) -> ChainId {
        let mixed = hop.parent.map_or(0, |id| id.0 + 1).rotate_left(16)
            ^ hop.stack.0 << 1
            ^ u32::from(hop.on.is_some());
        let slot = (mixed.wrapping_mul(0x9e37_79b9) >> 27) as usize;
        match self.recent[slot] {
            Some((known, taker, id)) if known == hop && taker == thread => id,
            _ => {
                let id = self.add(hop, thread);
                self.recent[slot] = Some((hop, thread, id));
                id
            }
        }
    }

    fn add(&mut self, mut hop: Hop, thread: ThreadId) -> ChainId {
        if self.lacks_details() && !self.hops.contains_key(&hop) {
            (hop.on, hop.command) = (None, None);
        }
        if self.is_full() && !self.hops.contains_key(&hop) {
            hop.parent = hop.parent.and_then(|parent| self.back_from(parent).last());
        }
        let entry = self.hops.entry(hop);
        let id = ChainId(entry.index() as u32);
        let known = entry.or_insert(Some(thread));
        if *known != Some(thread) && self.shared.len() < MAX_SHARED {
            self.shared.extend([known.unwrap_or(thread), thread].map(|thread| (id, thread)));
        }
        *known = known.filter(|&known| known == thread);
        id
    }

    #[inline]
    pub fn charge(&mut self, chain: ChainId, reason: Reason, thread: ThreadId, span: Span) {
        match self.times.get_mut(&(chain, reason)) {
            Some(time) => *time += span.length(),
            None => _ = self.times.insert((chain, reason), span.length()),
        }
        match self.path.as_mut().map(|path| (path.last().copied(), path)) {
            Some((Some((last, before)), path)) if last == thread && before.end == span.start => {
                path.pop();
                path.push((thread, Span { start: before.start, end: span.end }));
            }
            Some((_, path)) => path.push((thread, span)),
            None => {}
        }
    }

    pub fn lacks_details(&self) -> bool {
        self.hops.len() >= MAX_DETAILED_LINKS
    }

    /// Each link with each thread that has taken it.
    pub fn takers(&self) -> impl Iterator<Item = (ChainId, ThreadId)> {
        let alone =
            self.hops.values().zip(0..).filter_map(|(thread, id)| Some((ChainId(id), (*thread)?)));
        alone.chain(self.shared.iter().copied())
    }

    pub fn is_full(&self) -> bool {
        self.hops.len() >= MAX_LINKS
    }

    pub fn hop(&self, id: ChainId) -> (Hop, Option<ThreadId>) {
        let (&hop, &thread) = self.hops.get_index(id.0 as usize).expect("an id of this ledger");
        (hop, thread)
    }

    /// In the order of their ids.
    pub fn hops(&self) -> impl Iterator<Item = &Hop> {
        self.hops.keys()
    }

    /// A chain's links, from its last to the subject.
    pub fn back_from(&self, id: ChainId) -> impl Iterator<Item = ChainId> {
        std::iter::successors(Some(id), |&id| self.hop(id).0.parent)
    }
}
