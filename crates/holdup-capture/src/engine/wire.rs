//! The layouts that the engine shares with `bpf/*.h`.

use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub(crate) use crate::processor::PtRegs;

pub const RECORD_PIECE: u32 = 1;
pub const RECORD_USER_STACK: u32 = 2;
pub const RECORD_KERNEL_STACK: u32 = 3;
pub const RECORD_PROBES: u32 = 4;
pub const RECORD_PROCESS: u32 = 5;
pub const RECORD_PAGE: u32 = 6;
pub const FIRST_OWN_RECORD: u32 = 16;

pub const STACK_NONE: u32 = 0;
pub const STACK_LOST: u32 = 1;
pub const STACK_TICKET: u32 = 1 << 31;

pub const COPY_CUT: u64 = 1;
pub const COPY_REMOTE: u64 = 2;

pub const MAX_COPY: u32 = 256 << 10;
pub const MAX_KERNEL_FRAMES: usize = 127;

/// What every record starts with.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    /// The low bits of the count of lost events.
    pub lost: u32,
    pub time: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    pub cgroup: u64,
    pub pid_namespace: u32,
    pub own_pid: u32,
    pub target: u32,
    pub rings: u32,
    pub cpus: u32,
    pub ring_size: u32,
    pub max_copy: u32,
    pub follow_children: bool,
    pub user_stacks: bool,
    pub verify: bool,
    pub timed: bool,
    pub watches_calls: bool,
    pub unused: [u8; 3],
    pub word_type: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct CodeRange {
    pub start: AtomicU64,
    pub size: AtomicU64,
}

/// The part before the generations, which only the hooks use.
#[derive(FromBytes)]
#[repr(C)]
pub struct Shared {
    pub started: AtomicU64,
    pub ended: AtomicU64,
    pub seed: AtomicU64,
    pub irq_entries: [CodeRange; 2],
    pub shed_stacks: AtomicU32,
    unused: u32,
    pub armed: AtomicU32,
    pub last_ticket: AtomicU32,
    pub lost_events: AtomicU64,
    pub lost_threads: AtomicU64,
    pub unseen_switches: AtomicU64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Piece {
    pub header: Header,
    pub ticket: u32,
    pub size: u32,
    pub address: u64,
}

/// The page's bytes follow, unless they are those that this slot last had.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Page {
    pub header: Header,
    pub ticket: u32,
    pub slot: u32,
    pub address: u64,
    pub hash: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct ReturnProbe {
    pub header: Header,
    pub ticket: u32,
    unused: u32,
    pub trampoline: u64,
    pub slot: u64,
    pub original: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct UserStack {
    pub header: Header,
    pub ticket: u32,
    pub pid: u32,
    pub tid: u32,
    pub claimed: u32,
    pub key: u64,
    pub initial_sp: u64,
    pub switches: u64,
    pub thread_pointer: u64,
    /// Two ranges of addresses, the second often empty.
    pub extents: [[u64; 2]; 2],
    pub flags: u64,
    /// How far the stack goes beyond the start of the first range.
    pub reach: u64,
    pub registers: PtRegs,
}

/// The frames follow.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct KernelStack {
    pub header: Header,
    pub ticket: u32,
    pub tid: u32,
    pub claimed: u32,
    unused: u32,
    pub frames_key: u64,
    /// Zero if no copy of the stack came with it.
    pub key: u64,
    pub base: u64,
    /// The copy has this many words of an interrupt's stack, and then the thread's from `link` on.
    pub irq_words: u64,
    pub link: u64,
    pub registers_at: u64,
    pub count: u32,
    pub interrupt: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Process {
    pub header: Header,
    pub pid: u32,
    unused: u32,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Waker {
    pub tid: u32,
    pub user: u32,
    pub kernel: u32,
    pub kind: u32,
    pub comm: [u8; 16],
}

pub const WAKER_THREAD: u32 = 1;
pub const WAKER_INTERRUPT: u32 = 2;
pub const WAKER_DEVICE: u32 = 3;
