//! Weighted stacks as a gzipped pprof profile.
//!
//! A sample's frames are those of the flame graph: the thread's name, its stack, then its waker's.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use holdup_model::{LocationId, Name, Stacks, Unit, WeightedStack};
use indexmap::IndexSet;
use prost::Message;

use crate::Weighted;

/// The messages of pprof's profile.proto, with the fields that are written here.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mappings: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub strings: Vec<String>,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(uint64, tag = "12")]
        pub period: u64,
        #[prost(uint64, repeated, tag = "13")]
        pub comments: Vec<u64>,
    }

    #[derive(Message, Clone)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")]
        pub kind: u64,
        #[prost(uint64, tag = "2")]
        pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub locations: Vec<u64>,
        #[prost(uint64, repeated, tag = "2")]
        pub values: Vec<u64>,
        #[prost(message, repeated, tag = "3")]
        pub labels: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")]
        pub key: u64,
        #[prost(uint64, tag = "2")]
        pub text: u64,
        #[prost(uint64, tag = "3")]
        pub number: u64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "3")]
        pub limit: u64,
        #[prost(uint64, tag = "5")]
        pub file: u64,
        #[prost(uint64, tag = "6")]
        pub build_id: u64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping: u64,
        #[prost(uint64, tag = "3")]
        pub address: u64,
        #[prost(message, repeated, tag = "4")]
        pub lines: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function: u64,
        #[prost(uint64, tag = "2")]
        pub line: u64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub name: u64,
        #[prost(uint64, tag = "4")]
        pub file: u64,
    }
}

/// Where a profile's rows came from, in their order: each machine, if known, and how many rows.
pub type Hosts = [(Option<Name>, usize)];

/// Every mapping starts at 0, so that an address is the module's own.
const MAPPING_SIZE: u64 = 1 << 47;

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Code(LocationId),
    /// A thread's name, as an index into the strings.
    Thread(u64),
}

#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    functions: IndexSet<(u64, u64)>,
    places: IndexSet<Place>,
}

impl Tables {
    /// pprof prints names as they are, so they go in as they would go to a terminal.
    fn string(&mut self, text: impl ToString) -> u64 {
        self.strings.insert_full(text.to_string()).0 as u64
    }

    fn line(&mut self, name: u64, file: u64, line: u32) -> proto::Line {
        let function = self.functions.insert_full((name, file)).0 as u64 + 1;
        proto::Line { function, line: line.into() }
    }

    fn sample(
        &mut self,
        stacks: &Stacks,
        row: &WeightedStack,
        host: Option<&Name>,
    ) -> proto::Sample {
        let mut places = Vec::new();
        let mut labels = vec![self.label("thread", &row.comm)];
        labels.extend(host.map(|host| self.label("host", host)));
        if let Some(waker) = &row.waker {
            places.extend(stacks.walk(waker.stack).map(Place::Code));
            places.push(Place::Thread(self.string(format_args!("-> {}", waker.comm))));
            labels.push(self.label("waker", &waker.comm));
        }
        places.extend(stacks.walk(row.stack).map(Place::Code));
        places.push(Place::Thread(self.string(&row.comm)));
        if let Some(tid) = row.tid {
            labels.push(proto::Label { key: self.string("tid"), text: 0, number: tid.0.into() });
        }
        let locations = places.into_iter().map(|at| self.places.insert_full(at).0 as u64 + 1);
        let values = vec![row.value.min(i64::MAX as u64)];
        proto::Sample { locations: locations.collect(), values, labels }
    }

    fn label(&mut self, key: &str, text: impl ToString) -> proto::Label {
        proto::Label { key: self.string(key), text: self.string(text), number: 0 }
    }

    fn location(&mut self, stacks: &Stacks, id: u64, place: &Place) -> proto::Location {
        let at = match *place {
            Place::Code(at) => at,
            Place::Thread(name) => {
                return proto::Location {
                    id,
                    mapping: 0,
                    address: 0,
                    lines: vec![self.line(name, 0, 0)],
                };
            }
        };
        let lines = stacks.frames_at(at).rev().map(|frame| {
            let name = self.string(frame.function());
            let file = frame.symbol.and_then(|s| s.file.as_ref()).map_or(0, |f| self.string(f));
            self.line(name, file, frame.symbol.and_then(|symbol| symbol.line).unwrap_or(0))
        });
        let location = stacks.location(at);
        proto::Location {
            id,
            mapping: location.module.map_or(0, |module| u64::from(module.0) + 1),
            address: location.offset.unwrap_or(0),
            lines: lines.collect(),
        }
    }
}

/// Pyroscope refuses a type with anything but lower-case letters and underscores.
fn sample_type(title: &str) -> String {
    let title = title.to_ascii_lowercase();
    let words = title.split(|c: char| !c.is_ascii_lowercase()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

pub(crate) fn write(
    weighted: &Weighted<'_>,
    hosts: &Hosts,
    notes: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (stacks, mut tables) = (weighted.stacks, Tables::default());
    tables.string("");
    let unit = match weighted.profile.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Count => "count",
    };
    let kind = tables.string(sample_type(weighted.title));
    let value = proto::ValueType { kind, unit: tables.string(unit) };
    let mut hosts = hosts.iter().flat_map(|(host, rows)| std::iter::repeat_n(host.as_ref(), *rows));
    let rows = weighted.profile.rows.iter();
    let samples = rows.map(|row| tables.sample(stacks, row, hosts.next().flatten())).collect();
    let places = std::mem::take(&mut tables.places);
    let locations =
        places.iter().zip(1..).map(|(at, id)| tables.location(stacks, id, at)).collect();
    let mappings = stacks.modules().iter().zip(1..).map(|(module, id)| proto::Mapping {
        id,
        limit: MAPPING_SIZE,
        file: tables.string(&module.path),
        build_id: tables.string(module.build_id_text().unwrap_or_default()),
        has_functions: true,
    });
    let mappings = mappings.collect();
    let comments = notes.iter().map(|note| tables.string(note)).collect();
    let functions = tables.functions.iter().zip(1..);
    let profile = proto::Profile {
        sample_types: vec![value.clone()],
        samples,
        mappings,
        locations,
        functions: functions
            .map(|(&(name, file), id)| proto::Function { id, name, file })
            .collect(),
        strings: tables.strings.into_iter().collect(),
        period_type: Some(value),
        period: 1,
        comments,
    };
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish().map(drop)
}
