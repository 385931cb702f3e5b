//! Gives memory back to the system after a burst of work.
//!
//! Loading the hooks and explaining a period each take tens of megabytes for a moment. Left to
//! itself, glibc keeps more of that after each burst, for as long as holdup runs.

/// glibc raises this size as large blocks are freed, and they then leave holes in its heaps.
pub fn map_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It only changes where later blocks come from.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It has no precondition, and touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}
