//! The layouts of `bpf/offwake.bpf.c`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::engine::wire::{Header, Waker};

pub const RECORD_WAIT: u32 = 16;

pub const WAKER_PREEMPTED: u32 = 16;
pub const WAKER_PENDING: u32 = 17;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Filter {
    pub min_ns: u64,
    pub max_ns: u64,
    pub state: i32,
    pub threads: u8,
    pub kernel_stacks: bool,
    pub unused: u16,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Wait {
    pub tid: u32,
    pub user: u32,
    pub kernel: u32,
    pub began_before: u32,
    pub comm: [u8; 16],
    pub waker: Waker,
}

// SAFETY: plain integers without padding, as its zerocopy derives check.
unsafe impl aya::Pod for Wait {}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct WaitRecord {
    pub header: Header,
    pub ns: u64,
    pub wait: Wait,
}
