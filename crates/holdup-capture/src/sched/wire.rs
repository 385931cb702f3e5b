//! The layouts of `bpf/sched.bpf.c`.

use holdup_model::TaskState;
use zerocopy::{FromBytes, Immutable, KnownLayout};

pub const SWITCH: u32 = 0;
pub const WAKING: u32 = 1;
pub const FORK: u32 = 2;
pub const EXEC: u32 = 3;
pub const SAMPLE: u32 = 4;
pub const FOUND: u32 = 5;
pub const RAN: u32 = 6;

pub const ON_CPU: u32 = u32::MAX;

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Who {
    pub pid: u32,
    pub tid: u32,
    pub traced: u32,
    unused: u32,
    pub comm: [u8; 16],
}

/// What every record starts with.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Head {
    kind: u32,
    pub cpu: u32,
    pub time: u64,
    pub lost: u64,
    pub who: Who,
    pub user: u32,
    pub kernel: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Switch {
    pub next: Who,
    pub state: u32,
    unused: u32,
    pub futex: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Waking {
    pub target: Who,
    pub waker_kind: u32,
    unused: u32,
}

/// A task's `__state`, whose bits have kept their values since Linux 5.15.
pub fn state(bits: u32) -> TaskState {
    const UNINTERRUPTIBLE: u32 = 0x2;
    const STOPPED_OR_TRACED: u32 = 0xc;
    const PARKED: u32 = 0x40;
    const DEAD: u32 = 0x80;
    const NO_LOAD: u32 = 0x400;
    const NEW: u32 = 0x800;
    const RT_LOCK: u32 = 0x1000;
    match bits {
        0 | NEW => TaskState::Runnable,
        _ if bits & DEAD != 0 => TaskState::Dead,
        _ if bits & (NO_LOAD | PARKED) != 0 => TaskState::Idle,
        _ if bits & STOPPED_OR_TRACED != 0 => TaskState::Stopped,
        _ if bits & (UNINTERRUPTIBLE | RT_LOCK) != 0 => TaskState::Uninterruptible,
        _ => TaskState::Sleeping,
    }
}
