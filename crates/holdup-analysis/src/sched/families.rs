//! Who waited for whom over the whole trace, whatever the window: what tells parallel jobs apart.

use holdup_model::{FrameRole, Stacks, TaskState};
use rustc_hash::{FxHashMap, FxHashSet};

use super::roster::{Roster, ThreadId, Wake, WakeId};
use super::tracker::Stretch;
use super::{Span, State};

#[derive(Default)]
pub(crate) struct Families {
    /// Each thread with each wakeup that ended an ordinary sleep of it.
    pub sleeps: FxHashSet<(ThreadId, WakeId)>,
    /// For each parent, in order: each wait that a child ended by exiting, and that wakeup.
    pub child_exits: FxHashMap<ThreadId, Vec<(Span, WakeId)>>,
    /// By wakeup: whether it came from a process that ended of its own accord.
    is_exit: Vec<bool>,
}

impl Families {
    pub(super) fn add(
        &mut self,
        id: ThreadId,
        stretch: &Stretch,
        roster: &Roster,
        stacks: &Stacks,
    ) {
        let State::Blocked(how, wake) = stretch.segment.state else { return };
        // The other waits are for the kernel's own locks, which any two jobs may share.
        if how == TaskState::Sleeping {
            self.sleeps.insert((id, wake));
        }
        for new in self.is_exit.len() as u32..=wake.0 {
            self.is_exit.push(match *roster.wake(WakeId(new)) {
                Wake::By { stack, .. } => {
                    stacks.walk(stack).any(|at| FrameRole::Exit.is_at(stacks.location(at)))
                }
                _ => false,
            });
        }
        if self.is_exit[wake.0 as usize]
            && !stretch.segment.suspect
            && let Wake::By { thread, .. } = *roster.wake(wake)
            && roster.thread(thread).birth.is_some_and(|(parent, _)| parent == id)
        {
            self.child_exits.entry(id).or_default().push((stretch.span, wake));
        }
    }
}
