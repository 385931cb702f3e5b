//! Finds waits that are made in slices: each times out, and the thread goes straight back to it.
//!
//! Only the last slice has the true waker, so the slices are one wait. They are joined only if they
//! have the same stack and object, and the thread did next to nothing in between: no real work, no
//! wakeup and no send. A sleep is never a slice.

use holdup_model::{FrameRole, Gap, Nanos, StackId, Stacks};
use rustc_hash::FxHashMap;

use super::roster::{ObjectId, Roster, ThreadId, Wake, WakeId};
use super::tracker::Stretch;
use super::{Span, State};

/// Between two slices a thread may run for a hundredth of the first, within these bounds.
const LEAST_WORK: Nanos = Nanos(250_000);
const MOST_WORK: Nanos = Nanos::from_millis(2);

/// Two slices or more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlicedWait {
    pub span: Span,
    /// How the last slice ended.
    pub wake: WakeId,
    pub object: Option<ObjectId>,
}

/// A wait whose latest slice has timed out.
struct Open {
    wait: SlicedWait,
    stack: StackId,
    slices: u32,
    /// How much longer the thread may run before the next slice.
    allowance: Nanos,
}

#[derive(Default)]
pub(super) struct Slices {
    open: FxHashMap<ThreadId, Open>,
    /// By wakeup.
    is_timer: Vec<bool>,
    is_sleep: FxHashMap<StackId, bool>,
    /// The owner takes these away. Each thread's are in order.
    pub ended: Vec<(ThreadId, SlicedWait)>,
}

impl Slices {
    pub fn is_timer(&mut self, wake: WakeId, roster: &Roster, stacks: &Stacks) -> bool {
        for new in self.is_timer.len() as u32..=wake.0 {
            self.is_timer.push(roster.origin(WakeId(new), stacks).is_timer());
        }
        self.is_timer[wake.0 as usize]
    }

    pub fn is_between_slices(&self, id: ThreadId) -> bool {
        !self.open.is_empty() && self.open.contains_key(&id)
    }

    pub fn add(&mut self, id: ThreadId, stretch: &Stretch, roster: &Roster, stacks: &Stacks) {
        match stretch.segment.state {
            State::Blocked(_, wake) if !stretch.segment.suspect => {
                self.wait(id, stretch, wake, roster, stacks)
            }
            _ if !self.is_between_slices(id) => {}
            _ if stretch.segment.suspect => self.end(id),
            State::Running => match self.open.get_mut(&id) {
                Some(open) if stretch.span.length() <= open.allowance => {
                    open.allowance = open.allowance - stretch.span.length()
                }
                _ => self.end(id),
            },
            _ => {}
        }
    }

    fn wait(
        &mut self,
        id: ThreadId,
        stretch: &Stretch,
        wake: WakeId,
        roster: &Roster,
        stacks: &Stacks,
    ) {
        let (span, stack, object) = (stretch.span, stretch.segment.stack, stretch.segment.object);
        let is_timer_file = |id| roster.object(id).object.is_anonymous("timerfd");
        let allowance = Nanos(span.length().0 / 100).clamp(LEAST_WORK, MOST_WORK);
        // Some kernels leave out an occasional wakeup. Going straight back shows that it brought nothing.
        let may_be_timer =
            self.is_timer(wake, roster, stacks) || *roster.wake(wake) == Wake::Unseen;
        let times_out = may_be_timer && !object.is_some_and(is_timer_file);
        if self.is_between_slices(id) {
            let goes_on = |open: &&mut Open| {
                let is_the_same =
                    open.wait.object.zip(object).is_none_or(|(earlier, now)| earlier == now);
                stretch.quiet
                    && open.stack == stack
                    && is_the_same
                    && !open.wait.object.is_some_and(is_timer_file)
            };
            if let Some(open) = self.open.get_mut(&id).filter(goes_on) {
                open.wait = SlicedWait {
                    span: Span { end: span.end, ..open.wait.span },
                    wake,
                    object: object.or(open.wait.object),
                };
                (open.slices, open.allowance) = (open.slices + 1, allowance);
                if times_out {
                    return;
                }
            }
            self.end(id);
        }
        if times_out && !self.is_sleep(stack, stacks) {
            self.open.insert(
                id,
                Open { wait: SlicedWait { span, wake, object }, stack, slices: 1, allowance },
            );
        }
    }

    /// Without a whole stack, it may be one.
    fn is_sleep(&mut self, stack: StackId, stacks: &Stacks) -> bool {
        *self.is_sleep.entry(stack).or_insert_with(|| {
            let is_lost = stacks.gap(stack) == Some(Gap::Lost);
            stack == StackId::EMPTY
                || is_lost
                || stacks.walk(stack).any(|at| FrameRole::Sleep.is_at(stacks.location(at)))
        })
    }

    /// The latest slice has turned out to be on this object.
    pub fn narrow(&mut self, id: ThreadId, object: ObjectId) {
        self.open.entry(id).and_modify(|open| open.wait.object = Some(object));
    }

    /// The thread has done something, so its next wait is another.
    pub fn end(&mut self, id: ThreadId) {
        if let Some(open) = self.open.remove(&id).filter(|open| open.slices > 1) {
            self.ended.push((id, open.wait));
        }
    }

    pub fn finish(&mut self) {
        self.open.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.end(id));
    }
}
