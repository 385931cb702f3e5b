//! Splitting a stream into lines in constant memory, and counting the ones that meant nothing.

use std::borrow::Cow;
use std::io::{BufRead, ErrorKind};

use anstream::adapter::strip_bytes;
use holdup_model::{Loss, Name};
use memchr::{memchr_iter, memchr2, memrchr};

use super::Cursor;
use crate::ReadError;

/// Folded stacks of C++ templates make the longest honest lines.
const MAX_LINE: usize = 1 << 20;

const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();
const ESCAPE: u8 = 0x1b;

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
                loss.note(format!("The file is cut short after line {lines}."));
                return Ok(loss);
            }
            Err(error) => return Err(error.into()),
        };
        let whole = memrchr(b'\n', chunk).map_or(0, |last| last + 1);
        let mut start = 0;
        let is_plain = memchr2(NO_BREAK_SPACE[0], ESCAPE, chunk).is_none();
        for end in memchr_iter(b'\n', &chunk[..whole]) {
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
                tidy(line, lines == 0, &mut each);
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
        tidy(&partial, lines == 0, &mut each);
    }
    Ok(loss)
}

/// A text whose first line holds carriage returns may end its lines with those alone.
fn tidy(line: &[u8], is_first: bool, each: &mut dyn FnMut(&[u8])) {
    for line in line.trim_ascii_end().split(|&byte| byte == b'\r' && is_first) {
        each(with_plain_spaces(&without_colours(line)).trim_ascii_end());
    }
}

/// As grep and dmesg write them to a terminal.
fn without_colours(line: &[u8]) -> Cow<'_, [u8]> {
    if line.contains(&ESCAPE) { strip_bytes(line).into_vec().into() } else { line.into() }
}

/// Web pages and mail keep a trace's spacing with no-break spaces.
fn with_plain_spaces(line: &[u8]) -> Cow<'_, [u8]> {
    let (mut at, mut plain) = (Cursor(line), Vec::new());
    while let Some(before) = at.until_text(NO_BREAK_SPACE) {
        plain.extend(before.iter().chain(b" "));
    }
    if plain.is_empty() { line.into() } else { [&plain, at.0].concat().into() }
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
        self.first
            .get_or_insert_with(|| (number, Name::from_bytes(&line[..line.len().min(SHOWN)])));
    }

    pub fn report(&self, loss: &mut Loss) {
        match (self.count, &self.first) {
            (_, None) => {}
            (1, Some((number, line))) => {
                loss.note(format!("1 line was not understood, line {number}: {line}"));
            }
            (count, Some((number, line))) => loss.note(format!(
                "{count} lines were not understood. The first is line {number}: {line}"
            )),
        }
    }
}
