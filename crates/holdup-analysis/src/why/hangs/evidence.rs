//! Whether a waiter's stack bears out what was read from its lock.

use holdup_model::{Blocker, Evidence, FrameRole, Space, StackId, Stacks};

/// glibc's lock functions sleep this few calls down. Any further out belong to another wait.
const NEAREST: usize = 4;

const MUTEX: [&str; 3] =
    ["pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_mutex_clocklock"];
/// These take their mutex again on the way out, and then without a timeout.
const CONDITION: [&str; 3] =
    ["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"];

pub(super) fn is_believable(blocker: &Blocker, stack: StackId, stacks: &Stacks) -> bool {
    let locations = || stacks.walk(stack).map(|id| stacks.location(id));
    let is_in = |functions: &[&str]| {
        let nearest = locations().filter(|at| at.space == Space::User).take(NEAREST);
        nearest.flat_map(|at| &at.symbols).any(|symbol| {
            // glibc's own names for its functions have these prefixes.
            let name = symbol.function.as_str().trim_start_matches("__GI_").trim_start_matches('_');
            functions.iter().any(|function| name.starts_with(function))
        })
    };
    match blocker.evidence {
        Evidence::Certain => true,
        Evidence::GlibcMutex => is_in(&MUTEX) || !blocker.can_time_out && is_in(&CONDITION),
        Evidence::GlibcRwlock => is_in(&["pthread_rwlock_"]),
        Evidence::KernelLock => locations().any(|at| FrameRole::SleepingLock.is_at(at)),
    }
}
