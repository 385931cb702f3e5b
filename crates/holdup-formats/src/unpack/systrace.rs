//! The ftrace text inside what Android's and Chrome's tools save: a page, JSON, or `atrace -z`.

use std::io::{self, BufRead, Read};

use memchr::memmem;

/// Longer lines are handled in pieces. A page's own script has some.
const MAX_PIECE: u64 = 1 << 20;
/// The older pages hold the trace as a JavaScript string, whose lines end so.
const CONTINUATION: &[u8] = br"\n\";

/// Where the compressed text starts, after what atrace prints first.
pub fn zlib_offset(start: &[u8]) -> Option<usize> {
    const MARK: &[u8] = b"TRACE:\n";
    let offset = memmem::find(&start[..start.len().min(200)], MARK)? + MARK.len();
    // These are zlib's headers for each level. No line of text begins so.
    matches!(start[offset..], [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]).then_some(offset)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wrapping {
    Json,
    Page,
    /// The lines of an older page, copied out of it.
    PageLines,
}

impl Wrapping {
    pub fn of(start: &[u8]) -> Option<Self> {
        let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
        let has = |part: &str| memmem::find(start, part.as_bytes()).is_some();
        let opens = |tag: &str| {
            start.get(..tag.len()).is_some_and(|first| first.eq_ignore_ascii_case(tag.as_bytes()))
        };
        let lines = || start.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
        let has_events = has("\"traceEvents\"") || has("\"systemTraceEvents\"");
        if opens("<!doctype html") || opens("<html") {
            Some(Self::Page)
        } else if has_events && lines().any(|line| line.trim_ascii_start().starts_with(b"{")) {
            Some(Self::Json)
        } else {
            let continued = lines().filter(|line| line.ends_with(CONTINUATION)).count();
            (continued * 2 >= lines().filter(|line| !line.is_empty()).count().max(1))
                .then_some(Self::PageLines)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Outside,
    /// At the first line of one of a page's blocks, which says whether it is the kernel's.
    Opening,
    Inside,
    Done,
}

/// Streams the text, a line at a time.
pub struct Text<R> {
    wrapping: Wrapping,
    input: R,
    position: Position,
    has_text: bool,
    line: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Text<R> {
    pub fn new(wrapping: Wrapping, input: R) -> Self {
        let is_inside = wrapping == Wrapping::PageLines;
        let position = if is_inside { Position::Inside } else { Position::Outside };
        Self { wrapping, input, position, has_text: false, line: io::Cursor::default() }
    }

    fn piece(&mut self, end: u8) -> io::Result<Vec<u8>> {
        let mut piece = Vec::new();
        if self.input.by_ref().take(MAX_PIECE).read_until(end, &mut piece)? == 0 {
            self.position = Position::Done;
        }
        Ok(piece)
    }

    fn page_line(&mut self) -> io::Result<Vec<u8>> {
        let line = self.piece(b'\n')?;
        let trimmed = line.trim_ascii();
        let starts = |marks: &[&str]| marks.iter().any(|mark| trimmed.starts_with(mark.as_bytes()));
        match self.position {
            _ if trimmed.is_empty() => {}
            _ if starts(&["<script class=\"trace-data\"", "var linuxPerfData = \""]) => {
                self.position = Position::Opening;
            }
            Position::Outside | Position::Done => {}
            Position::Opening if starts(&["{", "[{", "PROCESS DUMP"]) => {
                self.position = Position::Outside;
            }
            _ if starts(&["</script>"]) => self.position = Position::Outside,
            _ => {
                let text = line.trim_ascii_end();
                let last = text.strip_suffix(br#"\n";"#).or(text.strip_suffix(b"</script>"));
                self.position = if last.is_some() { Position::Outside } else { Position::Inside };
                return Ok(
                    [last.or(text.strip_suffix(CONTINUATION)).unwrap_or(text), b"\n"].concat()
                );
            }
        }
        Ok(Vec::new())
    }

    fn json_line(&mut self) -> io::Result<Vec<u8>> {
        if self.position == Position::Outside {
            if self.piece(b'"')? == b"systemTraceEvents\""
                && self.piece(b'"')?.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b":\"")
            {
                self.position = Position::Inside;
            }
            return Ok(Vec::new());
        }
        let (mut quoted, mut is_escaped) = (vec![b'"'], false);
        for byte in self.input.by_ref().take(MAX_PIECE).bytes() {
            let byte = byte?;
            quoted.push(byte);
            match (is_escaped, byte) {
                (true, b'n') => quoted.push(b'"'),
                (false, b'"') => self.position = Position::Done,
                _ => {
                    is_escaped = !is_escaped && byte == b'\\';
                    continue;
                }
            }
            return Ok(serde_json::from_slice::<String>(&quoted)?.into_bytes());
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

impl<R: BufRead> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.line.fill_buf()?.is_empty() && self.position != Position::Done {
            let is_json = self.wrapping == Wrapping::Json;
            let line = if is_json { self.json_line() } else { self.page_line() }?;
            self.has_text |= !line.is_empty();
            self.line = io::Cursor::new(line);
        }
        match (self.has_text, self.wrapping) {
            (true, _) => self.line.read(buffer),
            (false, Wrapping::Json) => Err(io::Error::other(
                "it is a Chrome trace without the kernel's events (systemTraceEvents); \
                 record with system tracing on",
            )),
            (false, _) => Err(io::Error::other(
                "it is a web page with no systrace in it; save the trace's text itself",
            )),
        }
    }
}
