//! The layouts of `bpf/sched_records.h` and `bpf/wait_*.h`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use holdup_model::TaskState;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::engine::wire::Header;

pub const RECORD_SWITCH: u32 = 32;
pub const RECORD_WAKING: u32 = 33;
pub const RECORD_FORK: u32 = 34;
pub const RECORD_EXEC: u32 = 35;
pub const RECORD_SAMPLE: u32 = 36;
pub const RECORD_FOUND: u32 = 37;
pub const RECORD_RAN: u32 = 38;
pub const RECORD_WAIT_FILE: u32 = 39;
#[cfg(test)]
pub const RECORD_SOCKET_ENDS: u32 = 40;
pub const RECORD_COMMAND: u32 = 41;
pub const RECORD_WAITED_ON: u32 = 42;
pub const RECORD_RESUMED: u32 = 43;
pub const RECORD_THROTTLED: u32 = 44;
pub const RECORD_TIMER_DUE: u32 = 45;
pub const RECORD_TRAFFIC: u32 = 48;

pub const WAIT_FILE: u32 = 1;
pub const WAIT_FUTEX: u32 = 2;
pub const WAIT_CHILD: u32 = 3;
pub const WAIT_UNREAD: u32 = 4;

pub const ITEM_SOCKET: u8 = 0;
pub const ITEM_OWN_PATH: u8 = 1;
pub const ITEM_PEER_PATH: u8 = 2;
pub const ITEM_OPENED_PATH: u8 = 3;

pub const ON_CPU: u32 = u32::MAX;

#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Wanted {
    /// Whether the scheduler is traced at all.
    pub events: bool,
    pub follow: bool,
    pub commands: bool,
    pub unix_sends: bool,
    pub socket_hooks: bool,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Who {
    pub pid: u32,
    pub tid: u32,
    pub traced: u32,
    pub takes_over: u32,
    pub comm: [u8; 16],
}

/// What every record of the scheduler starts with. A sample has no more.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Head {
    pub header: Header,
    pub who: Who,
    pub user: u32,
    pub kernel: u32,
    pub cpu: u32,
    unused: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Switch {
    pub head: Head,
    pub next: Who,
    pub state: u32,
    pub process_lives: u16,
    pub quiet: u16,
    pub wait: Wait,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Waking {
    pub head: Head,
    pub target: Who,
    pub waker_kind: u32,
    pub intake: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Fork {
    pub head: Head,
    pub child: Who,
    pub join_address: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Exec {
    pub head: Head,
    pub former_tid: u32,
    unused: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Found {
    pub head: Head,
    pub state: u32,
    unused: u32,
    pub join_address: u64,
    pub wait: Wait,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct WaitedOn {
    pub head: Head,
    pub file: u64,
    pub asked: Asked,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Asked {
    pub time: u64,
    pub fd: u32,
    pub intake: u32,
    pub inode: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct TimerDue {
    pub head: Head,
    pub due: u64,
    pub behind_timer: u32,
    unused: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Traffic {
    pub head: Head,
    pub file: u64,
    pub since: u64,
    pub bytes: u32,
    pub port: u16,
    pub act: u8,
    pub flag: u8,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Resumed {
    pub head: Head,
    pub since: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Wait {
    pub kind: u32,
    pub operation: u32,
    pub id: u64,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct SocketEnds {
    pub family: u16,
    pub state: u16,
    pub own_port: u16,
    pub peer_port: u16,
    pub is_accepted: u32,
    pub own: [u8; 16],
    pub peer: [u8; 16],
}

impl SocketEnds {
    pub fn is_listening(&self) -> bool {
        /// The kernel uses TCP's number for this state in sockets of every family.
        const LISTENING: u16 = 10;
        self.state == LISTENING
    }

    pub fn own_address(&self) -> SocketAddr {
        SocketAddr::new(self.host(self.own), self.own_port)
    }

    pub fn peer_address(&self) -> SocketAddr {
        SocketAddr::new(self.host(self.peer), u16::from_be(self.peer_port))
    }

    fn host(&self, bytes @ [a, b, c, d, ..]: [u8; 16]) -> IpAddr {
        match i32::from(self.family) {
            libc::AF_INET6 => Ipv6Addr::from(bytes).to_canonical(),
            _ => Ipv4Addr::new(a, b, c, d).into(),
        }
    }
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Ran {
    pub head: Head,
    pub from: u64,
    pub to: u64,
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
