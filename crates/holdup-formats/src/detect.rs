//! Recognising a file by how it begins.

use crate::text::Cursor;
use crate::{Header, ReadError, Survey, ftrace, trace_stat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    FtraceText,
    TraceStat,
    /// holdup's own `--json` output.
    Json,
}

impl Kind {
    /// For messages: "the file is ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::FtraceText => "ftrace text",
            Self::TraceStat => "a trace_stat table",
            Self::Json => "a JSON report, which only --diff reads",
        }
    }
}

/// What a file is, and what the records in its `head` hold if it is text.
pub fn detect(head: &[u8]) -> Result<(Kind, Survey), ReadError> {
    let refuse = |why: &str| Err(ReadError::Refused(why.to_owned()));
    match head {
        [0x1f, 0x8b, ..] => return refuse("it is packed with gzip; give it the ending .gz"),
        [0xfd, b'7', b'z', ..] => return refuse("it is packed with xz; give it the ending .xz"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            return refuse("it is packed with zstd; give it the ending .zst");
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return refuse("it is UTF-16; save it as UTF-8"),
        _ if head.trim_ascii().is_empty() => return refuse("it is empty"),
        _ => {}
    }
    let mut survey = Survey::default();
    if is_own_json(head) {
        return Ok((Kind::Json, survey));
    }
    ftrace::read(&mut &*head, &mut survey)?;
    if survey.records > 0 {
        return Ok((Kind::FtraceText, survey));
    }
    if trace_stat::recognises(head) {
        return Ok((Kind::TraceStat, survey));
    }
    if let Some(layout) = bare_dump(head, survey.header.is_some()) {
        return refuse(&format!(
            "it is the kernel's {layout} dump, which names no events; \
             turn options/{layout} off and read the trace again, or use trace-cmd extract"
        ));
    }
    match survey.header {
        Some(Header { latency: Some(latency), .. }) if latency.0 > 0 => {
            Ok((Kind::FtraceText, survey))
        }
        Some(_) => refuse(
            "the trace is empty: it has a header and no events; \
             check that tracing_on was 1 and that the tracer or the events were enabled",
        ),
        None => refuse(
            "it is not a trace that holdup knows: no line was understood; \
             `holdup report --help` lists the formats",
        ),
    }
}

fn is_own_json(head: &[u8]) -> bool {
    let keys = head.trim_ascii_start().strip_prefix(b"{");
    keys.is_some_and(|keys| keys.trim_ascii_start().starts_with(b"\"schema\""))
}

/// The `raw`, `hex` and `bin` layouts, which hold only numbers.
fn bare_dump(head: &[u8], has_header: bool) -> Option<&'static str> {
    let line = head.split(|&byte| byte == b'\n').find(|line| !line.starts_with(b"#"))?;
    let columns: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let all = |wanted: fn(&mut Cursor<'_>) -> Option<u64>| {
        columns.len() > 3
            && columns[..3].iter().all(|column| {
                let mut at = Cursor(column);
                wanted(&mut at).is_some() && at.is_empty()
            })
    };
    if all(|at| at.hex()) && columns[1].len() == 8 {
        Some("hex")
    } else if all(|at| at.number()) && columns[2].len() > 6 {
        Some("raw")
    } else {
        (has_header && head.contains(&0)).then_some("bin")
    }
}
