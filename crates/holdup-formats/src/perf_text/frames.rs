//! The lines of one call chain, innermost first, with whichever fields perf was asked for.

use memchr::memmem;

use crate::text::{Cursor, StackEnd};
use crate::{Body, Callers, Context, NamedFrame, Place, Record, RecordSink};

/// A stack's text stops being added to at this size.
const MAX_STACK: usize = 1 << 20;
/// What perf calls the entry that stands for deferred user frames.
const COOKIE: &[u8] = b"(cookie)";

/// `7f41 read+0x11 (/usr/lib/libc.so.6)`, of which any part may be missing.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    place: Place<'a>,
    address: Option<u64>,
    pub has_module: bool,
    in_kernel: bool,
}

impl<'a> Frame<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut at = Cursor(line);
        let address = at.hex().filter(|_| matches!(at.peek(), None | Some(b' ')));
        let digits = &line[..line.len() - at.0.len()];
        let text = if address.is_some() { at.blanks().0 } else { line };
        let (mut name, module) = split_module(text, address.is_some());
        // A word such as `a` or `face` is no address.
        let is_address = digits.len() >= 6 || digits.iter().any(u8::is_ascii_digit);
        if module.is_none() && !(address.is_some() && is_address) {
            return None;
        }
        let offset = take_offset(&mut name);
        let (has_module, mut module) = (module.is_some(), module.unwrap_or_default());
        take_offset(&mut module);
        let known = |text: &'a [u8]| match text {
            b"[unknown]" | b"inlined" => b"",
            text => text,
        };
        let place = Place {
            name: if name.is_empty() && address.is_some() { digits } else { known(name) },
            module: known(module),
            offset,
        };
        Some(Self { place, address, has_module, in_kernel: in_kernel(module, address) })
    }

    pub fn has_address(&self) -> bool {
        self.address.is_some()
    }

    /// A function's name does not start with a digit.
    pub fn has_name(&self) -> bool {
        !self.place.name.first().is_some_and(u8::is_ascii_digit)
    }

    /// Whether it has more than a number and some words, as a sentence may.
    pub fn is_unmistakable(&self) -> bool {
        self.has_module || self.place.offset.is_some()
    }
}

fn split_module(text: &[u8], has_address: bool) -> (&[u8], Option<&[u8]>) {
    let Some(inside) = text.strip_suffix(b")") else { return (text, None) };
    let mut openings = memchr::memrchr_iter(b'(', inside)
        .filter(|&open| open == 0 && has_address || inside[..open].ends_with(b" "));
    let usual = openings.clone().find(|&open| {
        let module = &inside[open + 1..];
        matches!(module.first(), Some(b'/' | b'['))
            || module == b"inlined"
            || module.starts_with(b"bpf_")
    });
    // Any other module is one word, such as `vmlinux`. A function's parameters follow it with no space.
    let other = || {
        let is_word = |&open: &usize| !inside[open..].contains(&b' ');
        openings.next().filter(|open| has_address && is_word(open) && text != COOKIE)
    };
    usual
        .or_else(other)
        .map_or((text, None), |open| (inside[..open].trim_ascii(), Some(&inside[open + 1..])))
}

fn take_offset(name: &mut &[u8]) -> Option<u64> {
    let plus = memchr::memrchr(b'+', name)?;
    let offset = Cursor(name[plus..].strip_prefix(b"+0x")?).hex();
    *name = &name[..plus];
    offset
}

fn in_kernel(module: &[u8], address: Option<u64>) -> bool {
    let has = |part: &[u8]| module.windows(part.len()).any(|window| window == part);
    match module {
        b"[vdso]" | b"[vsyscall]" | b"[heap]" | b"[stack]" | b"[uprobes]" => false,
        _ if address.is_some_and(|address| address >> 48 == 0xffff) => true,
        b"[unknown]" => false,
        [b'[', ..] => !has(b"anon") && !has(b"JIT"),
        _ => has(b"/vmlinux") || has(b"/lib/modules/") || module.starts_with(b"bpf_"),
    }
}

/// What `-F +srcline` prints under a frame: `main.c:9`, or `libc.so.6[2724a]` or `??:0` if it cannot say.
fn source(line: &[u8]) -> Option<Option<(&[u8], u32)>> {
    let mut line = line.strip_suffix(b" (inlined)").unwrap_or(line);
    if let Some(at) = memmem::rfind(line, b" (discriminator ") {
        line = &line[..at];
    }
    if let Some((file, number)) = Cursor(line).task(b':') {
        return (!file.contains(&b':')).then(|| Some((file, number.0)).filter(|_| number.0 > 0));
    }
    let is_offset = line.ends_with(b"]") && line.contains(&b'[')
        || Cursor(line).task(b'+').is_some()
        || line.ends_with(b":?");
    (is_offset && !line.contains(&b' ') && line != b"[...]").then_some(None)
}

/// Gathers a chain's lines until the next event shows that it is complete.
#[derive(Default)]
pub struct Frames {
    /// A line for each frame, with its source after a NUL.
    text: Vec<u8>,
    /// The only frame is the one on the event's own line, which a call chain repeats.
    is_provisional: bool,
    takes_source: bool,
    pub has_modules: bool,
    pub end: StackEnd,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.text.len() < MAX_STACK
    }

    pub fn add_own(&mut self, line: &[u8]) {
        self.push(line);
        (self.is_provisional, self.takes_source) = (true, true);
    }

    pub fn add(&mut self, line: &[u8], frame: &Frame<'_>) {
        if std::mem::take(&mut self.is_provisional) {
            self.text.clear();
        }
        if self.end.frame_follows_gap() {
            self.push(Place::GAP.name);
        }
        self.push(line);
        self.has_modules |= frame.has_module;
        self.takes_source = true;
    }

    /// Whether the line is the last frame's place in the source.
    pub fn add_source(&mut self, line: &[u8]) -> bool {
        // After an empty line, `kworker/0:1` is more likely a thread's name.
        let is_source = self.takes_source
            && source(line).is_some()
            && (!self.end.is_after_blank() || line.iter().any(|byte| b".?[".contains(byte)));
        if is_source {
            self.text.pop();
            self.text.push(0);
            self.push(line);
            (self.takes_source, self.end) = (false, StackEnd::default());
        }
        is_source
    }

    fn push(&mut self, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
    }

    /// Sends the chain, as the frames that were `deferred` under a cookie if there is one.
    pub fn send(&mut self, context: Context<'_>, deferred: Option<u64>, sink: &mut dyn RecordSink) {
        if self.end.is_cut() && !self.is_empty() && !self.is_provisional {
            self.push(Place::GAP.name);
        }
        let (mut frames, mut depth, mut promised) = (Vec::new(), 0, None);
        for line in self.text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let (line, place) = line.split_at(memchr::memchr(0, line).unwrap_or(line.len()));
            match Frame::parse(line) {
                None => frames.push(Place::GAP.into()),
                Some(frame) if frame.place.name == COOKIE => promised = frame.address,
                Some(frame) => {
                    let source = place.get(1..).and_then(source).flatten();
                    frames.push(NamedFrame { place: frame.place, source });
                    // An inlined frame does not say where it is, so the kernel's are all up to its last.
                    depth = if frame.in_kernel { frames.len() } else { depth };
                }
            }
        }
        let (kernel, user) = frames.split_at(depth);
        let named = Callers::Named { kernel, user };
        let first = match deferred {
            Some(cookie) => Some(Callers::Deferred { cookie, user: &named }),
            None => (!frames.is_empty()).then_some(named),
        };
        for callers in first.into_iter().chain(promised.map(|cookie| Callers::Promised { cookie }))
        {
            sink.record(&Record { context, body: Body::Callers(callers), text: b"", raw: None });
        }
        self.clear();
    }

    pub fn clear(&mut self) {
        self.text.clear();
        *self = Self { text: std::mem::take(&mut self.text), ..Self::default() };
    }
}
