//! Taking off what mail, the kernel log and editors add to a line.

use std::borrow::Cow;

use super::Cursor;

pub(super) const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();
pub(super) const ESCAPE: u8 = 0x1b;

/// The line without a byte order mark, `>` quoting or a log's time stamp. Its own indent stays.
#[inline]
pub fn unquote(line: &[u8]) -> &[u8] {
    let mut line = line;
    loop {
        let mut at = Cursor(line);
        let indent = at.spaces();
        let rest = match at.blanks().peek() {
            // Further in, it is the start of a right-aligned thread name.
            Some(b'>') if indent == 0 || matches!(at.0.get(1), None | Some(b' ' | b'>')) => {
                Some(&at.0[1..])
            }
            Some(0xef) => at.0.strip_prefix("\u{feff}".as_bytes()),
            Some(b'[' | b'<') => after_log_stamp(at),
            Some(b'A'..=b'S') if indent == 0 => after_syslog_stamp(at),
            _ => None,
        };
        match rest {
            Some(rest) => line = rest,
            None => return line,
        }
    }
}

/// `[   12.345678]`, `<4>[   12.345678][  T123]` or `[Fri Dec 25 13:14:36 2026]`.
fn after_log_stamp(mut at: Cursor<'_>) -> Option<&[u8]> {
    if at.eat(b"<") {
        at.number()?;
        at.expect(b">")?;
    }
    at.expect(b"[")?;
    let mut stamp = Cursor(at.until(b']')?);
    let seconds = stamp.blanks().number().is_some() && stamp.fraction(1).is_some();
    let date = stamp.0.len() == 24 && stamp.0[13] == b':' && stamp.0[16] == b':';
    if !(seconds && stamp.is_empty() || date) {
        return None;
    }
    if at.eat(b"[") {
        at.until(b']')?;
    }
    Some(at.0)
}

/// `Dec 25 13:14:36 host kernel:`
fn after_syslog_stamp(mut at: Cursor<'_>) -> Option<&[u8]> {
    (at.token().len() == 3).then_some(())?;
    at.blanks().number()?;
    at.blanks().token();
    at.blanks().token();
    at.blanks().expect(b"kernel:")?;
    Some(at.0)
}

/// Web pages and mail keep a trace's spacing with no-break spaces.
pub(super) fn with_plain_spaces(line: &[u8]) -> Cow<'_, [u8]> {
    let (mut at, mut plain) = (Cursor(line), Vec::new());
    while let Some(before) = at.until_text(NO_BREAK_SPACE) {
        plain.extend(before.iter().chain(b" "));
    }
    if plain.is_empty() { line.into() } else { [&plain, at.0].concat().into() }
}

/// Takes out what grep and dmesg colour a line with. Any other escape may be part of a name, and stays.
pub(super) fn without_colours(line: &[u8]) -> Cow<'_, [u8]> {
    let (mut at, mut plain) = (Cursor(line), Vec::new());
    while let Some(before) = at.until_text(&[ESCAPE, b'[']) {
        plain.extend(before);
        let mut code = at;
        code.take_while(|byte| byte.is_ascii_digit() || byte == b';');
        if code.eat(b"m") || code.eat(b"K") {
            at = code;
        } else {
            plain.extend([ESCAPE, b'[']);
        }
    }
    if at.0.len() == line.len() { line.into() } else { [&plain, at.0].concat().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_go_and_the_line_stays() {
        for prefix in [
            "\u{feff}",
            "> >",
            ">>",
            "[  12.345678]",
            "<4>[  12.345678][  T12]",
            "> [Fri Dec 25 13:14:36 2026]",
            "Dec  5 13:14:36 box kernel: [12.5]",
        ] {
            assert_eq!(
                unquote(format!("{prefix}  <idle>-0").as_bytes()),
                b"  <idle>-0",
                "{prefix}"
            );
        }
        for line in ["[...]", "  [timer]-12 [000]", "   >x-12 [000]", " => f"] {
            assert_eq!(unquote(line.as_bytes()), line.as_bytes());
        }
    }
}
