//! The flags that shape a function table, which `funcs` and `report` share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdup_model::{Detail, Split};
use holdup_render::{Column, Format, FunctionsLayout};

use crate::output::Outputs;

#[derive(clap::Args)]
#[command(next_help_heading = "Function table")]
pub struct TableArgs {
    /// The column to sort by, largest first [default: time]
    #[arg(long, value_name = "COLUMN", value_parser = column(), ignore_case = true)]
    sort: Option<Column>,

    /// Show only the first N rows; 0 is all [default: 50 in text, all in JSON]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,

    /// Add a table for each CPU. A call counts where it returned
    #[arg(long, conflicts_with = "per_thread")]
    per_cpu: bool,

    /// Add a table for each thread
    #[arg(long)]
    per_thread: bool,

    /// Add a histogram of each function's calls
    #[arg(long)]
    hist: bool,

    /// Add the stacks of each function's slowest calls
    #[arg(long)]
    callers: bool,

    /// Add the call tree. -o .svg and .folded write it too
    #[arg(long)]
    tree: bool,
}

fn column() -> impl TypedValueParser<Value = Column> {
    let named = |word: String| Column::all().find(|c| c.word().eq_ignore_ascii_case(&word));
    PossibleValuesParser::new(Column::all().map(Column::word))
        .map(move |word| named(word).unwrap_or_default())
}

impl TableArgs {
    pub fn layout(&self) -> FunctionsLayout {
        FunctionsLayout {
            sort: self.sort.unwrap_or_default(),
            top: self.top,
            histograms: self.hist,
            tree: self.tree,
            callers: self.callers,
        }
    }

    /// What must be gathered for these flags and outputs.
    pub fn detail(&self, outputs: &Outputs) -> Detail {
        let drawn = outputs.formats().any(|format| !matches!(format, Format::Text | Format::Json));
        let split = self.per_cpu.then_some(Split::Cpu).or(self.per_thread.then_some(Split::Thread));
        Detail { split, tree: self.tree || drawn, slowest: self.callers }
    }

    pub fn is_given(&self) -> bool {
        self.sort.is_some() || self.per_cpu || self.needs_calls().is_some()
    }

    /// The first flag given that needs single calls, which a table of sums does not have.
    pub fn needs_calls(&self) -> Option<&'static str> {
        let flags = [
            (self.per_thread, "--per-thread"),
            (self.hist, "--hist"),
            (self.callers, "--callers"),
            (self.tree, "--tree"),
        ];
        flags.into_iter().find_map(|(given, flag)| given.then_some(flag))
    }
}
