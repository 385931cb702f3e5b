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

/// A message's head and its items. `None` if it ends within either.
pub fn split(record: &[u8]) -> Option<(&MessageHead, Items<'_>)> {
    let (head, items) = MessageHead::ref_from_prefix(record).ok()?;
    let mut rest = Items(items);
    rest.by_ref().for_each(drop);
    rest.is_empty().then_some((head, Items(items)))
}

/// Gives each item's tag and bytes.
#[derive(Clone)]
pub struct Items<'a>(&'a [u8]);

impl Items<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (&[tag, _, low, high], tail) = self.0.split_first_chunk()?;
        let bytes;
        (bytes, self.0) = tail.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((tag, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_decoded_only_if_it_ends_with_an_item() {
        #[repr(align(8))]
        struct Aligned([u8; HEAD + 11]);
        const HEAD: usize = size_of::<MessageHead>();
        let mut message = Aligned([0; _]);
        message.0[HEAD..].copy_from_slice(b"\x02\0\x03\0abc\x07\0\0\0");
        let items: Vec<_> = split(&message.0).unwrap().1.collect();
        assert_eq!(items, [(2, &b"abc"[..]), (7, b"")]);
        let whole = (0..=HEAD + 11).filter(|&length| split(&message.0[..length]).is_some());
        assert_eq!(whole.collect::<Vec<_>>(), [HEAD, HEAD + 7, HEAD + 11]);
    }
}
