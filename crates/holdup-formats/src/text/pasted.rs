//! Taking off what mail, the kernel log and editors put in front of a line.

use super::Cursor;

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
