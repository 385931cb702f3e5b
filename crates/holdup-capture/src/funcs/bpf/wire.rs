//! The layouts of `bpf/funcs.bpf.c` and the `call_*.h` that it includes.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::engine::wire::Header;

const BUCKETS: usize = 656;
const MAX_DEPTH: usize = 64;

pub const RECORD_SLOW_CALL: u32 = 16;
pub const RECORD_CHILD: u32 = 17;
pub const RECORD_PROBES_ENDED: u32 = 18;
pub const RECORD_DEATH: u32 = 19;
pub const COUNT_MISSED_SWITCHES: u32 = 1;
pub const COUNT_UNPAIRED: u32 = 2;
pub const COUNT_STRAY_HITS: u32 = 3;
pub const MAX_LINKS: i64 = 16;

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
        hits: u64, only_counted: u64, total: Span, own: u64, sum: u64, squares_high: u64, squares_low: u64,
        not_min: u64, max: u64, buckets: [u64; BUCKETS],
    }
    struct Part { function: u32, scope: u32, comm: [u8; 16] }
    struct Function { cut: u64, longest_cut: u64, untimed: u64, open: u64, has_switched: u64, slowest: [u64; 3] }
    struct Path { parent: u64, function: u64, hits: u64, total: u64, own: u64 }
    struct Ids { pid: u32, tid: u32 }
    struct Frame {
        start: u64, sp: u64, off_cpu: u64, interrupts: u64, callees: u64, counted: Span, path: u64,
        function: u32, level: u16, in_user_code: u16,
    }
    struct Thread { ids: Ids, depth: u32, level: u32, clocks: [u64; 16], frames: [Frame; MAX_DEPTH] }
    struct SlowCall {
        header: Header, function: u32, tid: u32, user: u32, kernel: u32, ns: u64, comm: [u8; 16],
        is_inside: u32, behind_call: u32, caller: u64,
    }
    struct Death { header: Header, pid: u32, status: u32, comm: [u8; 16] }
    struct Site {
        function: u32, owner: u32, displacement: i32, flags: u16, behind_entry: u8, behind_call: u8,
        condition: u16, base: u8, index: u8, scale: u8, is_in_memory: u8, unused: [u8; 2],
    }
    struct CallKey { address_space: u64, goroutine: u64, position: i64 }
    struct Call {
        frame: Frame, parent: i64, outer: i64, ancestors: u64, passed_time: u64, passed: Span, ids: Ids,
        return_address: u32, is_off_stack: u8, is_overwritten: u8, has_switched: u8, callers_are_probed: u8,
        next_entry: u32, links: u8, has_jumped: u8, is_looping: u8, is_out_of_sight: u8,
    }
}
