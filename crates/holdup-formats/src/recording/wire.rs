//! The numbers and strings that records are made of.

use std::sync::Arc;

use holdup_model::{Name, WaitObject};
use rustc_hash::FxHashMap;

/// Longer text is cut, so that any record fits in a block.
const MAX_TEXT: usize = 16 << 10;

/// What is wrong with a record.
pub(super) type Parsed<T> = Result<T, &'static str>;

#[derive(Default)]
pub(super) struct Encoder {
    pub bytes: Vec<u8>,
    /// Of the previous event.
    pub time: u64,
    /// The objects of this block, with their numbers.
    pub objects: FxHashMap<Arc<WaitObject>, u32>,
}

impl Encoder {
    pub fn tag(&mut self, tag: u8) -> &mut Self {
        self.bytes.push(tag);
        self
    }

    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        let mut rest = number.into();
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.tag(rest as u8)
    }

    pub fn signed(&mut self, number: i64) -> &mut Self {
        self.number(((number << 1) ^ (number >> 63)) as u64)
    }

    pub fn maybe(&mut self, number: Option<impl Into<u64>>) -> &mut Self {
        self.number(number.map_or(0, |number| number.into().wrapping_add(1)))
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).bytes.extend_from_slice(bytes);
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.blob(&text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)])
    }

    pub fn maybe_text(&mut self, text: Option<&Name>) -> &mut Self {
        self.text(text.map_or("", Name::as_str))
    }
}

pub(super) struct Decoder<'a> {
    pub bytes: &'a [u8],
    /// Of the previous event.
    pub time: u64,
    pub version: u32,
    /// The objects of this block.
    pub objects: Vec<Arc<WaitObject>>,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], version: u32) -> Self {
        Self { bytes, time: 0, version, objects: Vec::new() }
    }

    pub fn tag(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    #[inline(always)]
    pub fn number(&mut self) -> Parsed<u64> {
        match self.bytes {
            [byte @ ..0x80, rest @ ..] => {
                self.bytes = rest;
                Ok((*byte).into())
            }
            [low, high @ ..0x80, rest @ ..] => {
                self.bytes = rest;
                Ok(u64::from(low & 0x7f) | u64::from(*high) << 7)
            }
            [low, middle, high @ ..0x80, rest @ ..] => {
                self.bytes = rest;
                Ok(u64::from(low & 0x7f) | u64::from(middle & 0x7f) << 7 | u64::from(*high) << 14)
            }
            _ => self.long_number(),
        }
    }

    fn long_number(&mut self) -> Parsed<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.tag().ok_or("a record runs past the end of its block")?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("a number is too long")
    }

    #[inline(always)]
    pub fn small(&mut self) -> Parsed<u32> {
        self.number()?.try_into().map_err(|_| "a number is too large")
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Parsed<i64> {
        self.number().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }

    pub fn maybe(&mut self) -> Parsed<Option<u64>> {
        Ok(self.number()?.checked_sub(1))
    }

    pub fn maybe_small(&mut self) -> Parsed<Option<u32>> {
        self.maybe()?
            .map(|number| number.try_into().map_err(|_| "a number is too large"))
            .transpose()
    }

    pub fn blob(&mut self) -> Parsed<&'a [u8]> {
        let length = self.small()? as usize;
        self.bytes.split_off(..length).ok_or("a string runs past the end of its block")
    }

    pub fn text(&mut self) -> Parsed<Name> {
        str::from_utf8(self.blob()?).map(Name::from).map_err(|_| "a string is not UTF-8")
    }

    pub fn maybe_text(&mut self) -> Parsed<Option<Name>> {
        Ok(Some(self.text()?).filter(|text| !text.as_str().is_empty()))
    }
}
