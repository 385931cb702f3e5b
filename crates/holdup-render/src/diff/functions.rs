//! Two function tables side by side, the largest change first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use holdup_model::{Name, Nanos};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use super::side::Row;
use super::{difference, percent, signed};
use crate::functions::{DEFAULT_TOP, micros};
use crate::style::FAINT;
use crate::{Column, FunctionsLayout, grid, json};

/// The row is empty on a side that lacks the function.
struct Change {
    name: Name,
    before: Row,
    after: Row,
}

impl Change {
    fn values(&self, column: Column) -> Option<(u64, u64)> {
        let value = |row: &Row| if row.is_empty() { Some(0) } else { row.get(&column).copied() };
        value(&self.before).zip(value(&self.after))
    }

    fn size(&self, column: Column) -> Option<u64> {
        self.values(column).map(|(before, after)| before.abs_diff(after))
    }
}

pub(super) struct FunctionChanges {
    rows: Vec<Change>,
    /// The columns that both sides have.
    columns: Vec<Column>,
}

impl FunctionChanges {
    pub fn new(
        mut before: BTreeMap<Name, Row>,
        mut after: BTreeMap<Name, Row>,
        sort: Column,
    ) -> Self {
        let has = |rows: &BTreeMap<Name, Row>, column| {
            rows.is_empty() || rows.values().any(|row| row.contains_key(&column))
        };
        let columns: Vec<_> =
            Column::numeric().filter(|&c| has(&before, c) && has(&after, c)).collect();
        for name in after.keys() {
            before.entry(name.clone()).or_default();
        }
        let change = |(name, before)| Change {
            before,
            after: after.remove(&name).unwrap_or_default(),
            name,
        };
        let mut rows: Vec<_> = before.into_iter().map(change).collect();
        if sort != Column::Name {
            let keys = [sort, Column::Time, Column::Hits];
            rows.sort_by_cached_key(|row| {
                Reverse(keys.map(|c| row.size(c).filter(|_| columns.contains(&c))))
            });
        }
        Self { rows, columns }
    }

    pub fn text(&self, layout: FunctionsLayout, out: &mut dyn Write) -> io::Result<()> {
        let known = |column: &Column| self.columns.contains(column);
        let main = [layout.sort, Column::Time].into_iter().find(known).unwrap_or(Column::Hits);
        let others = [
            Column::Hits,
            Column::Time,
            Column::Average,
            Column::Own,
            Column::OnCpu,
            Column::OffCpu,
        ];
        let others: Vec<_> = others.into_iter().filter(|c| known(c) && *c != main).collect();
        let changed: Vec<_> = (self.rows.iter())
            .filter(|row| self.columns.iter().any(|&column| row.size(column) > Some(0)))
            .collect();

        let title = main.heading();
        let mut headings = vec![
            "Function".into(),
            format!("{title} before"),
            format!("{title} after"),
            "Change".into(),
            "%".into(),
        ];
        headings.extend(others.iter().map(|column| format!("{} change", column.heading())));
        let mut lines = vec![headings];
        for row in changed.iter().take(layout.limit(DEFAULT_TOP)) {
            let size = |value: u64| {
                if main == Column::Hits { value.to_string() } else { micros(Nanos(value)) }
            };
            let cells = row
                .values(main)
                .map(|(a, b)| [size(a), size(b), signed(a, b, size), percent(a, b)]);
            let mut line = vec![row.name.to_string()];
            line.extend(cells.unwrap_or_else(|| ["-"; 4].map(String::from)));
            line.extend(others.iter().map(|&column| match row.values(column) {
                None => "-".into(),
                Some((a, b)) if column == Column::Hits => signed(a, b, |hits| hits.to_string()),
                Some((a, b)) => signed(a, b, |nanos| Nanos(nanos).to_string()),
            }));
            lines.push(line);
        }
        if !changed.is_empty() {
            grid::write(&lines, out)?;
        }
        if let more @ 1.. = changed.len() + 1 - lines.len() {
            writeln!(out, "  {FAINT}{more} more; --top 0 shows all.{FAINT:#}")?;
        }
        writeln!(out, "\nChanged: {} of {} functions.", changed.len(), self.rows.len())
    }

    pub fn json(&self, layout: FunctionsLayout) -> Value {
        let rows = self.rows.iter().take(layout.limit(0));
        let functions = rows.map(|change| ChangeJson { change, columns: &self.columns }).collect();
        json::value(ChangesJson { of: "functions", functions })
    }
}

#[derive(serde::Serialize)]
struct ChangesJson<'a> {
    of: &'static str,
    functions: Vec<ChangeJson<'a>>,
}

/// It has the name, and three keys for each column, such as `before_hits`, `after_hits` and `delta_hits`.
struct ChangeJson<'a> {
    change: &'a Change,
    columns: &'a [Column],
}

impl Serialize for ChangeJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        row.serialize_entry(Column::Name.key(), self.change.name.as_str())?;
        for &column in self.columns {
            let Some((before, after)) = self.change.values(column) else { continue };
            let key = column.key();
            row.serialize_entry(&format_args!("before_{key}"), &before)?;
            row.serialize_entry(&format_args!("after_{key}"), &after)?;
            row.serialize_entry(&format_args!("delta_{key}"), &difference(before, after))?;
        }
        row.end()
    }
}
