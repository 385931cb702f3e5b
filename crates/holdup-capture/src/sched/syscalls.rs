//! System calls as events among the scheduler's. Their arguments never leave the kernel.

use holdup_formats::syscalls;
use holdup_model::{EndedCall, Name, Nanos, SyscallId};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::engine::Resolver;
use crate::engine::wire::{Header, STACK_NONE};
use crate::stream::syscalls::{BEGAN_BEFORE, UNFINISHED, ending, id_of};

pub const RECORD_CALL_EVENT: u32 = 22;

/// A program can make up numbers, and each gets a name. The real ones are far fewer than this.
const MAX_NAMES: usize = 4096;

/// `struct call_event_record` of `bpf/syscall_records.h`.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct CallEventRecord {
    pub header: Header,
    pub began: u64,
    pub duration: u64,
    pub result: i64,
    pub tid: u32,
    pub cpu: u32,
    pub number: u32,
    pub flags: u32,
    pub user: u32,
    unused: u32,
    pub comm: [u8; 16],
}

/// Remembers names, which would otherwise be allocated for each call.
#[derive(Default)]
pub struct CallDecoder {
    names: FxHashMap<SyscallId, Name>,
    comm: ([u8; 16], Name),
}

impl CallDecoder {
    pub fn decode(&mut self, record: &CallEventRecord, resolver: &mut Resolver) -> EndedCall {
        if self.names.len() >= MAX_NAMES {
            self.names.clear();
        }
        if self.comm.0 != record.comm {
            self.comm = (record.comm, Name::from_bytes(&record.comm));
        }
        let id = id_of(record.number);
        let errno = ending(record.flags, record.result).errno();
        EndedCall {
            name: self.names.entry(id).or_insert_with(|| (*syscalls::name(id)).into()).clone(),
            comm: self.comm.1.clone(),
            length: Nanos(record.duration),
            error: errno.map(|errno| (*syscalls::error(errno).0).into()),
            partial: record.flags & (BEGAN_BEFORE | UNFINISHED) != 0,
            stack: resolver.stack(record.user, STACK_NONE),
        }
    }
}
