//! `comm;outer;inner 12`, and offwaketime's `comm;outer;inner;--;inner;outer;waker 12`.

use super::{ONE, Side, Sums, is_scheduler};
use crate::text::Cursor;

pub fn line(number: u64, line: &[u8], sums: &mut Sums<'_>) {
    if record(line, sums).is_none() && !line.starts_with(b"#") {
        sums.unread.add(number, line);
    }
}

fn record(line: &[u8], sums: &mut Sums<'_>) -> Option<()> {
    let (stack, digits) = line.split_at(line.iter().rposition(u8::is_ascii_whitespace)?);
    let value = value(&digits[1..])?;
    let fields: Vec<_> = stack.trim_ascii_end().split(|&byte| byte == b';').map(unescape).collect();
    let fields: Vec<_> = fields.iter().map(Vec::as_slice).collect();
    // A sentence may end in a number too, and has a space after its semicolon.
    let is_prose = match fields[..] {
        [only] => only.len() > 15 && only.contains(&b' '),
        _ => fields[1..].iter().all(|field| field.starts_with(b" ")),
    };
    if is_prose {
        return None;
    }
    sums.is_convincing |= fields.len() > 1;
    let last_word = stack.trim_ascii_end().rsplit(|&byte| byte == b' ').next();
    sums.signs.two_values +=
        u64::from(fields.len() > 1 && last_word.and_then(self::value).is_some());
    // The first offwaketime had a single `-` there, which now parts user from kernel frames.
    let old_mark =
        || (1..fields.len()).find(|&at| fields[at] == b"-" && is_scheduler(fields[at - 1]));
    let mark = (1..fields.len()).find(|&at| fields[at] == b"--").or_else(old_mark);
    let (sleeper, waker) = fields.split_at(mark.unwrap_or(fields.len()));
    let waker = waker.get(1..).map(|fields| side(fields.iter().rev().copied()));
    sums.add(&side(sleeper.iter().copied()), waker.as_ref(), value);
    Some(())
}

/// `12`, `14.5` or `1.5e+06`, in parts of one.
fn value(text: &[u8]) -> Option<u128> {
    let mut at = Cursor(text);
    let whole = at.number()?;
    if at.is_empty() {
        return Some(u128::from(whole) * ONE);
    }
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    Some((number.min(u64::MAX as f64) * ONE as f64).round() as u128)
}

fn side<'a>(mut fields: impl Iterator<Item = &'a [u8]>) -> Side<'a> {
    let comm = fields.next().unwrap_or_default();
    Side { comm, tid: None, frames: fields.filter(|frame| !frame.is_empty()).collect() }
}

/// holdup writes a semicolon in a name as `\x3b`.
fn unescape(field: &[u8]) -> Vec<u8> {
    let (mut at, mut name) = (Cursor(super::bcc::without_quotes(field)), Vec::new());
    while let Some(before) = at.until(b'\\') {
        name.extend_from_slice(before);
        name.push(if at.eat(b"x3b") { b';' } else { b'\\' });
    }
    name.extend_from_slice(at.0);
    name
}
