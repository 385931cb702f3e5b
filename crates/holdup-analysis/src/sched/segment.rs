//! A part of a thread's life in one state, and its form in a series.

use std::num::NonZeroU32;

use holdup_model::{Cpu, StackId, TaskState};

use super::roster::{CommandId, ObjectId, WakeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    /// Waiting for this CPU.
    Runnable(Cpu),
    Blocked(TaskState, WakeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub state: State,
    /// Where the thread last left the CPU.
    pub stack: StackId,
    /// What it is blocked on, or the cgroup that keeps it from running.
    pub object: Option<ObjectId>,
    pub command: Option<CommandId>,
    /// Events are missing, so the state may have changed meanwhile.
    pub suspect: bool,
    /// The timer that ended this wait was due already.
    pub late: bool,
}

const BLOCKED: [TaskState; 4] =
    [TaskState::Sleeping, TaskState::Uninterruptible, TaskState::Idle, TaskState::Stopped];
/// The roster keeps the ids of commands below this, which leaves room for the state beside one.
pub(super) const COMMAND_BITS: u32 = 24;

impl Segment {
    pub(super) fn pack(self) -> [u32; 4] {
        let (kind, detail) = match self.state {
            State::Blocked(how, wake) => {
                (BLOCKED.iter().position(|&known| known == how).unwrap_or(0) as u32, wake.0)
            }
            State::Runnable(cpu) => (4, cpu.0),
            State::Running => (5, 0),
        };
        let flags =
            (kind << 2 | u32::from(self.late) << 1 | u32::from(self.suspect)) << COMMAND_BITS;
        let command = self.command.map_or(0, |id| id.0.get());
        [flags | command, detail, self.stack.0, self.object.map_or(0, |id| id.0.get())]
    }

    #[inline]
    pub(super) fn unpack([first, detail, stack, object]: [u32; 4]) -> Self {
        let flags = first >> COMMAND_BITS;
        Self {
            state: match flags >> 2 {
                kind @ 0..4 => State::Blocked(BLOCKED[kind as usize], WakeId(detail)),
                4 => State::Runnable(Cpu(detail)),
                _ => State::Running,
            },
            stack: StackId(stack),
            object: NonZeroU32::new(object).map(ObjectId),
            command: NonZeroU32::new(first % (1 << COMMAND_BITS)).map(CommandId),
            suspect: flags & 1 != 0,
            late: flags & 2 != 0,
        }
    }
}
