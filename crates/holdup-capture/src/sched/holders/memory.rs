//! Reading a few words of a blocked thread's memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, IntoBytes};

use super::wire::ThreadSight;

/// Keeps the latest process's memory open, since threads come process by process.
#[derive(Default)]
pub struct Memory(Option<(u32, File)>);

impl Memory {
    pub fn read<T: FromBytes + IntoBytes>(
        &mut self,
        thread: &ThreadSight,
        address: u64,
    ) -> Option<T> {
        let mut value = T::new_zeroed();
        self.fill(thread, address, value.as_mut_bytes()).map(|()| value)
    }

    pub fn fill(&mut self, thread: &ThreadSight, address: u64, bytes: &mut [u8]) -> Option<()> {
        if self.0.as_ref().is_none_or(|(pid, _)| *pid != thread.pid) {
            let file = File::open(format!("/proc/{}/task/{}/mem", thread.pid, thread.tid)).ok()?;
            self.0 = Some((thread.pid, file));
        }
        self.0.as_ref()?.1.read_exact_at(bytes, address).ok()
    }
}
