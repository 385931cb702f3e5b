//! Other tools' output that holdup does not read, recognised so that the refusal can name it and
//! so that no reader takes it for its own.

use crate::text::{Cursor, for_each_line, is_word, unquote};

/// Whether a line is typical of a tool, and what to tell its user.
type Sign = (fn(&[u8]) -> bool, &'static str);

const SIGNS: [Sign; 4] = [
    (
        is_strace,
        "it is strace's output, which holdup does not read; run `holdup trace -- CMD` instead, \
         or give holdup the text of `perf trace`",
    ),
    (
        is_bpftrace,
        "it is bpftrace's output, which holdup does not read; run `holdup offwake` or \
         `holdup funcs` instead, or fold its stacks with stackcollapse-bpftrace.pl",
    ),
    (
        is_rtla,
        "it is rtla's summary, which holdup does not read; run rtla with -t and a limit such as \
         -a 100, and give holdup the trace that it saves, or run `holdup irqsoff`",
    ),
    (
        is_timehist,
        "it is the table of perf sched timehist or latency, which holdup does not read; run \
         `holdup report perf.data` on the recording that it was made from",
    ),
];

pub struct Foreign {
    pub refusal: &'static str,
    /// It is more than a line or two that somebody quoted.
    pub is_prevalent: bool,
}

impl Foreign {
    /// The tool with the most lines, if it has no fewer than the records that a reader `understood`.
    pub fn of(head: &[u8], understood: u64) -> Option<Self> {
        let (mut counts, mut lines) = ([0u64; SIGNS.len()], 0);
        for_each_line(&mut &*head, |line| {
            let line = unquote(line).trim_ascii_start();
            lines += u64::from(!line.is_empty());
            counts
                .iter_mut()
                .zip(SIGNS)
                .for_each(|(count, sign)| *count += u64::from(sign.0(line)));
        })
        .ok()?;
        let (count, (_, refusal)) = counts.into_iter().zip(SIGNS).max_by_key(|found| found.0)?;
        (count >= understood.max(1)).then_some(Self { refusal, is_prevalent: count * 3 > lines })
    }
}

fn has_words(line: &[u8], words: &str) -> bool {
    let found = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    found.take(words.split(' ').count()).eq(words.split(' ').map(str::as_bytes))
}

/// `[pid 12] 10:00:00.000100 read(0, "x", 1) = 1`, or the heading of `strace -c`.
fn is_strace(line: &[u8]) -> bool {
    let mut at = Cursor(line);
    if at.eat(b"[pid") {
        at.until(b']');
    }
    let mut in_milliseconds = false;
    while at.blanks().peek().is_some_and(|byte| byte.is_ascii_digit()) {
        let number = at.token();
        in_milliseconds |= matches!(number, [.., b'.', _, _, _]) && !number.contains(&b':');
    }
    if at.eat(b"<... ") {
        return at.until_text(b" resumed>").is_some();
    }
    if at.take_while(is_word).is_empty() || !at.eat(b"(") {
        return has_words(line, "% time seconds usecs/call");
    }
    // perf trace gives milliseconds to three places, and names each argument.
    let is_perfs = in_milliseconds || !at.take_while(is_word).is_empty() && at.eat(b": ");
    let has_result = memchr::memmem::rfind(at.0, b" = ")
        .is_some_and(|sign| at.0[..sign].trim_ascii_end().ends_with(b")"));
    !is_perfs && (has_result || line.ends_with(b"<unfinished ...>"))
}

/// `Attaching 2 probes...`, or a map: `@name[key]: 5`, whose key may span lines.
fn is_bpftrace(line: &[u8]) -> bool {
    let mut at = Cursor(line);
    if at.eat(b"Attaching ") || at.eat(b"Attached ") {
        return at.number().is_some() && at.blanks().eat(b"probe");
    }
    at.eat(b"@") && {
        at.take_while(is_word);
        matches!(at.peek(), Some(b'[' | b':'))
    }
}

fn is_rtla(line: &[u8]) -> bool {
    ["# RTLA", "Timer Latency", "Operating System Noise", "Hardware-related Noise"]
        .into_iter()
        .chain(["CPU COUNT |", "CPU Period Runtime", "Index IRQ-000", "IRQ handler delay:"])
        .any(|words| has_words(line, words))
}

/// A heading, or a row such as `12.345678 [0001] gcc[500] 0.014 0.003 1.148`.
fn is_timehist(line: &[u8]) -> bool {
    let mut at = Cursor(line);
    let is_row = at.number().is_some()
        && at.fraction(1).is_some()
        && at.blanks().eat(b"[")
        && at.number().is_some()
        && at.eat(b"] ");
    is_row || has_words(line, "time cpu task name") || has_words(line, "Task | Runtime ms")
}
