//! A text table whose columns are as wide as their contents: a name, then figures.

use std::io::{self, Write};

use crate::style::STRONG;

/// A longer name pushes its own figures to the right, and not everybody's.
const WIDEST_NAME: usize = 60;

/// The first row holds the headings.
pub(crate) fn write(rows: &[Vec<String>], out: &mut dyn Write) -> io::Result<()> {
    let Some((headings, body)) = rows.split_first() else { return Ok(()) };
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.filter(|&width| column > 0 || width <= WIDEST_NAME).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..headings.len()).map(width).collect();
    let line = |row: &[String]| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column == 0 { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ")
    };
    let rules: Vec<_> = headings.iter().map(|heading| "-".repeat(heading.len())).collect();
    writeln!(out, "  {STRONG}{}{STRONG:#}\n  {}", line(headings), line(&rules))?;
    body.iter().try_for_each(|row| writeln!(out, "  {}", line(row)))
}
