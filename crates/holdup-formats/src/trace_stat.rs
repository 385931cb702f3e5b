//! The tables of the kernel's function profiler: `trace_stat/function0` and its siblings.
//!
//! Lines are read as words, so spacing, quote marks and table borders do not matter. Each header
//! starts another CPU's table.

use holdup_model::{Cpu, FunctionTable, Moments, Name, Nanos, Scope, Tally};

/// The kernel prints no more of a function's name.
pub const NAME_LENGTH: usize = 30;

/// Sums any number of tables.
#[derive(Default)]
pub struct Reader {
    table: FunctionTable,
    per_cpu: bool,
    /// The CPU that a file name gave for the next header.
    named: Option<Cpu>,
    scope: Option<Scope>,
    headers: usize,
    /// Whether the current table has a Time column. A row without a header needs one.
    hits_only: bool,
    /// Lines not understood since the last row. They count only if the table goes on after them.
    pending: Unread,
    unread: Unread,
}

#[derive(Default)]
struct Unread {
    lines: u64,
    first: Option<Name>,
}

fn words(line: &str) -> Vec<&str> {
    let line =
        line.trim_start_matches(|c: char| c.is_whitespace() || "\u{feff}>|#*\"'`".contains(c));
    let between = |c: char| c.is_whitespace() || "|\"`".contains(c);
    line.split(between).filter(|word| !word.is_empty()).collect()
}

/// The CPU of a file called `function3`, wherever it is.
pub fn cpu_of(path: &str) -> Option<Cpu> {
    path.rsplit('/').next()?.strip_prefix("function")?.parse().ok().map(Cpu)
}

/// Whether a file's first bytes hold a header or, failing that, a row with all of its columns.
pub fn recognises(start: &[u8]) -> bool {
    String::from_utf8_lossy(start).lines().any(|line| {
        let words = without_file_name(words(line)).1;
        words.starts_with(&["Function", "Hit"]) || row(&words, false).is_some()
    })
}

/// grep puts `function3:` before each line.
fn without_file_name(mut words: Vec<&str>) -> (Option<Cpu>, Vec<&str>) {
    let cpu = words.first().and_then(|word| cpu_of(word.strip_suffix(':')?));
    words.drain(..usize::from(cpu.is_some()));
    (cpu, words)
}

fn micros(words: &[&str]) -> Option<f64> {
    let [number, "us"] = words else { return None };
    number.parse().ok().filter(|micros: &f64| micros.is_finite() && *micros >= 0.0)
}

fn row<'a>(words: &[&'a str], hits_only: bool) -> Option<(&'a str, Tally)> {
    let [name, hits, times @ ..] = words else { return None };
    let hits: u64 = hits.parse().ok()?;
    if hits_only {
        return times.is_empty().then(|| (*name, Tally { hits, ..Tally::default() }));
    }
    let total = (micros(times.get(..2)?)? * 1e3).round();
    micros(times.get(2..4)?)?;
    let moments = micros(&times[4..]).and_then(|variance| moments(hits, total, variance * 1e6));
    Some((name, Tally { hits, total: Some(Nanos(total as u64)), moments, ..Tally::default() }))
}

/// The kernel works out `n(n-1)s^2` in 64 bits, which long calls overflow. What is left is as good
/// as random, so a value near the limit is dropped unless the total is too small to reach it.
fn moments(hits: u64, sum: f64, variance: f64) -> Option<Moments> {
    let (n, limit) = (hits as f64, u64::MAX as f64);
    let sound = (n - 1.0) * sum * sum < limit || n * (n - 1.0) * variance < limit / 100.0;
    sound.then(|| Moments { sum, squares: (n - 1.0) * variance + sum * sum / n })
}

impl Reader {
    pub fn new(per_cpu: bool) -> Self {
        Self { per_cpu, ..Self::default() }
    }

    /// Says that the lines which follow are from another file, and whose if its name tells.
    pub fn file(&mut self, cpu: Option<Cpu>) {
        (self.named, self.scope, self.hits_only) = (cpu, None, false);
        self.pending = Unread::default();
    }

    pub fn line(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        let (cpu, words) = without_file_name(words(&line));
        match words[..] {
            ["Function", "Hit", ref rest @ ..] => {
                self.headers += 1;
                self.scope = Some(self.named.take().map_or(Scope::Table(self.headers), Scope::Cpu));
                self.hits_only = rest.is_empty();
                self.pending = Unread::default();
            }
            // head and tail name each file so.
            ["==>", path, "<=="] => self.file(cpu_of(path)),
            _ if words.iter().all(|word| word.trim_matches(['-', ':']).is_empty()) => {}
            _ => match row(&words, self.hits_only) {
                Some((name, tally)) => self.add(name, cpu, &tally),
                None if self.scope.is_some() => {
                    self.pending.lines += 1;
                    self.pending.first.get_or_insert_with(|| line.trim().into());
                    // A damaged row is not prose, even at the end.
                    if words.get(1).is_some_and(|hits| hits.parse::<u64>().is_ok()) {
                        self.keep_pending();
                    }
                }
                None => {}
            },
        }
    }

    fn keep_pending(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        self.unread.lines += pending.lines;
        self.unread.first = self.unread.first.take().or(pending.first);
    }

    fn add(&mut self, name: &str, cpu: Option<Cpu>, tally: &Tally) {
        self.keep_pending();
        let named = self.named.map_or(Scope::Table(self.headers + 1), Scope::Cpu);
        let table = self.scope.get_or_insert(named);
        let scope = self.per_cpu.then(|| cpu.map_or_else(|| table.clone(), Scope::Cpu));
        self.table.add(&name.into(), scope, tally);
    }

    /// `None` if there was neither a header nor a row.
    pub fn finish(mut self) -> Option<FunctionTable> {
        if let Unread { lines, first: Some(first) } = self.unread {
            let lines =
                if lines == 1 { "1 line was".into() } else { format!("{lines} lines were") };
            self.table.loss.note(format!("{lines} not understood. The first: {first:.200}"));
        }
        (self.headers > 0 || !self.table.rows.is_empty()).then_some(self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_CPUS: &str = "  Function   Hit    Time            Avg             s^2
  --------   ---    ----            ---             ---
  vfs_read     2    4.000 us        2.000 us        2.000 us
  Function   Hit    Time            Avg             s^2
  --------   ---    ----            ---             ---
  schedule   621    10048680 us     16181.45 us     22537321 us
  vfs_read     1    8.000 us        8.000 us        0.000 us
";

    fn read(text: &str) -> FunctionTable {
        assert!(recognises(text.as_bytes()));
        let mut reader = Reader::new(true);
        text.split('\n').for_each(|line| reader.line(line.as_bytes()));
        reader.finish().unwrap()
    }

    #[test]
    fn tables_merge_as_their_calls_would() {
        let table = read(TWO_CPUS);
        let row = &table.rows["vfs_read"];
        // The calls took 1, 3 and 8 us.
        assert_eq!(
            (row.hits, row.total, row.deviation()),
            (3, Some(Nanos(12_000)), Some(Nanos(3606)))
        );
        assert_eq!(table.parts.keys().collect::<Vec<_>>(), [&Scope::Table(1), &Scope::Table(2)]);
    }

    #[test]
    fn a_variance_that_may_have_overflowed_is_dropped() {
        assert_eq!(read(TWO_CPUS).rows["schedule"].deviation(), None);
    }

    #[test]
    fn pasting_changes_nothing() {
        let collapsed =
            TWO_CPUS.lines().map(|l| l.split_whitespace().collect::<Vec<_>>().join(" "));
        let quoted: String = collapsed.map(|line| format!("> | {line}\r\n\r\n")).collect();
        let table = read(&format!("\u{feff}Here it is:\n{quoted}Thanks, and see you\n"));
        assert_eq!((table.rows, table.loss.notes), (read(TWO_CPUS).rows, vec![]));
    }

    #[test]
    fn hits_alone_and_rows_from_grep_are_read() {
        assert_eq!(read("Function Hit\n-------- ---\nkfree 12\n").rows["kfree"].hits, 12);
        let table = read("trace_stat/function3:  kfree 2 1.5 us 0.75 us\n");
        assert_eq!(table.parts[&Scope::Cpu(Cpu(3))]["kfree"].total, Some(Nanos(1500)));
    }

    #[test]
    fn a_cut_row_is_reported_and_not_counted() {
        let table = read(&format!("{TWO_CPUS}  kfree 12 34"));
        assert_eq!(table.loss.notes, ["1 line was not understood. The first: kfree 12 34"]);
        assert!(!table.rows.contains_key("kfree"));
    }
}
