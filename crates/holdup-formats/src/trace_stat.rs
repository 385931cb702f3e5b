//! The tables of the kernel's function profiler: `trace_stat/function0` and its siblings.
//!
//! Lines are read as words, so spacing, quote marks and table borders do not matter. Each header
//! starts another CPU's table.

use std::io::BufRead;

use holdup_model::{Cpu, FunctionTable, Moments, Nanos, Scope, Tally};

use crate::ReadError;
use crate::text::{Unread, for_each_line, unquote};

/// The kernel prints no more of a function's name.
pub const NAME_LENGTH: usize = 30;

/// Sums any number of tables.
#[derive(Default)]
pub struct Reader {
    table: FunctionTable,
    per_cpu: bool,
    headers: usize,
}

/// Where in one file the reader is.
#[derive(Default)]
struct Place {
    /// The CPU that a file name gave for the next header.
    named: Option<Cpu>,
    /// `None` before the first table.
    scope: Option<Scope>,
    /// The table has no Time column. A row without a header needs one.
    hits_only: bool,
}

fn words(line: &str) -> Vec<&str> {
    let line = line.trim_start_matches(|c: char| c.is_whitespace() || ">|#*\"'`".contains(c));
    let between = |c: char| c.is_whitespace() || "|\"`".contains(c);
    line.split(between).filter(|word| !word.is_empty()).collect()
}

/// The CPU of a file called `function3`, wherever it is.
fn cpu_of(path: &str) -> Option<Cpu> {
    path.rsplit('/').next()?.strip_prefix("function")?.parse().ok().map(Cpu)
}

/// Whether a file's first bytes hold a header or, failing that, a row with all of its columns.
pub(crate) fn recognises(start: &[u8]) -> bool {
    let mut found = false;
    let read = for_each_line(&mut &*start, |line| {
        let line = String::from_utf8_lossy(unquote(line));
        let words = without_file_name(words(&line)).1;
        found |= words.starts_with(&["Function", "Hit"]) || row(&words, false).is_some();
    });
    read.is_ok() && found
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
    let stated_average = Some(Nanos((micros(times.get(2..4)?)? * 1e3).round() as u64));
    let moments = micros(&times[4..]).and_then(|variance| moments(hits, total, variance * 1e6));
    Some((
        name,
        Tally {
            hits,
            total: Some(Nanos(total as u64)),
            stated_average,
            moments,
            ..Tally::default()
        },
    ))
}

/// The kernel works out `n(n-1)s^2` in 64 bits, which long calls overflow. What is left is as good
/// as random, so a value near the limit is dropped unless the total is too small to reach it.
fn moments(hits: u64, sum: f64, variance: f64) -> Option<Moments> {
    let (n, limit) = (hits as f64, u64::MAX as f64);
    let sound = (n - 1.0) * sum * sum < limit || n * (n - 1.0) * variance < limit / 100.0;
    // A call that migrates is a hit on one CPU and time on another, which can give nonsense too.
    let possible = n * variance <= sum * sum * 1.001;
    (sound && possible).then(|| Moments { sum, squares: (n - 1.0) * variance + sum * sum / n })
}

impl Reader {
    pub fn new(per_cpu: bool) -> Self {
        Self { per_cpu, ..Self::default() }
    }

    /// Adds a file's tables. Its name tells whose they are.
    pub fn read(&mut self, name: &str, input: &mut dyn BufRead) -> Result<(), ReadError> {
        let mut place = Place { named: cpu_of(name), ..Place::default() };
        let (mut unread, mut number) = (Unread::default(), 0);
        let loss = for_each_line(input, |line| {
            number += 1;
            if !self.line(&mut place, &String::from_utf8_lossy(unquote(line))) {
                unread.add(number, line);
            }
        })?;
        self.table.loss.merge(loss);
        unread.report(&mut self.table.loss);
        Ok(())
    }

    /// Whether the line was understood. Prose above the first table is.
    fn line(&mut self, place: &mut Place, line: &str) -> bool {
        let (cpu, words) = without_file_name(words(line));
        match words[..] {
            ["Function", "Hit", ref rest @ ..] => {
                self.headers += 1;
                place.scope =
                    Some(place.named.take().map_or(Scope::Table(self.headers), Scope::Cpu));
                place.hits_only = rest.is_empty();
            }
            // head and tail name each file so.
            ["==>", path, "<=="] => *place = Place { named: cpu_of(path), ..Place::default() },
            _ if words.iter().all(|word| word.trim_matches(['-', ':']).is_empty()) => {}
            _ => {
                let Some((name, tally)) = row(&words, place.hits_only) else {
                    return place.scope.is_none();
                };
                let headless = place.named.map_or(Scope::Table(self.headers + 1), Scope::Cpu);
                let table = place.scope.get_or_insert(headless);
                let scope = self.per_cpu.then(|| cpu.map_or_else(|| table.clone(), Scope::Cpu));
                self.table.add(&name.into(), scope, &tally);
            }
        }
        true
    }

    pub fn finish(self) -> FunctionTable {
        self.table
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
        reader.read("-", &mut text.as_bytes()).unwrap();
        reader.finish()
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
        let table = read(&format!("\u{feff}Here it is:\n{quoted}"));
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
        assert_eq!(
            table.loss.notes,
            [holdup_model::FileNote::LineNotUnderstood { number: 8, line: "kfree 12 34".into() }
                .into()]
        );
        assert!(!table.rows.contains_key("kfree"));
    }
}
