//! Attached hooks. Dropping them detaches them.

use std::any::Any;
use std::thread;

/// Detaching mostly waits for other CPUs, and waits can overlap.
const THREADS: usize = 16;

#[derive(Default)]
pub(super) struct Links(Vec<Box<dyn Any + Send>>);

impl Links {
    pub fn push(&mut self, link: impl Any + Send) {
        self.0.push(Box::new(link));
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let share = self.0.len().div_ceil(THREADS);
        thread::scope(|scope| {
            while !self.0.is_empty() {
                let some = self.0.split_off(self.0.len().saturating_sub(share));
                // If there is no thread to be had, they are dropped here.
                let _ = thread::Builder::new().spawn_scoped(scope, move || drop(some));
            }
        });
    }
}
