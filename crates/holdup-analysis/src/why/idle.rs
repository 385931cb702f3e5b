//! Tells a thread's waits for new work from the waits that hold work up.
//!
//! A thread is idle in accept, or at its outermost repeated wait on epoll, poll, a client or a queue.
//! Where that is not sure, it is not idle.

use holdup_model::{FrameRole, Location, ObjectKind, Space, StackId, Stacks};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::{Marked, has_function};
use super::hotspot::JavaWaits;
use super::ownership::Owner;

/// Runtimes whose threads wait for work in more than one place, or on the main thread.
const PARKING: [&str; 4] =
    ["multi_thread::park", "Context::park_timeout", "tokio::runtime::park::", "CachedParkThread"];
/// Where Go's threads have no goroutine to run. One such wait may last for the whole trace.
const GO_SCHEDULER: [&str; 6] = [
    "runtime.stopm",
    "runtime.stoplockedm",
    "runtime.findRunnable",
    "runtime.sysmon",
    "runtime.templateThread",
    "signal.signal_recv",
];
/// CPython's lock is a condition variable, and is taken from anywhere.
const INTERPRETER_LOCK: [&str; 3] = ["take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitSort {
    Accept,
    /// In a runtime's own function for that.
    Parked,
    GoScheduler,
    Epoll,
    Poll,
    /// A read from an accepted connection.
    Client,
    /// On a condition variable, a semaphore or the like.
    Queue,
    /// For a thread, for any child or for a signal: it leaves the work to others.
    Supervising,
    /// It may come at any depth, so it says nothing about where the loop is.
    Incidental,
    Other,
}

/// One wait, as far as idleness goes.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub stack: StackId,
    pub sort: WaitSort,
    /// It was ended by a new connection or by a client.
    pub is_inbound: bool,
    /// It was for something that the thread had set going: its own connection, thread or child.
    pub is_for_own_work: bool,
}

/// What the stacks say about waits.
#[derive(Default)]
pub(super) struct WaitFrames {
    accept: Marked,
    parked: Marked,
    go_scheduler: Marked,
    go_collection: Marked,
    epoll: Marked,
    poll: Marked,
    signal: Marked,
    interpreter_lock: Marked,
    pub java: JavaWaits,
}

impl WaitFrames {
    /// Takes in the stacks that were added since.
    pub fn update(&mut self, stacks: &Stacks) {
        let role = |role: FrameRole| move |at: &Location| role.is_at(at);
        self.accept.update(stacks, role(FrameRole::Accept));
        self.epoll.update(stacks, role(FrameRole::Epoll));
        self.poll.update(stacks, role(FrameRole::Poll));
        self.signal.update(stacks, role(FrameRole::SignalWait));
        self.java.update(stacks);
        self.parked.update(stacks, |at| has_function(at, &PARKING));
        self.go_scheduler.update(stacks, |at| has_function(at, &GO_SCHEDULER));
        self.go_collection.update(stacks, |at| has_function(at, &["runtime.gcstopm"]));
        self.interpreter_lock.update(stacks, |at| has_function(at, &INTERPRETER_LOCK));
    }

    pub fn polls(&self, stack: StackId) -> bool {
        self.epoll.has(stack) || self.poll.has(stack)
    }

    /// For an interruptible sleep. `object` is its kind, and whether it is a wait for any child.
    pub fn sort(&self, stack: StackId, object: Option<(ObjectKind, bool)>) -> WaitSort {
        match object {
            _ if self.go_collection.has(stack) => WaitSort::Incidental,
            _ if self.go_scheduler.has(stack) => WaitSort::GoScheduler,
            Some((ObjectKind::Lock | ObjectKind::Gil, _)) => WaitSort::Incidental,
            _ if self.interpreter_lock.has(stack) => WaitSort::Incidental,
            _ if self.accept.has(stack) => WaitSort::Accept,
            _ if self.epoll.has(stack) => WaitSort::Epoll,
            _ if self.parked.has(stack) => WaitSort::Parked,
            _ if self.poll.has(stack) => WaitSort::Poll,
            _ if self.signal.has(stack) => WaitSort::Supervising,
            Some((ObjectKind::Client, _)) => WaitSort::Client,
            Some((ObjectKind::Futex | ObjectKind::Condition, _)) => self.java.sort(stack),
            Some(
                (ObjectKind::Thread | ObjectKind::OtherThreads, _) | (ObjectKind::Child, true),
            ) => WaitSort::Supervising,
            _ => WaitSort::Other,
        }
    }
}

struct Place {
    sort: WaitSort,
    depth: usize,
    waits: u64,
    inbound: u64,
    for_own_work: u64,
}

/// How many user frames the stack has.
fn depth(stacks: &Stacks, stack: StackId) -> usize {
    // A stack that is not whole may be deep inside the work.
    if stacks.gap(stack).is_some() {
        return usize::MAX;
    }
    // Python's queues wait deeper in its library than its sleeps do, so only the user's frames count.
    if stacks.frames(stack).any(|frame| frame.is_python()) {
        return stacks.frames(stack).filter(|it| it.is_python() && Owner::User.owns(it)).count();
    }
    let user =
        || stacks.walk(stack).map(|at| stacks.location(at)).filter(|at| at.space == Space::User);
    // CPython shortens the way from a script's line to its call once the line has run a few times.
    let below_script = user().position(|at| has_function(at, &["_PyEval_EvalFrame"]));
    user().count() - below_script.unwrap_or(0)
}

/// Where one thread waits.
#[derive(Default)]
pub(super) struct Places(FxHashMap<StackId, Place>);

impl Places {
    /// Returns whether the answer of `idle` may have changed.
    pub fn add(&mut self, wait: Wait, stacks: &Stacks) -> bool {
        let place = self.0.entry(wait.stack).or_insert_with(|| Place {
            sort: wait.sort,
            depth: depth(stacks, wait.stack),
            waits: 0,
            inbound: 0,
            for_own_work: 0,
        });
        place.waits += 1;
        place.inbound += u64::from(wait.is_inbound);
        place.for_own_work += u64::from(wait.is_for_own_work);
        place.waits <= 2 || wait.is_inbound && place.inbound == 1
    }

    /// Whether it waits only for others to end.
    pub fn only_supervises(&self) -> bool {
        let has = |sort| self.0.values().any(|place| place.sort == sort);
        has(WaitSort::Supervising) && !has(WaitSort::Other)
    }

    /// The stacks at which it waits for new work. If the user has said that it `is_a_loop`, such a
    /// wait need not be seen to repeat.
    pub fn idle(&self, is_main: bool, is_a_loop: bool) -> FxHashSet<StackId> {
        let repeats = |place: &Place| is_a_loop || place.waits >= 2;
        // A client polls too, but only ever for what it has asked for.
        let serves = |place: &Place| place.inbound > 0 || repeats(place) && place.for_own_work == 0;
        let is_event_loop = |place: &Place| match place.sort {
            WaitSort::Epoll => {
                place.inbound > 0
                    || repeats(place) && (is_a_loop || place.for_own_work * 2 < place.waits)
            }
            WaitSort::Poll | WaitSort::Client => serves(place),
            _ => false,
        };
        let outermost = |test: &dyn Fn(&Place) -> bool| {
            self.0.values().filter(|place| test(place)).map(|place| place.depth).min()
        };
        // Where it takes connections, a poll that brings none is a part of some request.
        let takes_requests =
            outermost(&|place| place.inbound > 0 || place.sort == WaitSort::Accept).is_some();
        let is_the_loop =
            |place: &Place| is_event_loop(place) && (place.inbound > 0 || !takes_requests);
        let (loop_depth, any_depth) =
            (outermost(&is_the_loop), outermost(&|place| place.sort != WaitSort::Incidental));
        let is_idle = |place: &Place| match place.sort {
            WaitSort::Accept | WaitSort::GoScheduler => true,
            WaitSort::Parked => repeats(place),
            // A main thread that waits on a queue is waiting for its own helpers.
            WaitSort::Queue => {
                !is_main
                    && !takes_requests
                    && loop_depth.is_none()
                    && serves(place)
                    && Some(place.depth) == any_depth
            }
            _ => is_the_loop(place) && Some(place.depth) == loop_depth,
        };
        self.0.iter().filter(|(_, place)| is_idle(place)).map(|(&stack, _)| stack).collect()
    }
}
