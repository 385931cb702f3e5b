//! What ended calls add up to: rows, the call tree and the slowest calls.

use holdup_model::{
    Bucket, CallPath, Cpu, Cut, Detail, FuncsNote, FunctionId, FunctionTable, Histogram, Lengths,
    Location, Moments, Name, Nanos, Scope, SlowCall, Space, Split, Tally, Tid,
};
use rustc_hash::FxHashMap;

use super::names::Names;
use super::thread::{Call, Span, Thread};

/// Calls past this many distinct paths are added to their caller's own time.
const MAX_PATHS: usize = 500_000;
/// The path of an outermost call's caller.
pub(super) const ROOT: u32 = u32::MAX;
/// The path of a call that the tree had no room for.
const UNLISTED: u32 = u32::MAX - 1;

/// Calls reach a histogram this many at a time, so that their cache misses overlap.
const RECENT: usize = 32;

/// What the source turned out to show.
#[derive(Clone, Copy)]
pub(super) struct Shown {
    pub callees: bool,
    pub sleep: bool,
    pub interrupts: bool,
}

/// In this order, most calls touch only the first cache line and the last.
#[derive(Default)]
#[repr(C, align(64))]
struct Sum {
    /// Hits that came with a length.
    timed: u64,
    own: Nanos,
    moments: Moments,
    min: Nanos,
    max: Nanos,
    fresh: Span,
    untimed: u64,
    untimed_sleep: bool,
    histogram: Histogram,
    /// The buckets of the last `timed % RECENT` calls, which are not in the histogram yet.
    recent: [Bucket; RECENT],
}

impl Sum {
    #[inline(always)]
    fn add(&mut self, call: &Call) {
        self.min = if self.timed == 0 { call.length } else { self.min.min(call.length) };
        self.max = self.max.max(call.length);
        self.recent[self.timed as usize % RECENT] = Bucket::of(call.length);
        self.timed += 1;
        self.own += call.own;
        if call.fresh.off_cpu.0 | call.fresh.interrupts.0 == 0 && !call.untimed_sleep {
            self.fresh.length += call.fresh.length;
        } else {
            self.fresh.add(call.fresh);
            self.untimed_sleep |= call.untimed_sleep;
        }
        let length = call.length.0 as f64;
        self.moments.sum += length;
        self.moments.squares += length * length;
        if (self.timed as usize).is_multiple_of(RECENT) {
            self.histogram.extend(self.recent);
        }
    }

    fn hits(&self) -> u64 {
        self.timed + self.untimed
    }

    fn tally(&self, shown: Shown) -> Tally {
        if self.timed == 0 {
            return Tally { hits: self.untimed, ..Tally::default() };
        }
        let mut histogram = self.histogram.clone();
        histogram.extend(self.recent[..self.timed as usize % RECENT].iter().copied());
        Tally {
            hits: self.timed,
            total: Some(self.fresh.length),
            stated_average: None,
            own: shown.callees.then_some(self.own),
            off_cpu: (shown.sleep && !self.untimed_sleep).then_some(self.fresh.off_cpu),
            interrupts: shown.interrupts.then_some(self.fresh.interrupts),
            moments: Some(self.moments),
            lengths: Some(Lengths { min: self.min, max: self.max, histogram }),
        }
    }
}

struct Path {
    parent: u32,
    function: FunctionId,
    hits: u64,
    total: Nanos,
    own: Nanos,
}

struct Slow {
    length: Nanos,
    tid: Option<Tid>,
    stack: Vec<FunctionId>,
}

#[derive(Default)]
pub(super) struct Sums {
    detail: Detail,
    /// By function, unless the calls are split.
    whole: Vec<Sum>,
    /// By CPU or thread, and function.
    split: FxHashMap<(Option<u32>, FunctionId), Sum>,
    paths: Vec<Path>,
    path_ids: FxHashMap<(u32, FunctionId), u32>,
    slowest: FxHashMap<FunctionId, Vec<Slow>>,
    callers: FxHashMap<(FunctionId, FunctionId), u64>,
    pub cut: FxHashMap<Option<FunctionId>, Cut>,
}

impl Sums {
    pub fn new(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }

    fn sum(&mut self, function: FunctionId, cpu: Cpu, tid: Option<Tid>) -> &mut Sum {
        let scope = match self.detail.split {
            Some(Split::Cpu) => Some(cpu.0),
            Some(Split::Thread) => tid.map(|tid| tid.0),
            None => {
                let index = function.0 as usize;
                if index >= self.whole.len() {
                    self.whole.resize_with(index + 1, Sum::default);
                }
                return &mut self.whole[index];
            }
        };
        self.split.entry((scope, function)).or_default()
    }

    /// The path of a call of `function` from the path `parent`.
    #[inline(always)]
    pub fn path(&mut self, parent: u32, function: FunctionId) -> u32 {
        if self.detail.tree && parent != UNLISTED {
            self.listed_path(parent, function)
        } else {
            UNLISTED
        }
    }

    fn listed_path(&mut self, parent: u32, function: FunctionId) -> u32 {
        if let Some(&path) = self.path_ids.get(&(parent, function)) {
            return path;
        }
        if self.paths.len() == MAX_PATHS {
            return UNLISTED;
        }
        let path = self.paths.len() as u32;
        self.paths.push(Path { parent, function, hits: 0, total: Nanos::ZERO, own: Nanos::ZERO });
        self.path_ids.insert((parent, function), path);
        path
    }

    /// Calls without a length.
    pub fn hit(
        &mut self,
        function: FunctionId,
        caller: Option<FunctionId>,
        times: u64,
        cpu: Cpu,
        tid: Option<Tid>,
    ) {
        self.sum(function, cpu, tid).untimed += times;
        if let Some(caller) = caller {
            *self.callers.entry((function, caller)).or_default() += times;
        }
    }

    /// `thread` holds the call's callers.
    #[inline(always)]
    pub fn add(&mut self, call: &Call, cpu: Cpu, thread: &Thread) {
        let sum = match self.whole.get_mut(call.function.0 as usize) {
            Some(sum) => sum,
            None => self.sum(call.function, cpu, thread.tid),
        };
        sum.add(call);
        if self.detail.tree || self.detail.slowest {
            self.add_detail(call, thread);
        }
    }

    fn add_detail(&mut self, call: &Call, thread: &Thread) {
        if let Some(path) = self.paths.get_mut(call.path as usize) {
            path.hits += 1;
            path.total += call.length;
            path.own += call.own;
        } else if let Some(caller) = thread.frames.last()
            && let Some(path) = self.paths.get_mut(caller.path as usize)
        {
            path.own += call.length;
        }
        if self.detail.slowest {
            let slowest = self.slowest.entry(call.function).or_default();
            let rank = slowest.partition_point(|slow| slow.length >= call.length);
            if rank < Detail::SLOWEST {
                let callers = thread.frames.iter().map(|frame| frame.function);
                let stack = callers.chain([call.function]).collect();
                slowest.insert(rank, Slow { length: call.length, tid: thread.tid, stack });
                slowest.truncate(Detail::SLOWEST);
            }
        }
    }

    /// Each function that has calls, with how many and the longest.
    pub fn as_cut(&self) -> impl Iterator<Item = (FunctionId, Cut)> {
        self.sums()
            .map(|(_, function, sum)| (function, Cut { calls: sum.hits(), longest: sum.max }))
    }

    fn sums(&self) -> impl Iterator<Item = (Option<u32>, FunctionId, &Sum)> {
        let whole = (0..).zip(&self.whole).map(|(id, sum)| (None, FunctionId(id), sum));
        let split = self.split.iter().map(|(&(scope, function), sum)| (scope, function, sum));
        whole.chain(split).filter(|(.., sum)| sum.hits() > 0)
    }

    pub fn table(
        &self,
        names: &Names,
        comms: &FxHashMap<Tid, Name>,
        shown: Shown,
    ) -> FunctionTable {
        let mut table = FunctionTable::default();
        let comm = |tid| comms.get(&tid).cloned().unwrap_or_default();
        for (id, function, sum) in self.sums() {
            let scope = self.detail.split.map(|split| match (split, id) {
                (Split::Cpu, id) => Scope::Cpu(Cpu(id.unwrap_or(0))),
                (Split::Thread, Some(id)) => Scope::Thread(Tid(id), comm(Tid(id))),
                (Split::Thread, None) => Scope::UnknownThread,
            });
            table.add(names.name(function), scope, &sum.tally(shown));
        }
        for (&(function, caller), &hits) in &self.callers {
            let callers = table.callers.entry(names.name(function).clone()).or_default();
            callers.insert(names.name(caller).clone(), hits);
        }
        for (&function, slowest) in &self.slowest {
            let calls = slowest.iter().map(|slow| {
                let frame = |&id| Location::named(Space::Kernel, names.name(id).clone());
                let stack = table.stacks.add(slow.stack.iter().map(frame));
                let comm = slow.tid.map(comm).unwrap_or_default();
                SlowCall { length: slow.length, tid: slow.tid, comm, stack }
            });
            let calls = calls.collect();
            table.slowest.insert(names.name(function).clone(), calls);
        }
        let path = |path: &Path| CallPath {
            parent: (path.parent != ROOT).then_some(path.parent as usize),
            function: names.name(path.function).clone(),
            space: Space::Kernel,
            hits: path.hits,
            total: path.total,
            own: path.own,
        };
        table.tree = self.paths.iter().map(path).collect();
        if self.paths.len() == MAX_PATHS {
            table.loss.note(FuncsNote::PathsCountAsCaller { limit: MAX_PATHS });
        }
        table
    }
}
