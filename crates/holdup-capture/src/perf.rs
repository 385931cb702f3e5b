//! perf events: opening one on each CPU, and reading their rings.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use aya_obj::generated::{bpf_attach_type, bpf_cmd};
use holdup_model::Cpu;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_event_mmap_page};
use rustix::param::page_size;

use crate::CaptureError;
use crate::bpf::{self, Mapped};

const HEAD: usize = std::mem::offset_of!(perf_event_mmap_page, data_head) / 8;
const TAIL: usize = std::mem::offset_of!(perf_event_mmap_page, data_tail) / 8;

/// The CPUs in a list of `/sys/devices/system/cpu`, such as `online` or `isolated`.
pub fn cpus(list: &str) -> Vec<Cpu> {
    parse_cpus(&fs::read_to_string(format!("/sys/devices/system/cpu/{list}")).unwrap_or_default())
        .unwrap_or_default()
}

/// The CPUs that are set aside for undisturbed work.
pub fn spared_cpus() -> Vec<Cpu> {
    [cpus("isolated"), cpus("nohz_full")].concat()
}

/// Reads a list such as `0-3,8`.
pub fn parse_cpus(list: &str) -> Option<Vec<Cpu>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last).then(|| (first..=last).map(|cpu| Cpu(cpu.into())))
    };
    list.trim()
        .split(',')
        .map(range)
        .collect::<Option<Vec<_>>>()
        .map(|ranges| ranges.into_iter().flatten().collect())
}

/// An event that counts whatever runs on the CPU.
pub(crate) fn open(mut attributes: perf_event_attr, cpu: Cpu) -> Result<OwnedFd, CaptureError> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the attributes are initialised, and their size says how much the kernel may read.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(
            &mut attributes,
            -1,
            cpu.0 as i32,
            -1,
            PERF_FLAG_FD_CLOEXEC.into(),
        )
    };
    if fd < 0 {
        let error = io::Error::last_os_error();
        if error.kind() == io::ErrorKind::PermissionDenied && is_only_for_administrators() {
            return Err(CaptureError::Refused(
                "this kernel gives perf events only to CAP_SYS_ADMIN; grant that, or run: sudo sysctl kernel.perf_event_paranoid=2".into(),
            ));
        }
        return Err(CaptureError::of(format!("perf_event_open on CPU {cpu}"))(error));
    }
    // SAFETY: the descriptor is new and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Debian's kernels have a level above 2, at which `CAP_PERFMON` is not enough.
fn is_only_for_administrators() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    level.is_ok_and(|level| level.trim().parse::<i32>().is_ok_and(|level| level > 2))
}

/// Runs a loaded BPF program at each of an event's samples, until the result is dropped.
/// The program gets `cookie` from `bpf_get_attach_cookie`.
pub(crate) fn attach(
    event: &OwnedFd,
    program: BorrowedFd<'_>,
    cookie: u64,
) -> Result<OwnedFd, CaptureError> {
    let link = bpf::create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    });
    link.map_err(CaptureError::of("cannot attach to a perf event"))
}

pub(crate) struct Ring {
    memory: Mapped<AtomicU64>,
    event: OwnedFd,
    record: Vec<u8>,
}

impl Ring {
    /// `size` is a power of two, and no less than a page.
    pub fn new(event: OwnedFd, size: usize) -> Result<Self, CaptureError> {
        let memory = Mapped::new(event.as_fd(), page_size() + size);
        let failure =
            "cannot map a perf ring (kernel.perf_event_mlock_kb and ulimit -l limit that)";
        Ok(Self { memory: memory.map_err(CaptureError::of(failure))?, event, record: Vec::new() })
    }

    /// Passes on each waiting record's type, `misc` field and body.
    pub fn drain(&mut self, mut each: impl FnMut(u32, u16, &[u8])) {
        let (control, data) = self.memory.split_at(page_size() / 8);
        let word = |at: u64| data[(at / 8) as usize % data.len()].load(Ordering::Relaxed);
        let (head, mut tail) =
            (control[HEAD].load(Ordering::Acquire), control[TAIL].load(Ordering::Relaxed));
        while tail < head {
            let header = word(tail);
            let size = (header >> 48).max(8);
            self.record.clear();
            self.record
                .extend((tail + 8..tail + size).step_by(8).flat_map(|at| word(at).to_ne_bytes()));
            each(header as u32, (header >> 32) as u16, &self.record);
            tail += size;
        }
        control[TAIL].store(tail, Ordering::Release);
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
