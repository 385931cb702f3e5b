//! The layout of `bpf/message.h`: a head, then tagged items.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::engine::wire::Header;

pub const ITEM_BLOCKED: u8 = 6;
pub const ITEM_DATA: u8 = 7;
pub const ITEM_CUT: u8 = 0x80;

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct MessageHead {
    pub header: Header,
    pub flags: u32,
    pub pid: u32,
    pub tid: u32,
    pub number: u32,
    pub began: u64,
    pub duration: u64,
    pub result: i64,
    pub arguments: [u64; 6],
    pub files: [u64; 2],
    pub comm: [u8; 16],
    pub user: u32,
    pub kernel: u32,
}

/// A message's items: each one's tag and bytes.
pub fn items(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, _, low, high], tail) = rest.split_first_chunk()?;
        let bytes;
        (bytes, rest) = tail.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((tag, bytes))
    })
}
