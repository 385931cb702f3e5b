//! The examined threads, each with the holders that its stack bears out.

use std::sync::Arc;

use holdup_model::{
    Blocker, Examined, Gap, Holders, Nanos, ObjectKind, Pid, StackId, Stacks, TaskState, Tid,
    Timestamp, WaitObject,
};
use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::deadlocks::{self, Node, WaitGraph};
use super::{Activity, Deadlock, Held, Party, evidence, idleness};
use crate::sched::{Segment, State, ThreadId};
use crate::why::WaitedOn;
use crate::why::ledger::On;
use crate::why::walk::Walker;

/// A running thread is shown at its last sample, if that is no older.
const FRESH_SAMPLE: Nanos = Nanos::from_millis(50);
/// How many of a wait's holders are listed.
const LISTED: usize = 8;

#[derive(Default)]
pub(super) struct Parties {
    pub all: Vec<Arc<Party>>,
    pub deadlocks: Vec<Deadlock>,
    pub places: FxHashMap<ThreadId, usize>,
    pub stuck: Vec<bool>,
    /// For each, some of those who can end its wait, the most suspect first.
    pub holders: Vec<Vec<usize>>,
}

struct Reader<'a> {
    walker: &'a Walker<'a>,
    stacks: &'a Stacks,
    end: Timestamp,
    threads: Vec<(ThreadId, &'a Examined)>,
    by_tid: FxHashMap<Tid, usize>,
    by_process: FxHashMap<Pid, Vec<usize>>,
}

impl Parties {
    /// Cycles start at a subject, where they have one.
    pub fn new(
        walker: &Walker<'_>,
        subjects: &[ThreadId],
        end: Timestamp,
        stacks: &Stacks,
    ) -> Self {
        let reader = Reader::new(walker, subjects, end, stacks);
        let (mut parties, blockers): (Vec<_>, Vec<_>) =
            reader.threads.iter().map(|&(id, thread)| reader.party(id, thread)).unzip();
        let graph = reader.graph(&blockers);
        let stuck = deadlocks::stuck(&graph);
        let cycles = deadlocks::cycles(&graph, &stuck);
        cycles.iter().flatten().for_each(|&member| parties[member].is_deadlocked = true);
        let mut holders = reader.holders(&parties, &blockers);
        for cycle in &cycles {
            for (&member, &next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                holders[member].retain(|&holder| holder != next);
                holders[member].insert(0, next);
            }
        }
        let all: Vec<_> = parties.into_iter().map(Arc::new).collect();
        let members =
            |cycle: &Vec<usize>| Deadlock(cycle.iter().map(|&it| Arc::clone(&all[it])).collect());
        Self {
            deadlocks: cycles.iter().map(members).collect(),
            places: reader.threads.iter().map(|thread| thread.0).zip(0..).collect(),
            all,
            stuck,
            holders,
        }
    }
}

impl<'a> Reader<'a> {
    fn new(
        walker: &'a Walker<'a>,
        subjects: &[ThreadId],
        end: Timestamp,
        stacks: &'a Stacks,
    ) -> Self {
        let tid = |id| walker.schedule.roster.thread(id).tid;
        let mut threads: Vec<_> =
            walker.schedule.examined.iter().map(|(id, it)| (*id, it)).collect();
        threads.sort_by_key(|&(id, _)| (subjects.first() != Some(&id), tid(id)));
        let mut by_process = FxHashMap::<_, Vec<_>>::default();
        for (place, (_, thread)) in threads.iter().enumerate() {
            by_process.entry(thread.pid).or_default().push(place);
        }
        let by_tid = threads.iter().map(|&(id, _)| tid(id)).zip(0..).collect();
        Self { walker, stacks, end, threads, by_tid, by_process }
    }

    /// The wait as the trace has it, if the thread is still in that.
    fn traced_wait(&self, id: ThreadId, thread: &Examined) -> Option<Segment> {
        thread.since.filter(|&since| since <= self.end)?;
        let segment = self.walker.schedule.before(id, self.end)?.1;
        matches!(segment.state, State::Blocked(..)).then_some(segment)
    }

    fn party(&self, id: ThreadId, thread: &Examined) -> (Party, Blocker) {
        let (schedule, wait) = (self.walker.schedule, self.traced_wait(id, thread));
        let sampled =
            || schedule.samples(id, self.end - FRESH_SAMPLE).last().map(|sample| sample.1);
        let stack = match wait {
            Some(wait) => wait.stack,
            None if thread.state == TaskState::Runnable => sampled().unwrap_or(thread.stack),
            None => thread.stack,
        };
        let traced = wait.and_then(|wait| wait.object);
        let is_reused = |(then, now): (&WaitObject, &WaitObject)| {
            is_descriptor(then.kind) && is_descriptor(now.kind) && then.key != now.key
        };
        let objects =
            traced.map(|id| &*schedule.roster.object(id).object).zip(thread.object.as_deref());
        let is_believed = evidence::is_believable(&thread.blocker, stack, self.stacks)
            && !objects.is_some_and(is_reused);
        let blocker = match is_believed {
            true => thread.blocker.clone(),
            false => Blocker { can_time_out: thread.blocker.can_time_out, ..Blocker::default() },
        };
        let seen = thread.object.as_deref().map(|object| self.describe(object, &blocker, stack));
        let known = traced.and_then(|id| self.walker.objects.describe(On::Object(id), stack));
        let known = known.map(|(kind, name)| WaitedOn::whole(kind, name));
        let on = if blocker.holders == Holders::Unknown { known.or(seen) } else { seen.or(known) };
        let traced_command =
            schedule.roster.thread(id).command.map(|id| schedule.roster.command(id).clone());
        let party = Party {
            comm: thread.comm.clone(),
            tid: schedule.roster.thread(id).tid,
            pid: thread.pid,
            command: thread.command.clone().or(traced_command),
            activity: self.activity(thread, &blocker, on.as_ref(), stack),
            held: self.held(thread, &blocker, on.as_ref(), stack),
            on,
            stack,
            inherited_from: blocker.inherited_from,
            connection: blocker.connection,
            can_time_out: blocker.can_time_out,
            is_deadlocked: false,
        };
        (party, blocker)
    }

    fn describe(&self, object: &WaitObject, blocker: &Blocker, stack: StackId) -> WaitedOn {
        let named = |place: Option<usize>, noun| match place {
            Some(place) => {
                format!("{} ({noun} {})", self.threads[place].1.comm.as_str(), object.key).into()
            }
            None => format!("{noun} {}", object.key).into(),
        };
        let thread = self.by_tid.get(&Tid(object.key as u32)).copied();
        match object.kind {
            ObjectKind::Child if object.key == 0 => {
                WaitedOn::whole(object.kind, "any child".into())
            }
            ObjectKind::Child => WaitedOn::whole(object.kind, named(thread, "pid")),
            ObjectKind::Thread => WaitedOn::whole(object.kind, named(thread, "tid")),
            ObjectKind::Futex if blocker.holders != Holders::Unknown => {
                WaitedOn::whole(ObjectKind::Lock, object.name.clone())
            }
            kind => WaitedOn::whole(self.walker.objects.narrow(kind, stack), object.name.clone()),
        }
    }

    fn activity(
        &self,
        thread: &Examined,
        blocker: &Blocker,
        on: Option<&WaitedOn>,
        stack: StackId,
    ) -> Activity {
        let leads_out = match &blocker.holders {
            Holders::Unknown => blocker.connection.map(|_| true),
            holders => Some(*holders != Holders::Processes(vec![thread.pid])),
        };
        match thread.state {
            TaskState::Runnable | TaskState::Dead => Activity::Running,
            state => idleness::activity(self.walker, state, on, leads_out, stack, self.stacks),
        }
    }

    fn held(
        &self,
        thread: &Examined,
        blocker: &Blocker,
        on: Option<&WaitedOn>,
        stack: StackId,
    ) -> Held {
        let is_futex = on.is_some_and(|on| {
            [ObjectKind::Futex, ObjectKind::Lock, ObjectKind::Condition].contains(&on.kind)
        });
        match &blocker.holders {
            // It may have an owner, which only a stack could bear out.
            Holders::Unknown if self.stacks.gap(stack) == Some(Gap::Lost) => Held::Unknown,
            Holders::Unknown
                if is_futex && thread.state == TaskState::Sleeping && !thread.has_moved =>
            {
                Held::NoOwner
            }
            Holders::Unknown => Held::Unknown,
            Holders::Thread(_) => Held::By(1),
            Holders::Processes(pids) => {
                let count: usize =
                    pids.iter().filter_map(|pid| self.by_process.get(pid)).map(Vec::len).sum();
                // A thread cannot end its own wait, and is named only if there is nobody else.
                Held::By(count.saturating_sub(pids.contains(&thread.pid).into()).max(1))
            }
            Holders::Readers(count) => Held::Readers(*count),
            Holders::Absent(tid) => Held::Absent(*tid),
            Holders::Changing => Held::Changing,
        }
    }

    /// The threads are the first nodes, in their order.
    fn graph(&self, blockers: &[Blocker]) -> WaitGraph {
        let mut graph = WaitGraph::default();
        for ((_, thread), blocker) in self.threads.iter().zip(blockers) {
            let is_asleep =
                matches!(thread.state, TaskState::Sleeping | TaskState::Uninterruptible);
            let may_end = thread.has_moved || blocker.can_time_out || blocker.is_open_to_others;
            graph.add_node(Node {
                depends_on_holders_alone: is_asleep && !may_end,
                is_thread: true,
            });
        }
        // It stands for every holder that had gone by the last look.
        let unseen = graph.add_node(Node { depends_on_holders_alone: false, is_thread: false });
        let mut processes = FxHashMap::default();
        for (&pid, threads) in &self.by_process {
            let process = graph.add_node(Node { depends_on_holders_alone: true, is_thread: false });
            point(&mut graph, process, threads.iter().map(|&it| NodeIndex::new(it)));
            processes.insert(pid, process);
        }
        for (place, blocker) in blockers.iter().enumerate() {
            let holders: Vec<_> = match &blocker.holders {
                Holders::Thread(tid) => vec![self.by_tid.get(tid).map(|&it| NodeIndex::new(it))],
                Holders::Processes(pids) => {
                    pids.iter().map(|pid| processes.get(pid).copied()).collect()
                }
                _ => Vec::new(),
            };
            point(
                &mut graph,
                NodeIndex::new(place),
                holders.into_iter().map(|it| it.unwrap_or(unseen)),
            );
        }
        graph
    }

    fn holders(&self, parties: &[Party], blockers: &[Blocker]) -> Vec<Vec<usize>> {
        let rank = |place: usize| {
            let party = &parties[place];
            let is_held = party.activity == Activity::Blocked
                && !matches!(party.held, Held::Unknown | Held::NoOwner);
            (
                !party.is_deadlocked,
                party.activity != Activity::Stopped,
                !is_held,
                party.activity,
                place,
            )
        };
        let foremost = |threads: &Vec<usize>| {
            let mut threads = threads.clone();
            threads.sort_by_key(|&place| rank(place));
            threads.truncate(LISTED + 1);
            threads
        };
        let by_process: FxHashMap<_, _> =
            self.by_process.iter().map(|(pid, all)| (pid, foremost(all))).collect();
        let of = |(waiter, blocker): (usize, &Blocker)| {
            let mut holders: Vec<usize> = match &blocker.holders {
                Holders::Thread(tid) => self.by_tid.get(tid).copied().into_iter().collect(),
                Holders::Processes(pids) => {
                    pids.iter().filter_map(|pid| by_process.get(pid)).flatten().copied().collect()
                }
                _ => Vec::new(),
            };
            if holders.len() > 1 {
                holders.retain(|&holder| holder != waiter);
            }
            holders
                .sort_by_key(|&holder| (parties[holder].pid == parties[waiter].pid, rank(holder)));
            holders.truncate(LISTED);
            holders
        };
        blockers.iter().enumerate().map(of).collect()
    }
}

fn point(graph: &mut WaitGraph, from: NodeIndex, to: impl Iterator<Item = NodeIndex>) {
    to.for_each(|to| _ = graph.add_edge(from, to, ()));
}

fn is_descriptor(kind: ObjectKind) -> bool {
    matches!(kind, ObjectKind::File | ObjectKind::Pipe | ObjectKind::Socket | ObjectKind::Client)
}
