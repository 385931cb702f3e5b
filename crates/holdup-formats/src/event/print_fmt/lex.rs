//! C's tokens.

use super::Type;
use crate::Abi;
use crate::event::kernel::unescape;
use crate::text::{Cursor, is_word};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a [u8]),
    Number(i64, Type),
    /// Neighbouring literals are joined.
    Text(Vec<u8>),
    Mark(&'a [u8]),
}

const PAIRS: [&[u8]; 9] = [b"->", b"<<", b">>", b"<=", b">=", b"==", b"!=", b"&&", b"||"];

pub fn tokens(source: &[u8], abi: Abi) -> Option<Vec<Token<'_>>> {
    let mut at = Cursor(source);
    let mut tokens = Vec::new();
    loop {
        at.take_while(|byte| byte.is_ascii_whitespace());
        let token = match at.peek() {
            None => return Some(tokens),
            Some(b'"') => {
                let text = quoted(&mut at)?;
                if let Some(Token::Text(before)) = tokens.last_mut() {
                    before.extend(text);
                    continue;
                }
                Token::Text(text)
            }
            Some(b'\'') => Token::Number((*quoted(&mut at)?.first()?).into(), Type::INT),
            Some(b'0'..=b'9') => number(at.take_while(is_word), abi)?,
            Some(first) if is_word(first) => Token::Word(at.take_while(is_word)),
            Some(_) => {
                let mark;
                let is_pair = PAIRS.iter().any(|pair| at.0.starts_with(pair));
                (mark, at.0) = at.0.split_at(1 + usize::from(is_pair));
                Token::Mark(mark)
            }
        };
        tokens.push(token);
    }
}

fn quoted(at: &mut Cursor<'_>) -> Option<Vec<u8>> {
    let (&quote, rest) = at.0.split_first()?;
    let mut end = 0;
    while *rest.get(end)? != quote {
        end += if rest[end] == b'\\' { 2 } else { 1 };
    }
    at.0 = &rest[end + 1..];
    Some(unescape(&rest[..end]))
}

/// A constant has the first type that its suffix allows and its value fits.
fn number(word: &[u8], abi: Abi) -> Option<Token<'static>> {
    let word = str::from_utf8(word).ok()?.to_ascii_lowercase();
    let digits = word.trim_end_matches(['u', 'l']);
    let suffix = &word[digits.len()..];
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x', ..] => (&digits[2..], 16),
        [b'0', b'b', ..] => (&digits[2..], 2),
        [b'0', _, ..] => (digits, 8),
        _ => (digits, 10),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    let least = [4, abi.long, 8][suffix.matches('l').count().min(2)];
    let unsigned = suffix.contains('u');
    let candidates = [(least, true), (least, false), (8, true), (8, false)];
    let (size, signed) = candidates.into_iter().find(|&(size, signed)| {
        let allowed = if signed { !unsigned } else { unsigned || radix != 10 || size == 8 };
        allowed && u128::from(value) < 1 << (8 * size - usize::from(signed))
    })?;
    Some(Token::Number(value as i64, Type { size, signed }))
}
