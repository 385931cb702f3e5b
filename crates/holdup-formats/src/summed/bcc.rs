//! The blocks of offcputime, offwaketime, wakeuptime, profile and stackcount. Each ends with its
//! value, alone on a line.
//!
//! Nothing depends on blank lines or indentation, since pasting loses them.

use holdup_model::{Gap, Tid, Unit};

use super::{KERNEL_ENTRIES, ONE, Side, Sums, is_scheduler};
use crate::text::Cursor;

/// More lines than this without a value are no block.
const MAX_LINES: usize = 4096;
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Block {
    lines: Vec<(u64, Vec<u8>)>,
    bytes: usize,
    last_indent: usize,
}

impl Block {
    pub fn line(&mut self, number: u64, line: &[u8], sums: &mut Sums<'_>) {
        let mut at = Cursor(line);
        let indent = at.spaces();
        let step = indent.checked_sub(std::mem::replace(&mut self.last_indent, indent));
        match at.blanks().number().filter(|_| at.is_empty()) {
            Some(value) if !self.lines.is_empty() => {
                // stackcount sets its value two columns further in than its frames, and the others four.
                sums.signs.is_stackcount |= step == Some(2) && sums.signs.stated.is_none();
                self.end(u128::from(value) * ONE, sums);
            }
            _ => {
                if self.lines.len() == MAX_LINES || self.bytes > MAX_BYTES {
                    self.abandon(MAX_LINES, sums);
                }
                self.bytes += line.len();
                self.lines.push((number, line.trim_ascii().to_vec()));
            }
        }
    }

    /// Somebody left lines out here. Between two records, that takes nothing from either.
    pub fn elide(&mut self, number: u64) {
        if !self.lines.is_empty() {
            self.bytes += Gap::Cut.label().len();
            self.lines.push((number, Gap::Cut.label().into()));
        }
    }

    /// Counts the first lines as not understood.
    pub fn abandon(&mut self, count: usize, sums: &mut Sums<'_>) {
        for (number, line) in self.lines.drain(..count.min(self.lines.len())) {
            self.bytes -= line.len();
            if !line.starts_with(b"#") {
                sums.unread.add(number, &line);
            }
        }
    }

    fn end(&mut self, value: u128, sums: &mut Sums<'_>) {
        let above = &self.lines[..self.lines.len() - 1];
        let labelled = above.iter().position(|line| label(&line.1).is_some());
        let is_unread = |line: &(u64, Vec<u8>)| is_prose(frame(&line.1));
        // A line that is not understood is a title, unless the innermost frames are above it.
        let innermost = above.iter().position(|line| is_scheduler(frame(&line.1)));
        let title = &above[..innermost.unwrap_or(above.len())];
        let after_title = title.iter().rposition(is_unread).map_or(0, |at| at + 1);
        let may_be_frames = title[..after_title].iter().any(|line| is_symbol(&line.1));
        self.abandon(labelled.unwrap_or(after_title), sums);

        let gap = Gap::Cut.label().as_bytes();
        let mut lines = Vec::from_iter((labelled.is_none() && may_be_frames).then_some(gap));
        for (index, line) in self.lines.iter().enumerate() {
            let is_gap = labelled.is_none() && index + 1 < self.lines.len() && is_unread(line);
            if is_gap {
                sums.unread.add(line.0, &line.1);
            }
            lines.push(if is_gap { gap } else { &line.1 });
        }
        match (&lines[..], lines.first().and_then(|first| label(first))) {
            ([_, middle @ .., last], Some((is_waker, top))) => {
                let bottom = label(last).map_or(thread(last), |found| found.1);
                let frames = middle.iter().map(|line| frame(line));
                sums.is_convincing = true;
                if is_waker {
                    let mark = middle.iter().position(|line| is_waker_mark(line));
                    let above = frames.clone().take(mark.unwrap_or(0)).collect();
                    let below = frames.skip(mark.map_or(0, |mark| mark + 1)).rev().collect();
                    sums.add(
                        &Side { frames: below, ..bottom },
                        Some(&Side { frames: above, ..top }),
                        value,
                    );
                } else {
                    sums.add(&top, Some(&Side { frames: frames.rev().collect(), ..bottom }), value);
                }
            }
            ([above @ .., last], _) => {
                let bracketed = last.strip_suffix(b"]").and_then(|open| Cursor(open).task(b'['));
                let is_dashed = last.starts_with(b"- ");
                let is_entry = KERNEL_ENTRIES.iter().any(|entry| entry.has(frame(last)));
                let signs = &mut sums.signs;
                let is_stackcount =
                    !is_dashed && (signs.is_stackcount || bracketed.is_some() || is_entry);
                let (thread, frames) = match bracketed {
                    _ if !is_stackcount => {
                        let name = last.strip_prefix(b"- ").unwrap_or(last);
                        (thread_in_parentheses(name.trim_ascii()), above)
                    }
                    Some((comm, pid)) => {
                        let comm = without_quotes(comm.trim_ascii());
                        (Side { comm, tid: Some(pid), frames: Vec::new() }, above)
                    }
                    None => (Side::default(), &lines[..]),
                };
                let frames: Vec<_> = frames.iter().rev().map(|line| frame(line)).collect();
                let is_off_cpu = frames.iter().any(|frame| is_scheduler(frame));
                signs.off_cpu += u64::from(is_off_cpu);
                sums.is_convincing |= is_off_cpu
                    || is_dashed && last.ends_with(b")")
                    || is_stackcount && (is_entry || signs.stated.is_some());
                if is_stackcount {
                    (signs.stated, signs.is_stackcount) = (Some(Unit::Count), true);
                }
                sums.add(&Side { frames, ..thread }, None, value);
            }
            ([], _) => {}
        }
        *self = Self::default();
    }
}

/// `waker: name 12` or `target: name 12`, and whether it is the waker.
fn label(line: &[u8]) -> Option<(bool, Side<'_>)> {
    let (waker, target) = (line.strip_prefix(b"waker:"), line.strip_prefix(b"target:"));
    Some((waker.is_some(), thread(waker.or(target)?)))
}

/// `name`, or `name 12`.
fn thread(text: &[u8]) -> Side<'_> {
    let (name, id) = text.split_at(text.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0));
    let mut at = Cursor(id.trim_ascii());
    let tid = at.small().filter(|_| at.is_empty()).map(Tid);
    let comm = without_quotes(if tid.is_some() { name } else { text }.trim_ascii());
    Side { comm, tid, frames: Vec::new() }
}

/// `name`, or `name (12)`.
fn thread_in_parentheses(text: &[u8]) -> Side<'_> {
    let found = text.strip_suffix(b")").and_then(|open| Cursor(open).task(b'('));
    let comm = without_quotes(found.map_or(text, |found| found.0.trim_ascii()));
    Side { comm, tid: found.map(|found| found.1), frames: Vec::new() }
}

/// `-- --`, or the first version's `- -`. A single `--` parts user from kernel frames.
fn is_waker_mark(line: &[u8]) -> bool {
    let mut at = Cursor(line);
    matches!((at.token(), at.blanks().0), (b"--", b"--") | (b"-", b"-"))
}

/// The name in `ffffffff81785085 schedule`, `#0 0xffff schedule+0x1c` or `b'schedule'`.
fn frame(line: &[u8]) -> &[u8] {
    let mut at = Cursor(line);
    if at.eat(b"#") && at.number().is_none() {
        return line;
    }
    let mut ahead = *at.blanks();
    let before = ahead.0.len();
    ahead.eat(b"0x");
    if ahead.hex().is_some() && before - ahead.0.len() >= 6 && ahead.eat(b" ") {
        at = *ahead.blanks();
    }
    let name = without_quotes(at.0);
    memchr::memmem::find(name, b"+0x").map_or(name, |offset| &name[..offset])
}

/// Python 3 prints bytes as `b'name'`.
pub fn without_quotes(name: &[u8]) -> &[u8] {
    match name {
        [b'b', b'\'', inside @ .., b'\''] | [b'b', b'"', inside @ .., b'"'] => inside,
        _ => name,
    }
}

/// A symbol has spaces only beside the marks of C++ and its like, and no full stop.
fn is_prose(line: &[u8]) -> bool {
    let has_code =
        line.iter().any(|byte| b"(<[".contains(byte)) || line.windows(2).any(|pair| pair == b"::");
    matches!(line, [.., b'.' | b',' | b':' | b'!' | b'?'] | [b'#' | b'$', b' ', ..] | [b'=', ..])
        || line.contains(&b' ') && !has_code && !line.starts_with(b"operator")
}

/// Whether a line is a function's name rather than a word, as an underscore shows.
fn is_symbol(line: &[u8]) -> bool {
    !is_prose(frame(line)) && line.contains(&b'_')
}
