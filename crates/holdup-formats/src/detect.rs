//! Recognising a file by how it begins.

use crate::foreign::Foreign;
use crate::summed::Layout;
use crate::text::Cursor;
use crate::{Header, ReadError, Survey, ftrace, perf_data, perf_text, trace_dat, trace_stat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    FtraceText,
    TraceDat,
    PerfData,
    /// From `perf script` or `perf trace`.
    PerfText,
    Summed(Layout),
    TraceStat,
    Recording,
    /// holdup's own `--json` output.
    Json,
}

impl Kind {
    /// For messages: "the file is ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::FtraceText => "ftrace text",
            Self::TraceDat => "a trace.dat",
            Self::PerfData => "a perf.data",
            Self::PerfText => "perf's text",
            Self::Summed(Layout::Folded) => "folded stacks",
            Self::Summed(Layout::Bcc) => "bcc's stacks",
            Self::Recording => "a holdup recording",
            Self::TraceStat => "a trace_stat table",
            Self::Json => "a JSON report, which only --diff reads",
        }
    }
}

/// So many lines of ftrace text are no accident.
const SURE: u64 = 1000;

/// What a file is, and what the records in its `head` hold if it is text.
pub fn detect(head: &[u8]) -> Result<(Kind, Survey), ReadError> {
    let refuse = |why: &str| Err(ReadError::Refused(why.to_owned()));
    if head.starts_with(crate::recording::MAGIC) {
        return Ok((Kind::Recording, Survey::default()));
    }
    if head.trim_ascii().is_empty() {
        return refuse("it is empty");
    }
    let mut survey = Survey::default();
    if is_own_json(head) {
        return Ok((Kind::Json, survey));
    }
    if head.starts_with(trace_dat::MAGIC) {
        return Ok((Kind::TraceDat, survey));
    }
    if perf_data::MAGICS.iter().any(|magic| head.starts_with(magic)) {
        return Ok((Kind::PerfData, survey));
    }
    // Prose may hold a line that looks like another format, so the reader that understands most wins.
    let mut by_perf = Survey::default();
    ftrace::read(&mut &*head, &mut survey)?;
    // None of perf's lines can pass for a call, so it cannot win against that many.
    let has_few_calls = survey.calls * 2 <= memchr::memchr_iter(b'\n', head).count() as u64 + 1;
    if has_few_calls && (survey.records < SURE || begins_as_perfs(head)) {
        perf_text::read(&mut &*head, &mut by_perf)?;
    }
    let understood = by_perf.records.max(survey.records);
    let layout = || Layout::of(head).filter(|_| survey.header.is_none());
    // The kernel's own columns are like nothing else, so many of them need no second look.
    if (survey.records < SURE || by_perf.records > survey.records)
        && let Some(foreign) = Foreign::of(head, understood)
        && (foreign.is_prevalent || layout().is_none())
    {
        return refuse(foreign.refusal);
    }
    if by_perf.records >= survey.records.max(1) {
        return Ok((Kind::PerfText, by_perf));
    }
    if survey.records > survey.gaps {
        return Ok((Kind::FtraceText, survey));
    }
    if trace_stat::recognises(head) {
        return Ok((Kind::TraceStat, survey));
    }
    if let Some(layout) = layout() {
        return Ok((Kind::Summed(layout), survey));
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

/// ftrace's reader takes some of perf's lines for its own, those of a thread called `worker-1`.
fn begins_as_perfs(head: &[u8]) -> bool {
    let mut survey = Survey::default();
    perf_text::read(&mut &head[..head.len().min(32 << 10)], &mut survey).is_ok()
        && survey.records > 0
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
