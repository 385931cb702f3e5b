//! holdup's own recordings, as docs/recording-format.md specifies them.
//!
//! Every version that was ever written stays readable. A block needs only the blocks before it,
//! so a file that was cut can be read up to its last whole block.

mod chunk;
mod events;
mod examined;
mod read;
mod tables;
#[cfg(test)]
mod tests;
mod traffic;
mod wire;
mod write;

pub use chunk::Chunk;
use holdup_model::Name;
pub use read::read;
pub use write::Writer;

pub const MAGIC: &[u8; 8] = b"HOLDUP\r\n";
const VERSION: u32 = 3;
/// The most that a block may hold, packed or unpacked.
const MAX_BLOCK: usize = 16 << 20;

/// Where and when a recording was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub host: Name,
    pub kernel: Name,
    /// The recording's clock starts at 0. This is that moment in nanoseconds since 1970.
    pub started_unix: u64,
    /// The same moment on `CLOCK_MONOTONIC`.
    pub started_monotonic: u64,
}

/// The first byte of each record.
mod tag {
    pub const HEADER: u8 = 1;
    pub const MODULE: u8 = 2;
    pub const LOCATION: u8 = 3;
    pub const STACK: u8 = 4;
    pub const NOTE: u8 = 5;
    pub const COMPLETE: u8 = 6;
    pub const LATE_NAME: u8 = 7;

    pub const SWITCH: u8 = 16;
    pub const WAKING: u8 = 17;
    pub const FORK: u8 = 18;
    pub const NAMED: u8 = 19;
    pub const SAMPLE: u8 = 20;
    pub const LOST: u8 = 21;
    pub const BEGIN: u8 = 22;
    pub const TRACED: u8 = 23;
    pub const COMMAND: u8 = 24;
    pub const RAN: u8 = 25;
    pub const IRQS_OFF: u8 = 26;
    pub const END: u8 = 27;
    pub const SYSCALL: u8 = 28;
    pub const LOST_CALLS: u8 = 29;
    pub const WAITED_ON: u8 = 30;
    pub const RESUMED: u8 = 31;
    pub const TIMER_DUE: u8 = 32;
    pub const ASKED: u8 = 33;
    pub const THROTTLED: u8 = 34;
    pub const TRAFFIC: u8 = 35;

    /// From here on a record starts with its length, so that older readers can skip it.
    pub const EXAMINED: u8 = 128;
    pub const GUESSED: u8 = 129;
    /// These are for later releases.
    pub const UNKNOWN: u8 = 130;
}
