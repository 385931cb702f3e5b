//! Lengths of time as bars, one for each power of two.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use holdup_model::{Histogram, Nanos};

const BAR: u64 = 40;

/// From the shortest row in use to the longest, with the empty ones between.
pub(crate) fn rows(histogram: &Histogram) -> Vec<(Range<Nanos>, u64)> {
    let mut counts = BTreeMap::<u32, u64>::new();
    for (range, count) in histogram.buckets() {
        *counts.entry(range.start.0.max(1).ilog2()).or_default() += count;
    }
    let (Some(&low), Some(&high)) = (counts.keys().next(), counts.keys().last()) else {
        return Vec::new();
    };
    let row = |power: u32| {
        let from = Nanos(if power == 0 { 0 } else { 1 << power });
        (from..Nanos(2u64.saturating_pow(power + 1)), counts.get(&power).copied().unwrap_or(0))
    };
    (low..=high).map(row).collect()
}

pub(crate) fn write(histogram: &Histogram, out: &mut dyn Write) -> io::Result<()> {
    let rows = rows(histogram);
    let most = rows.iter().map(|row| row.1).max().unwrap_or(1);
    for (Range { start, end }, count) in rows {
        let bar = "#".repeat(count.saturating_mul(BAR).div_ceil(most) as usize);
        writeln!(out, "{}", format!("  {start:>7} to {end:>7}  {count:>9}  {bar}").trim_end())?;
    }
    Ok(())
}
