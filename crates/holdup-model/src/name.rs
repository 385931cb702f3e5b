//! Text that somebody else chose: thread names, symbols, paths.
//!
//! `Display` is safe on a terminal and stays on one line. `as_str` is for formats with their own escaping.

use std::borrow::Borrow;
use std::fmt::{self, Write};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// Reads up to the first NUL. Bytes that are not UTF-8 become `\x95`, so distinct names stay distinct.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let end = bytes.iter().position(|&b| b == 0).unwrap_or(bytes.len());
        let mut text = String::with_capacity(end);
        for chunk in bytes[..end].utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Control characters, the ones that break a line or reorder its neighbours, and the two that XML forbids.
fn acts_on_a_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(acts_on_a_terminal) {
            return f.pad(&self.0);
        }
        let mut safe = String::new();
        for c in self.0.chars() {
            match c {
                c if !acts_on_a_terminal(c) => safe.push(c),
                '\0'..='\x7f' => write!(safe, "\\x{:02x}", u32::from(c))?,
                c => write!(safe, "{}", c.escape_unicode())?,
            }
        }
        f.pad(&safe)
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_bytes_print_as_text() {
        let name = Name::from_bytes(b"a\x95\n\x1b[31m\xc2\x9b\xc3\xa9\0rest");
        assert_eq!(name.to_string(), r"a\x95\x0a\x1b[31m\u{9b}é");
        assert_eq!(name.as_str(), "a\\x95\n\x1b[31m\u{9b}é");
    }
}
