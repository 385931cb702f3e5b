//! Gives memory back to the system after a burst of work.

/// Loading the hooks and explaining a period each take tens of megabytes for a moment. glibc would
/// keep those for as long as holdup runs.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It has no precondition, and touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}
