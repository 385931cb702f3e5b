//! The table's columns, and their Parquet form.

use std::io;
use std::sync::Arc;

use holdup_model::{Name, Nanos};
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

use super::{Key, Period, Row};

enum Column {
    /// Since 1970.
    Time(fn(&Row<'_>) -> Option<Nanos>),
    Number(fn(&Row<'_>) -> Option<u64>),
    Flag(fn(&Row<'_>) -> bool),
    Text(for<'a> fn(&Row<'a>) -> Option<&'a str>),
    List(for<'a> fn(&Row<'a>) -> &'a [Name]),
}

/// Users' queries depend on these names and types. Add to them, and change none.
const COLUMNS: &[(&str, Column)] = &[
    ("time", Column::Time(|row| row.period.start)),
    ("host", Column::Text(|row| row.period.host.as_ref().map(Name::as_str))),
    ("cgroup", Column::Text(|row| row.key.cgroup.as_ref().map(Name::as_str))),
    ("comm", Column::Text(|row| row.key.via.first().map(Name::as_str))),
    ("cause_comm", Column::Text(|row| row.key.via.last().map(Name::as_str))),
    ("kind", Column::Text(|row| row.key.kind)),
    ("detail", Column::Text(|row| row.key.detail)),
    ("function", Column::Text(|row| row.key.function.as_deref())),
    ("on_kind", Column::Text(|row| row.key.on.as_ref().map(|on| on.0))),
    ("on_name", Column::Text(|row| row.key.on.as_ref().map(|on| on.1.as_str()))),
    ("via", Column::List(|row| &row.key.via)),
    ("stack", Column::List(|row| &row.key.stack)),
    ("idle", Column::Flag(|row| row.key.idle)),
    ("ns", Column::Number(|row| Some(row.times.all.0))),
    ("reason", Column::Text(|row| row.key.reason)),
    ("by_comm", Column::Text(|row| row.key.by.as_ref().map(Name::as_str))),
    ("slow_ns", Column::Number(|row| row.times.typical.map(|_| row.times.all.0))),
    ("typical_ns", Column::Number(|row| row.times.typical.map(|mean| mean.0))),
    ("period_ns", Column::Number(|row| Some(row.period.length.0))),
    ("untraced_ns", Column::Number(|row| Some(row.period.untraced.0))),
    ("lost", Column::Number(|row| Some(row.period.lost))),
    ("stalls", Column::Number(|row| row.period.stalls.map(|stalls| stalls.all))),
    ("unsaved_stalls", Column::Number(|row| row.period.stalls.map(|stalls| stalls.unsaved))),
];

impl Column {
    fn declaration(&self, name: &str) -> String {
        match self {
            // Spark has no finer timestamps than microseconds.
            Self::Time(_) => format!("optional int64 {name} (TIMESTAMP(MICROS, true));"),
            Self::Number(_) => format!("optional int64 {name};"),
            Self::Flag(_) => format!("optional boolean {name};"),
            Self::Text(_) => format!("optional binary {name} (STRING);"),
            Self::List(_) => format!(
                "required group {name} (LIST) {{ \
                 repeated group list {{ required binary element (STRING); }} }}"
            ),
        }
    }

    fn write(&self, rows: &[Row<'_>], to: &mut SerializedColumnWriter<'_>) -> Result<usize> {
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let rows = rows.iter();
        match self {
            Self::Time(of) => {
                write_values::<Int64Type>(rows.map(|row| Some(signed(of(row)?.0 / 1000))), to)
            }
            Self::Number(of) => write_values::<Int64Type>(rows.map(|row| of(row).map(signed)), to),
            Self::Flag(of) => write_values::<BoolType>(rows.map(|row| Some(of(row))), to),
            Self::Text(of) => {
                write_values::<ByteArrayType>(rows.map(|row| of(row).map(ByteArray::from)), to)
            }
            Self::List(of) => write_lists(rows.map(of), to),
        }
    }
}

fn write_values<T: DataType>(
    values: impl Iterator<Item = Option<T::T>>,
    to: &mut SerializedColumnWriter<'_>,
) -> Result<usize> {
    let values: Vec<_> = values.collect();
    let defined: Vec<_> = values.iter().map(|value| i16::from(value.is_some())).collect();
    let present: Vec<_> = values.into_iter().flatten().collect();
    to.typed::<T>().write_batch(&present, Some(&defined), None)
}

fn write_lists<'a>(
    lists: impl Iterator<Item = &'a [Name]>,
    to: &mut SerializedColumnWriter<'_>,
) -> Result<usize> {
    let (mut items, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for list in lists {
        items.extend(list.iter().map(|item| ByteArray::from(item.as_str())));
        // An empty list has one pair of levels too, which says that it has no item.
        for place in 0..list.len().max(1) {
            defined.push(i16::from(!list.is_empty()));
            repeated.push(i16::from(place > 0));
        }
    }
    to.typed::<ByteArrayType>().write_batch(&items, Some(&defined), Some(&repeated))
}

/// The bytes of a Parquet file with these periods' rows. The notes go into its metadata.
pub fn write_parquet(periods: &[Period], notes: &[String]) -> io::Result<Vec<u8>> {
    let empty = Key::default();
    let rows: Vec<_> = periods.iter().flat_map(|period| period.rows(&empty)).collect();
    write_rows(&rows, notes).map_err(io::Error::other)
}

fn write_rows(rows: &[Row<'_>], notes: &[String]) -> Result<Vec<u8>> {
    let fields: String = COLUMNS.iter().map(|(name, column)| column.declaration(name)).collect();
    let schema = parse_message_type(&format!("message causes {{ {fields} }}"))?;
    let notes = KeyValue::new("holdup.notes".into(), serde_json::json!(notes).to_string());
    // Most tables have a few dozen rows, so dictionaries and indexes would outweigh the data.
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled("time".into(), EnabledStatistics::Chunk)
        .set_key_value_metadata(Some(vec![notes]));
    let mut file =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?;
    let mut group = file.next_row_group()?;
    for (_, column) in COLUMNS {
        let mut to = group.next_column()?.expect("the schema is made from the same list");
        column.write(rows, &mut to)?;
        to.close()?;
    }
    group.close()?;
    file.into_inner()
}
