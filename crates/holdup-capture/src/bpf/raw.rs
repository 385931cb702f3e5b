//! The `bpf` system call, for what aya does not offer.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// Runs a command that gives a descriptor. What `fill` points to must outlive the call.
pub(crate) fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the attributes are plain numbers, and zero is each one's default.
    let mut attributes = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: for these commands the kernel only reads, and checks every address. A descriptor that
    // it returns is new.
    unsafe {
        match libc::syscall(
            libc::SYS_bpf,
            command as u32,
            &raw const attributes,
            size_of::<bpf_attr>(),
        ) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}
