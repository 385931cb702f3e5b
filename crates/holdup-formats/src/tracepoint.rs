//! A tracepoint's name and fields, whether the source has them as text or as bytes.

use std::borrow::Cow;

use memchr::memchr_iter;

use crate::Raw;
use crate::abi::c_string;
use crate::text::{Cursor, is_word};

#[derive(Clone, Copy, Debug)]
pub struct Tracepoint<'a> {
    /// Such as `sched_switch`.
    pub name: &'a [u8],
    /// Such as `sched`. Empty where the source does not say.
    pub system: &'a [u8],
    pub(crate) fields: Fields<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fields<'a> {
    Text(&'a [u8]),
    Binary(Raw<'a>),
}

impl<'a> Tracepoint<'a> {
    pub fn from_text(system: &'a [u8], name: &'a [u8], fields: &'a [u8]) -> Self {
        Self { name, system, fields: Fields::Text(fields) }
    }

    /// A numeric field.
    pub fn int(&self, key: &str) -> Option<i64> {
        match self.fields {
            Fields::Text(text) => Cursor(value(text, key)?).integer(),
            Fields::Binary(raw) => raw.int(key),
        }
    }

    /// A field as the kernel prints it after `key=`, such as `caller` of `irq_disable`.
    pub fn field(&self, key: &str) -> Option<Cow<'a, [u8]>> {
        match self.fields {
            Fields::Text(text) => value(text, key).map(Cow::Borrowed),
            Fields::Binary(raw) => match raw.format.field(key) {
                Some(field) if field.is_string() => {
                    field.bytes(raw.data).map(|s| c_string(s).into())
                }
                field => {
                    value(&self.text(), key).map(|value| value.to_vec().into()).or_else(|| {
                        let mut text = Vec::new();
                        field?.print(raw.data, &mut text);
                        Some(text.into())
                    })
                }
            },
        }
    }

    /// All the fields, as the kernel prints them.
    pub fn text(&self) -> Cow<'a, [u8]> {
        match self.fields {
            Fields::Text(text) => Cow::Borrowed(text),
            Fields::Binary(raw) => {
                let mut text = Vec::new();
                raw.print(&mut text);
                text.into()
            }
        }
    }
}

/// What follows `key=`, up to the next key.
fn value<'a>(text: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut signs = memchr_iter(b'=', text);
    let sign = signs.find(|&sign| {
        let before = text[..sign].strip_suffix(key.as_bytes());
        before.is_some_and(|before| matches!(before.last(), None | Some(b' ' | b'[' | b'(')))
            && !is_in_name(text, sign)
    })?;
    if let Some(end) = name_end(text, sign) {
        return Some(&text[sign + 1..end]);
    }
    let bracketed = text[..sign - key.len()].ends_with(b"[");
    let rest = &text[sign + 1..];
    let next_key = memchr_iter(b'=', rest).find_map(|sign| {
        let start = rest[..sign].iter().rposition(|&byte| !is_word(byte))?;
        let before = &rest[..=start];
        before.strip_suffix(b" ").or(before.strip_suffix(b" ["))
    });
    let value = next_key.unwrap_or(rest).trim_ascii_end();
    Some(if bracketed { value.strip_suffix(b"]").unwrap_or(value) } else { value })
}

/// The kernel keeps so many bytes of a thread's name.
const MAX_NAME: usize = 15;

/// Where the value after this `=` ends, if it is a thread's name. A name may hold anything, so it
/// runs to the last key of its id that is within its reach.
fn name_end(text: &[u8], sign: usize) -> Option<usize> {
    let before = text[..sign].strip_suffix(b"comm")?;
    let role = &before[before.iter().rposition(|&byte| !is_word(byte)).map_or(0, |at| at + 1)..];
    (sign + 1..text.len().min(sign + MAX_NAME + 2)).rfind(|&end| {
        let key = text[end..].strip_prefix(b" ").and_then(|rest| rest.strip_prefix(role));
        key.is_some_and(|key| key.starts_with(b"pid="))
    })
}

fn is_in_name(text: &[u8], sign: usize) -> bool {
    let earlier = sign.saturating_sub(MAX_NAME + 1)..sign;
    earlier
        .filter(|&at| text[at] == b'=')
        .any(|at| name_end(text, at).is_some_and(|end| sign < end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_fields() {
        let text = b"prev_comm=k pid=7 prev_pid=21 prev_state=S ==> next_comm=p ==> q next_pid=22";
        let event = Tracepoint::from_text(b"", b"", text);
        assert_eq!(event.field("prev_comm").unwrap(), &b"k pid=7"[..]);
        assert_eq!(event.field("next_comm").unwrap(), &b"p ==> q"[..]);
        assert_eq!(["pid", "prev_pid"].map(|key| event.int(key)), [None, Some(21)]);
        assert_eq!(Tracepoint::from_text(b"", b"", b"comm=x pid=7 pid=3").int("pid"), Some(3));
    }

    #[test]
    fn a_value_runs_to_the_next_key() {
        let text =
            b"prev_comm=Web Content prev_pid=7 prev_state=R+ ==> pid=-2 vec=0x1 [action=RCU]";
        let event = Tracepoint::from_text(b"", b"", text);
        let field = |key| event.field(key).unwrap().into_owned();
        assert_eq!(field("prev_comm"), b"Web Content");
        assert_eq!(field("prev_state"), b"R+");
        assert_eq!(field("action"), b"RCU");
        assert_eq!(["pid", "vec", "comm"].map(|key| event.int(key)), [Some(-2), Some(1), None]);
    }
}
