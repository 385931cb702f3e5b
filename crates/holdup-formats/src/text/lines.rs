//! Splitting a stream into lines in constant memory, and counting the ones that meant nothing.

use std::io::{BufRead, ErrorKind};

use holdup_model::{FileNote, Loss, Name};
use memchr::{memchr2, memrchr};
use wide::u8x16;

use super::pasted::{ESCAPE, NO_BREAK_SPACE, with_plain_spaces, without_colours};
use crate::ReadError;

/// Folded stacks of C++ templates make the longest honest lines.
const MAX_LINE: usize = 1 << 20;

/// Gives each line without its ending and trailing blanks.
///
/// A compressed stream that ends early gives its whole lines, and a note in the result.
#[inline]
pub fn for_each_line(
    input: &mut dyn BufRead,
    mut each: impl FnMut(&[u8]),
) -> Result<Loss, ReadError> {
    let mut loss = Loss::default();
    let mut partial = Vec::new();
    let mut lines = 0u64;
    let too_long = |lines: u64| {
        let line = lines + 1;
        ReadError::Refused(format!("line {line} is longer than the limit of 1 MiB; is this text?"))
    };
    loop {
        let chunk = match input.fill_buf() {
            Ok([]) => break,
            Ok(chunk) => chunk,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                loss.note(FileNote::CutAfterLine { lines });
                return Ok(loss);
            }
            Err(error) => return Err(error.into()),
        };
        let whole = memrchr(b'\n', chunk).map_or(0, |last| last + 1);
        let mut start = 0;
        let is_plain = memchr2(NO_BREAK_SPACE[0], ESCAPE, chunk).is_none();
        for end in line_ends(&chunk[..whole]) {
            let mut line = &chunk[start..end];
            if start == 0 && !partial.is_empty() {
                partial.extend_from_slice(line);
                line = &partial;
            }
            if line.len() > MAX_LINE {
                return Err(too_long(lines));
            }
            if is_plain && start > 0 {
                each(line.trim_ascii_end());
            } else {
                tidy(line, lines == 0, &mut loss, &mut each);
            }
            (start, lines) = (end + 1, lines + 1);
        }
        if whole > 0 {
            partial.clear();
        }
        if partial.len() + chunk.len() - whole > MAX_LINE {
            return Err(too_long(lines));
        }
        partial.extend_from_slice(&chunk[whole..]);
        let length = chunk.len();
        input.consume(length);
    }
    if !partial.is_empty() {
        tidy(&partial, lines == 0, &mut loss, &mut each);
    }
    Ok(loss)
}

/// Where the line feeds are. Lines are short, so a call of memchr for each costs more.
#[inline(always)]
fn line_ends(text: &[u8]) -> impl Iterator<Item = usize> {
    let (mut next, mut feeds) = (0, 0);
    std::iter::from_fn(move || {
        while feeds == 0 {
            feeds = feeds_among_64(text.get(next..).filter(|rest| !rest.is_empty())?);
            next += 64;
        }
        let end = next - 64 + feeds.trailing_zeros() as usize;
        feeds &= feeds - 1;
        Some(end)
    })
}

/// A bit for each of the first 64 bytes.
#[inline(always)]
fn feeds_among_64(text: &[u8]) -> u64 {
    let Some(block) = text.first_chunk::<64>() else {
        return text.iter().rfold(0, |bits, &byte| bits << 1 | u64::from(byte == b'\n'));
    };
    let feeds = |part| u8x16::from_array(part).simd_eq(u8x16::splat(b'\n')).to_bitmask();
    block.as_chunks().0.iter().rfold(0, |bits, &part| bits << 16 | u64::from(feeds(part)))
}

/// A text whose first line holds carriage returns may end its lines with those alone.
fn tidy(line: &[u8], is_first: bool, loss: &mut Loss, each: &mut dyn FnMut(&[u8])) {
    for line in line.trim_ascii_end().split(|&byte| byte == b'\r' && is_first) {
        let plain = without_colours(line);
        if plain.len() < line.len() {
            loss.note(FileNote::ColourCodes);
        }
        each(with_plain_spaces(&plain).trim_ascii_end());
    }
}

/// The lines that a reader did not understand.
#[derive(Debug, Default)]
pub struct Unread {
    count: u64,
    first: Option<(u64, Name)>,
}

impl Unread {
    /// `number` counts from 1.
    pub fn add(&mut self, number: u64, line: &[u8]) {
        const SHOWN: usize = 120;
        self.count += 1;
        let line = line.trim_ascii();
        if self.first.as_ref().is_none_or(|first| number < first.0) {
            self.first = Some((number, Name::from_bytes(&line[..line.len().min(SHOWN)])));
        }
    }

    pub fn report(&self, loss: &mut Loss) {
        match (self.count, &self.first) {
            (_, None) => {}
            (1, Some((number, line))) => {
                loss.note(FileNote::LineNotUnderstood { number: *number, line: line.clone() });
            }
            (count, Some((number, line))) => loss.note(FileNote::LinesNotUnderstood {
                count,
                number: *number,
                line: line.clone(),
            }),
        }
    }
}
