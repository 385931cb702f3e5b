//! CPython's frames: finding the interpreter, reading its memory, and placing what was read.
//!
//! The memory is another process's, and may hold anything. Every list and length has a bound.

mod code;
pub(crate) mod image;
mod layout;
mod runtime;
mod splice;
#[cfg(test)]
mod tests;

pub use self::code::Code;
pub use self::layout::Layout;
pub use self::runtime::{Ending, Frame, Frames, Runtime, is_pthread};
pub use self::splice::Interpreter;

/// A process's memory.
pub trait Peek {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<()>;

    fn array<const N: usize>(&self, base: u64, offset: impl Into<u64>) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(base.checked_add(offset.into())?, &mut bytes).map(|()| bytes)
    }

    fn word(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }
}

/// Memory that starts at address zero.
impl Peek for &[u8] {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        bytes.copy_from_slice(self.get(usize::try_from(address).ok()?..)?.get(..bytes.len())?);
        Some(())
    }
}
