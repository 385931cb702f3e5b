//! Command lines, and the titles that servers write over them.

use std::fs::File;
use std::io::Read;

use holdup_model::{CommandLine, Name, Pid, Tid};

use crate::stream::message;

/// As in `bpf/command_line.h`.
const MAX_COMMAND: usize = 256;

/// Takes a `RECORD_COMMAND`. `None` if it cannot be decoded.
pub fn decode(record: &[u8]) -> Option<(Tid, CommandLine)> {
    let (head, mut items) = message::split(record)?;
    let (_, memory) = items.next()?;
    Some((Tid(head.tid), in_memory(memory, head.arguments[0] as usize)))
}

/// For a thread that was there before the trace. A kernel thread has none.
pub fn read(pid: Pid, tid: Tid) -> Option<CommandLine> {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{pid}/task/{tid}/cmdline")).ok()?;
    file.take(MAX_COMMAND as u64 + 1).read_to_end(&mut bytes).ok().filter(|&length| length > 0)?;
    Some(spaced(&bytes[..bytes.len().min(MAX_COMMAND)], bytes.len() > MAX_COMMAND))
}

/// `memory` starts with the arguments, which took `length` bytes, and goes on into the environment.
fn in_memory(memory: &[u8], length: usize) -> CommandLine {
    match memory.get(..length) {
        // The arguments no longer end in a zero, so a title has run over their end.
        Some([.., 1..=255]) => match memory.iter().position(|&byte| byte == 0) {
            Some(end) => spaced(&memory[..end], false),
            None => spaced(memory, true),
        },
        Some(arguments) => spaced(arguments, false),
        None => spaced(memory, true),
    }
}

fn spaced(bytes: &[u8], has_more: bool) -> CommandLine {
    let spaced: Vec<_> = bytes.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    // A title that is shorter than the arguments were is padded, and only the padding goes on.
    let cut = has_more && !spaced.ends_with(b"  ");
    CommandLine { text: Name::from_bytes(spaced.trim_ascii_end()), cut }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_never_shows_and_a_cut_is_marked() {
        let line = |memory: &[u8], length| in_memory(memory, length).to_string();
        assert_eq!(line(b"cc\0-c\0KEY=secret\0", 6), "cc -c");
        assert_eq!(line(b"db: idle\0=secret\0", 6), "db: idle");
        assert_eq!(line(b"db: idle\0\0\0\0", 300), "db: idle");
        assert_eq!(line(b"cc\0-c\0very_lo", 300), "cc -c very_lo [cut]");
        assert_eq!(line(b"db: a long title", 6), "db: a long title [cut]");
    }
}
