//! The kernel's word on mappings, forks, execs and exits, from a perf ring on each CPU.
//!
//! It covers every process, because any of them may turn out to be a waker.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use holdup_model::{Cpu, Pid, Tid, Timestamp};
use holdup_symbols::{Identity, Mapping};
use perf_event_open_sys::bindings as abi;
use zerocopy::FromBytes;

use crate::CaptureError;
use crate::perf::{self, Ring};

/// Half of what the kernel lets any user lock for each CPU.
const RING_SIZE: usize = 256 << 10;

pub enum Change {
    Map(Mapping),
    Forked {
        parent: Pid,
    },
    Exec,
    Exit(Tid),
    /// Changes are missing, for any process.
    Lost,
}

pub struct Sideband {
    cpus: Vec<Cpu>,
    pub rings: Vec<Ring>,
    /// Read but not yet applied, by time.
    pub queue: VecDeque<(Timestamp, Pid, Change)>,
}

impl Sideband {
    pub fn open() -> Result<Self, CaptureError> {
        let mut attributes = abi::perf_event_attr {
            type_: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_DUMMY.into(),
            sample_type: abi::PERF_SAMPLE_TIME.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.__bindgen_anon_2.wakeup_watermark = (RING_SIZE / 4) as u32;
        attributes.set_watermark(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        // No build ids: on many kernels that flag spills into other tools' recordings, and breaks them.
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_sample_id_all(1);
        attributes.set_use_clockid(1);
        let cpus = perf::cpus("online");
        let rings = cpus
            .iter()
            .map(|&cpu| Ring::new(perf::open(attributes, cpu)?, RING_SIZE))
            .collect::<Result<_, _>>()?;
        Ok(Self { cpus, rings, queue: VecDeque::new() })
    }

    /// A CPU that comes online has no event, even if it had one before it went offline.
    pub fn misses_a_cpu(&mut self) -> bool {
        let online = perf::cpus("online");
        self.cpus.retain(|cpu| online.contains(cpu));
        self.cpus != online
    }

    pub fn read(&mut self) {
        let before = self.queue.len();
        for ring in &mut self.rings {
            ring.drain(|kind, misc, body| self.queue.extend(parse(kind, misc.into(), body)));
        }
        if self.queue.len() > before {
            self.queue.make_contiguous().sort_by_key(|change| change.0);
        }
    }
}

#[derive(FromBytes)]
#[repr(C)]
struct Mmap2 {
    ids: [u32; 2],
    start: u64,
    size: u64,
    offset: u64,
    device: [u32; 2],
    inode: u64,
    inode_generation: u64,
    protection_and_flags: u64,
}

fn parse(kind: u32, misc: u32, record: &[u8]) -> Option<(Timestamp, Pid, Change)> {
    let (body, time) = u64::read_from_suffix(record).ok()?;
    let ([pid, other], rest) = <[u32; 2]>::read_from_prefix(body).ok()?;
    let change = match kind {
        abi::PERF_RECORD_MMAP2 => mapping(body).map_or(Change::Lost, Change::Map),
        abi::PERF_RECORD_COMM if misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 => Change::Exec,
        abi::PERF_RECORD_FORK if pid != other => Change::Forked { parent: Pid(other) },
        abi::PERF_RECORD_EXIT => Change::Exit(Tid(u32::read_from_prefix(rest).ok()?.0)),
        abi::PERF_RECORD_LOST => return Some((Timestamp(time), Pid(0), Change::Lost)),
        _ => return None,
    };
    // Processes outside our PID namespace all have the id 0.
    (pid != 0).then_some((Timestamp(time), Pid(pid), change))
}

/// Another tool's request for build ids can spill into a record's flags, but never into its fields.
fn mapping(body: &[u8]) -> Option<Mapping> {
    let (record, path) = Mmap2::read_from_prefix(body).ok()?;
    let [major, minor] = record.device.map(u64::from);
    let identity = Identity::Inode { device: major << 32 | minor, inode: record.inode };
    let path = OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).into();
    Some(Mapping {
        start: record.start,
        end: record.start.checked_add(record.size)?,
        offset: record.offset,
        path,
        identity,
    })
}
