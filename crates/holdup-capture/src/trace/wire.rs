//! The layouts of `bpf/trace.bpf.c` and `bpf/message.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::engine::wire::Waker;

pub const RECORD_CALL: u32 = 0;
pub const RECORD_EXEC_ARGUMENTS: u32 = 1;
pub const RECORD_TRACEPOINT: u32 = 2;
pub const RECORD_FAULT: u32 = 3;
pub const RECORD_PATH: u32 = 4;
pub const RECORD_SUM: u32 = 5;

pub const ITEM_BLOCKED: u8 = 6;
pub const ITEM_DATA: u8 = 7;
pub const ITEM_CUT: u8 = 0x80;

pub const BEGAN_BEFORE: u32 = 1;
pub const UNFINISHED: u32 = 2;
pub const RESTARTED: u32 = 4;
pub const NEVER_RETURNS: u32 = 8;
pub const PATH_CUT: u32 = 1;

pub const CALLS: u32 = 1024;
pub const IS_32_BIT: u32 = 1 << 31;
pub const KNOWN_PATHS: usize = 4096;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Job {
    pub cpus: [u64; 16],
    pub min_ns: u64,
    pub max_buffer: u32,
    pub lines: bool,
    pub sums: bool,
    pub failures_only: bool,
    pub kernel_stacks: bool,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Head {
    kind: u32,
    pub flags: u32,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub duration: u64,
    pub result: i64,
    pub arguments: [u64; 6],
    pub files: [u64; 2],
    pub comm: [u8; 16],
    pub number: u32,
    pub user: u32,
    pub kernel: u32,
    pub lost: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Blocked {
    pub slept: u64,
    pub runnable: u64,
    pub waker: Waker,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct SumKey {
    pub tid: u32,
    pub number: u32,
    pub user: u32,
    pub kernel: u32,
    pub error: u16,
    bucket: u16,
    pub partial: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Sum {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    pub comm: [u8; 16],
}

#[derive(FromBytes)]
#[repr(C)]
pub struct SumRecord {
    kind: u64,
    pub key: SumKey,
    pub sum: Sum,
}

/// A message's items: each one's tag and bytes.
pub fn items(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, _, low, high], tail) = rest.split_first_chunk()?;
        let bytes;
        (bytes, rest) = tail.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((tag, bytes))
    })
}
