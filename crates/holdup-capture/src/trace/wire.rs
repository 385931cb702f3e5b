//! The layouts of `bpf/syscall_records.h` and `bpf/tracepoints.h`.

use zerocopy::FromBytes;

use crate::engine::wire::{Header, Waker};

pub const RECORD_TRACEPOINT: u32 = 17;
pub const RECORD_FAULT: u32 = 18;
pub const RECORD_CALL: u32 = 19;
pub const RECORD_EXEC_ARGUMENTS: u32 = 20;
pub const RECORD_SUM: u32 = 21;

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
    pub bucket: u16,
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
    pub header: Header,
    pub key: SumKey,
    pub sum: Sum,
}
