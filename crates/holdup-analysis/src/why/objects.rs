//! What a link of a chain waited on, by name.
//!
//! The kernel sees only a futex. The waiter's frames say what the program uses it for.

use holdup_model::{FrameRole, Name, ObjectKind, StackId, Stacks};

use super::frames::{Marked, has_function};
use super::hotspot::JavaWaits;
use super::ledger::On;
use crate::sched::{ObjectId, Schedule, ThreadId, Waited};

/// Parts of the names of functions that wait for a lock, in C, C++, Rust and Go's runtime.
const LOCKS: [&str; 14] = [
    "pthread_mutex_lock",
    "pthread_mutex_timedlock",
    "pthread_mutex_clocklock",
    "pthread_mutex_cond_lock",
    "pthread_rwlock_",
    "lll_lock_wait",
    "mtx_lock",
    "::lock_contended",
    "::read_contended",
    "::write_contended",
    "RawMutex::lock_slow",
    "RawRwLock::lock_",
    "absl::Mutex::Lock",
    "runtime.lock2",
];
const CONDITIONS: [&str; 8] = [
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_clockwait",
    "cnd_wait",
    "cnd_timedwait",
    "condition_variable::",
    "Condvar::wait",
    "Condvar>::wait",
];

pub(super) struct Objects<'a> {
    schedule: &'a Schedule,
    locks: Marked,
    conditions: Marked,
    in_pthreads: Marked,
    fifos: Marked,
    java: JavaWaits,
}

impl<'a> Objects<'a> {
    pub fn new(schedule: &'a Schedule, stacks: &Stacks) -> Self {
        Self {
            schedule,
            locks: Marked::new(stacks, |at| has_function(at, &LOCKS)),
            conditions: Marked::new(stacks, |at| has_function(at, &CONDITIONS)),
            in_pthreads: Marked::new(stacks, |at| has_function(at, &["pthread_cond_"])),
            fifos: Marked::new(stacks, |at| FrameRole::FifoOpen.is_at(at)),
            java: JavaWaits::new(stacks),
        }
    }

    /// `stack` is where the thread waited.
    pub fn kind(&self, id: ObjectId, stack: StackId) -> ObjectKind {
        self.narrow(self.schedule.roster.object(id).object.kind, stack)
    }

    /// The kind of an object that the kernel knows as `kind`.
    pub fn narrow(&self, kind: ObjectKind, stack: StackId) -> ObjectKind {
        match kind {
            // A condition variable's waiter takes the mutex again on its way out.
            ObjectKind::Futex if self.locks.has(stack) => ObjectKind::Lock,
            ObjectKind::Futex if self.java.lock(stack).is_some() => ObjectKind::Lock,
            ObjectKind::Futex if self.conditions.has(stack) => ObjectKind::Condition,
            ObjectKind::File if self.fifos.has(stack) => ObjectKind::Pipe,
            kind => kind,
        }
    }

    /// The kind and the name. A futex in a recording of the first version has no name, and gives none.
    pub fn describe(&self, on: On, stack: StackId) -> Option<(ObjectKind, Name)> {
        let id = match on {
            On::Child(child) => return Some((ObjectKind::Child, self.thread(child, "pid"))),
            On::Object(id) => id,
        };
        let Waited { object, thread } = self.schedule.roster.object(id);
        let name = match (object.kind, *thread) {
            (ObjectKind::Child, Some(child)) => self.thread(child, "pid"),
            (ObjectKind::Child, None) if object.key == 0 => "any child".into(),
            (ObjectKind::Child, None) => format!("pid {}", object.key).into(),
            (ObjectKind::Thread, Some(thread)) => self.thread(thread, "tid"),
            (ObjectKind::Thread, None) => format!("tid {}", object.key).into(),
            (ObjectKind::OtherThreads, _) => "the other threads".into(),
            (ObjectKind::Futex, _) if self.java.sleeps(stack) => return None,
            (ObjectKind::Futex, _) if let Some(lock) = self.java.lock(stack) => lock.into(),
            _ if object.name.as_str().is_empty() => return None,
            _ if self.kind(id, stack) == ObjectKind::Condition && self.in_pthreads.has(stack) => {
                aligned(&object.name)
            }
            _ => object.name.clone(),
        };
        Some((self.kind(id, stack), name))
    }

    fn thread(&self, id: ThreadId, noun: &str) -> Name {
        let (roster, thread) = (&self.schedule.roster, self.schedule.roster.thread(id));
        let number = thread.pid.filter(|_| noun == "pid").map_or(thread.tid.0, |pid| pid.0);
        format!("{} ({noun} {number})", roster.name(thread.last_name()).as_str()).into()
    }
}

/// Whether the name means something to the user, and is not just a number of this run.
pub(super) fn has_lasting_name(kind: ObjectKind, name: &Name) -> bool {
    match kind {
        ObjectKind::Child | ObjectKind::Thread | ObjectKind::OtherThreads | ObjectKind::Client => {
            false
        }
        _ => !["0x", "pipe:[", "socket:["].iter().any(|start| name.as_str().starts_with(start)),
    }
}

/// glibc's condition variable takes turns between two futexes that lie side by side. Rounding an
/// address or an offset down gives both one name.
fn aligned(name: &Name) -> Name {
    let number = name
        .as_str()
        .rsplit_once("0x")
        .and_then(|(start, digits)| Some((start, u64::from_str_radix(digits, 16).ok()?)));
    match number {
        Some((start, number)) if start.is_empty() || start.ends_with('+') => {
            format!("{start}{:#x}", number & !7).into()
        }
        _ => name.clone(),
    }
}
