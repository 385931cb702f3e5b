//! What both collectors know about system calls: the layouts of `bpf/syscall_job.h`, and the flags
//! and numbers in their records.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use holdup_formats::syscalls::{self, Selection};
use holdup_model::{Capture, Ending, Processor, SyscallId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::CaptureError;
use crate::bpf::Object;

pub const BEGAN_BEFORE: u32 = 1;
pub const UNFINISHED: u32 = 2;
pub const RESTARTED: u32 = 4;
pub const NEVER_RETURNS: u32 = 8;

const CALLS: u32 = 1024;
const IS_32_BIT: u32 = 1 << 31;

#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Job {
    pub cpus: [u64; 16],
    pub min_ns: u64,
    pub max_buffer: u32,
    /// Send each call with its arguments.
    pub lines: bool,
    pub sums: bool,
    /// Send each call without its arguments.
    pub events: bool,
    pub failures_only: bool,
    pub kernel_stacks: bool,
    pub unused: [u8; 7],
}

impl Job {
    pub const ALL_CPUS: [u64; 16] = [u64::MAX; 16];
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Plan {
    pub wanted: AtomicU8,
    pub captures: [AtomicU8; 6],
    pub has_memory: AtomicU8,
}

/// Tells the hooks which calls to trace, and what each one's arguments point to.
pub(super) fn choose(object: &Object, calls: &Selection) -> Result<(), CaptureError> {
    for (plan, index) in object.map_array::<Plan>("plans")?.iter().zip(0..) {
        let id = id_of((index % CALLS) | if index >= CALLS { IS_32_BIT } else { 0 });
        if calls.has(id) {
            let captures = syscalls::captures(id);
            for (slot, capture) in plan.captures.iter().zip(captures) {
                slot.store(capture as u8, Relaxed);
            }
            plan.has_memory.store((captures != [Capture::Nothing; 6]).into(), Relaxed);
            plan.wanted.store(1, Relaxed);
        }
    }
    Ok(())
}

pub fn id_of(number: u32) -> SyscallId {
    SyscallId {
        number: number & !IS_32_BIT,
        processor: Processor::NATIVE,
        is_32_bit: number & IS_32_BIT != 0,
    }
}

pub fn ending(flags: u32, result: i64) -> Ending {
    if flags & NEVER_RETURNS != 0 {
        Ending::NeverReturns
    } else if flags & UNFINISHED != 0 {
        Ending::Unfinished
    } else {
        Ending::Returned(result)
    }
}
