//! Memory that is shared with the kernel.

use std::io;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// A shared mapping, seen as a slice. The kernel writes to it at any time, so `T` must be made of atomics.
pub(crate) struct Mapped<T> {
    start: NonNull<T>,
    size: usize,
}

impl<T: zerocopy::FromBytes + Sync> Mapped<T> {
    pub fn new(fd: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        Self::map(fd, 0, size, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Only for loads.
    pub fn read_only(fd: BorrowedFd<'_>, offset: usize, size: usize) -> io::Result<Self> {
        Self::map(fd, offset, size, ProtFlags::READ)
    }

    fn map(fd: BorrowedFd<'_>, offset: usize, size: usize, access: ProtFlags) -> io::Result<Self> {
        // SAFETY: a new mapping at an address that the kernel chooses overlaps nothing.
        let start =
            unsafe { mmap(ptr::null_mut(), size, access, MapFlags::SHARED, fd, offset as u64)? };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?, size })
    }
}

// SAFETY: a mapping belongs to the process, and `T` may be shared between threads.
unsafe impl<T: Sync> Send for Mapped<T> {}

impl<T> Deref for Mapped<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.size / size_of::<T>()) }
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: no borrow of the mapping outlives `self`.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.size) };
    }
}
