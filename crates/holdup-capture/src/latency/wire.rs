//! The layouts of `bpf/section.h`.

use std::sync::atomic::AtomicU64;

use holdup_model::Hold;
use zerocopy::{FromBytes, Immutable, KnownLayout};

/// In the order of `enum hold`. The last is a sample from a section that is still going on.
pub const HOLDS: [Hold; 6] = [
    Hold::IrqsOff,
    Hold::PreemptOff,
    Hold::EitherOff,
    Hold::Wakeup,
    Hold::Reschedule,
    Hold::Reschedule,
];
pub const RESCHEDULE_SO_FAR: u32 = 5;

pub const RING_RECORDS: usize = (8 << 20) / size_of::<Section>();

#[derive(Clone, Copy)]
pub enum Mode {
    Ignored,
    Calibrating,
    Watched,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Cpu {
    pub mode: AtomicU64,
    pub threshold: AtomicU64,
    pub kernel_end: AtomicU64,
    pub lost: AtomicU64,
    pub ticks: AtomicU64,
    pub tick_cost: AtomicU64,
    pub last_tick: AtomicU64,
    unused: AtomicU64,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Section {
    pub length: u64,
    pub end: u64,
    pub started_at: u64,
    pub ended_at: u64,
    pub started_by: u64,
    pub ended_by: u64,
    pub hold: u32,
    pub cpu: u32,
    pub tid: u32,
    pub stack_size: i32,
    pub comm: [u8; 16],
    pub name_count: u64,
    pub names: [LateName; 8],
    pub frames: [u64; 127],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LateName {
    pub address: u64,
    pub text: [u8; 88],
}
