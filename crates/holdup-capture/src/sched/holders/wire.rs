//! The layouts of `bpf/holders.h` and `bpf/kernel_locks.h`.

use holdup_model::{Pid, TaskState, Tid};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::sched::wire::{self, SocketEnds};

#[cfg(test)]
pub const RECORD_THREAD_SIGHT: u32 = 46;
#[cfg(test)]
pub const RECORD_FILE_SIGHT: u32 = 47;

pub const THREAD_EXAMINED: u32 = 1;
pub const THREAD_AS_TRACED: u32 = 2;
const THREAD_FROZEN: u32 = 4;
pub const THREAD_HAS_ALARM: u32 = 8;
pub const THREAD_FORKED: u32 = 16;
pub const THREAD_DESCRIBED: u32 = 32;

pub const KERNEL_MUTEX: u32 = 1;
pub const KERNEL_RWSEM: u32 = 2;
pub const KERNEL_RWSEM_READERS: u32 = 3;
pub const KERNEL_RT_MUTEX: u32 = 4;

pub const FILE_PIPE: u32 = 0;
pub const FILE_FIFO: u32 = 1;
pub const FILE_UNIX: u32 = 2;
pub const FILE_TCP: u32 = 3;
pub const FILE_LOCKED: u32 = 4;

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct ThreadSight {
    pub pid: u32,
    pub tid: u32,
    pub parent: u32,
    pub own_tid: u32,
    pub parents_id: u32,
    pub state: u32,
    pub flags: u32,
    /// Negative outside a system call.
    pub call: i32,
    pub arguments: [u64; 6],
    pub switches: u64,
    pub since: u64,
    pub join_address: u64,
    pub thread_pointer: u64,
    pub lock: KernelLockOwner,
    pub user: u32,
    pub kernel: u32,
    pub file: u64,
    pub comm: [u8; 16],
}

impl ThreadSight {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn process(&self) -> Pid {
        Pid(self.pid)
    }

    pub fn thread(&self) -> Tid {
        Tid(self.tid)
    }

    pub fn task_state(&self) -> TaskState {
        /// The first freezer has a state of its own.
        const FROZEN: u32 = 0x8000;
        if self.has(THREAD_FROZEN) || self.state & FROZEN != 0 {
            TaskState::Stopped
        } else {
            wire::state(self.state)
        }
    }
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct KernelLockOwner {
    pub key: u64,
    pub kind: u32,
    pub tid: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct FileSight {
    pub pid: u32,
    pub fd: u32,
    pub kind: u32,
    pub mode: u32,
    pub file: u64,
    pub id: u64,
    pub peer: u64,
    pub name: u64,
    pub namespace: u64,
    pub readers: u32,
    pub writers: u32,
    pub buffered: u32,
    pub read_times_out: u32,
    pub write_times_out: u32,
    pub socket_type: u32,
    pub written: u32,
    pub sent: u32,
    pub acknowledged: u32,
    pub received: u32,
    pub retransmissions: u32,
    pub ends: SocketEnds,
}

impl FileSight {
    pub fn is_readable(&self) -> bool {
        self.mode & 1 != 0
    }

    pub fn is_writable(&self) -> bool {
        self.mode & 2 != 0
    }
}
