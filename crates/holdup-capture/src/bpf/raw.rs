//! The `bpf` system call, for what aya does not offer.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_map_type};

/// Runs a command that gives a descriptor. What `fill` points to must outlive the call.
pub(crate) fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    let fd = run(command, fill)?;
    // SAFETY: a descriptor that the kernel returns is new.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(crate) fn create_ring(size: u32) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_MAP_CREATE, |attributes| {
        attributes.__bindgen_anon_1.map_type = bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32;
        attributes.__bindgen_anon_1.max_entries = size;
    })
}

/// Puts a map into an array of maps.
pub(crate) fn set_inner_map(
    outer: BorrowedFd<'_>,
    index: u32,
    inner: BorrowedFd<'_>,
) -> io::Result<()> {
    let inner = inner.as_raw_fd();
    run(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
        attributes.__bindgen_anon_2.map_fd = outer.as_raw_fd() as u32;
        attributes.__bindgen_anon_2.key = &raw const index as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = &raw const inner as u64;
    })
    .map(drop)
}

fn run(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: the attributes are plain numbers, and zero is each one's default.
    let mut attributes = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    let size = size_of::<bpf_attr>();
    // SAFETY: for these commands the kernel only reads, and checks every address.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw const attributes, size) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
