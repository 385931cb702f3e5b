//! A handle on one thread that stays with it when exec gives it another id.
//!
//! It is a perf event that counts nothing. The kernel hangs up on it when the thread exits, and also
//! when the thread runs a set-user-ID program.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use holdup_model::Tid;
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::bpf::Mapped;

pub struct ThreadHandle {
    event: OwnedFd,
    /// An event that is not mapped always reports a hang-up.
    _page: Mapped<AtomicU64>,
}

impl ThreadHandle {
    pub fn open(tid: Tid) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_DUMMY.into(),
            size: size_of::<perf_event_attr>() as u32,
            ..Default::default()
        };
        attributes.set_disabled(1);
        let (tid, flags) = (tid.0 as i32, PERF_FLAG_FD_CLOEXEC.into());
        // SAFETY: the attributes are initialised, and their size says how much the kernel may read.
        let fd =
            unsafe { perf_event_open_sys::perf_event_open(&mut attributes, tid, -1, -1, flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new and has no other owner.
        let event = unsafe { OwnedFd::from_raw_fd(fd) };
        Ok(Self { _page: Mapped::new(event.as_fd(), rustix::param::page_size())?, event })
    }

    pub fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(&self.event, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}
