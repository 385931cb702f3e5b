//! The layouts of `bpf/funcs.bpf.c`, `call_frames.h` and `call_sums.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::engine::wire::Header;

const BUCKETS: usize = 656;
const MAX_DEPTH: usize = 64;

pub const RECORD_SLOW_CALL: u32 = 16;
pub const RECORD_CHILD: u32 = 17;
pub const RECORD_PROBES_ENDED: u32 = 18;
pub const COUNT_MISSED_SWITCHES: u32 = 1;
pub const COUNT_UNPAIRED: u32 = 2;

macro_rules! layouts {
    ($(struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        // SAFETY: the derives prove that it has no padding and that any bytes are a valid value.
        unsafe impl aya::Pod for $name {}
    )*};
}

layouts! {
    struct Job { functions: u32, shards: u32, crowd: u32, split: u8, tree: u8, unused: [u8; 2] }
    struct Span { ns: u64, off_cpu: u64, interrupts: u64 }
    struct Row {
        hits: u64, total: Span, own: u64, sum: u64, squares_high: u64, squares_low: u64,
        not_min: u64, max: u64, buckets: [u64; BUCKETS],
    }
    struct Part { function: u32, scope: u32, comm: [u8; 16] }
    struct Function { cut: u64, longest_cut: u64, untimed: u64, slowest: [u64; 3] }
    struct Path { parent: u64, function: u64, hits: u64, total: u64, own: u64 }
    struct Frame { start: u64, own_use: [u64; 8], function: u32, flags: u32 }
    struct Thread { ids: [u32; 2], depth: u32, level: u32, clocks: [u64; 13], frames: [Frame; MAX_DEPTH] }
    struct SlowCall { header: Header, function: u32, tid: u32, user: u32, kernel: u32, ns: u64, comm: [u8; 16] }
}
