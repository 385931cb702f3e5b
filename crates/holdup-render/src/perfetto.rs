//! A timeline as a Perfetto trace: a track a thread, its states as slices, its wakeups as flows.

use std::io::{self, Write};

use holdup_model::{StackId, Stacks, Timeline, Timestamp, Track};
use prost::Message;
use rustc_hash::FxHashSet;

/// The messages of Perfetto's trace.proto, with the fields that are written here.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Trace {
        #[prost(message, optional, tag = "1")]
        pub packet: Option<Packet>,
    }

    #[derive(Message)]
    pub struct Packet {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, tag = "10")]
        pub sequence: u32,
        #[prost(message, optional, tag = "11")]
        pub event: Option<Event>,
        #[prost(message, optional, tag = "12")]
        pub interned: Option<Interned>,
        #[prost(uint32, tag = "13")]
        pub sequence_flags: u32,
        #[prost(message, optional, tag = "60")]
        pub track: Option<Track>,
    }

    #[derive(Message)]
    pub struct Track {
        #[prost(uint64, tag = "1")]
        pub uuid: u64,
        #[prost(string, optional, tag = "2")]
        pub name: Option<String>,
        #[prost(message, optional, tag = "3")]
        pub process: Option<Process>,
        #[prost(message, optional, tag = "4")]
        pub thread: Option<Thread>,
        #[prost(uint64, optional, tag = "5")]
        pub parent: Option<u64>,
    }

    #[derive(Message)]
    pub struct Process {
        #[prost(uint32, tag = "1")]
        pub pid: u32,
        #[prost(string, tag = "6")]
        pub name: String,
    }

    #[derive(Message)]
    pub struct Thread {
        #[prost(uint32, tag = "1")]
        pub pid: u32,
        #[prost(uint32, tag = "2")]
        pub tid: u32,
        #[prost(string, tag = "5")]
        pub name: String,
    }

    #[derive(Message)]
    pub struct Event {
        #[prost(message, optional, tag = "4")]
        pub annotation: Option<Annotation>,
        #[prost(uint32, tag = "9")]
        pub kind: u32,
        #[prost(uint64, optional, tag = "10")]
        pub interned_name: Option<u64>,
        #[prost(uint64, tag = "11")]
        pub track: u64,
        #[prost(string, optional, tag = "23")]
        pub name: Option<String>,
        #[prost(fixed64, optional, tag = "47")]
        pub flow: Option<u64>,
        #[prost(fixed64, optional, tag = "48")]
        pub ended_flow: Option<u64>,
    }

    #[derive(Message)]
    pub struct Annotation {
        #[prost(string, tag = "10")]
        pub name: String,
        #[prost(uint64, tag = "17")]
        pub interned_value: u64,
    }

    #[derive(Message)]
    pub struct Interned {
        #[prost(message, repeated, tag = "2")]
        pub names: Vec<Text>,
        #[prost(message, repeated, tag = "29")]
        pub values: Vec<Text>,
    }

    #[derive(Message)]
    pub struct Text {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(string, tag = "2")]
        pub text: String,
    }

    pub const BEGIN: u32 = 1;
    pub const END: u32 = 2;
    pub const INSTANT: u32 = 3;
    pub const STARTS_INTERNING: u32 = 1;
    pub const USES_INTERNING: u32 = 2;
}

use proto::{Event, Packet};

/// Each of the timeline's tracks has three uuids.
#[derive(Clone, Copy)]
enum Lane {
    States = 1,
    Path,
    Process,
}

fn uuid(track: u32, lane: Lane) -> u64 {
    u64::from(track) * 3 + lane as u64
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
}

impl Writer<'_> {
    /// A trace is its packets one after another, so each can go out as a trace of its own.
    fn packet(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        proto::Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    fn track(&mut self, track: proto::Track) -> io::Result<()> {
        self.packet(Packet { track: Some(track), ..Packet::default() })
    }

    fn event(&mut self, time: Timestamp, track: u64, kind: u32, event: Event) -> io::Result<()> {
        let (timestamp, event) = (Some(time.0), Some(Event { kind, track, ..event }));
        let sequence_flags = proto::USES_INTERNING;
        self.packet(Packet { timestamp, event, sequence_flags, ..Packet::default() })
    }

    fn describe(&mut self, index: u32, track: &Track, as_thread: bool) -> io::Result<()> {
        let (name, empty) = (track.name.to_string(), proto::Track::default);
        let ids = track
            .tid
            .filter(|_| as_thread)
            .map(|tid| (track.pid.map_or(tid.0, |pid| pid.0), tid.0));
        if let Some((pid, _)) = ids.filter(|(pid, tid)| pid == tid) {
            let process = Some(proto::Process { pid, name: name.clone() });
            self.track(proto::Track { uuid: uuid(index, Lane::Process), process, ..empty() })?;
        }
        let states = uuid(index, Lane::States);
        let thread = ids.map(|(pid, tid)| proto::Thread { pid, tid, name: name.clone() });
        self.track(proto::Track { uuid: states, name: Some(name), thread, ..empty() })?;
        if track.path.is_empty() {
            return Ok(());
        }
        let (name, parent) = (Some("critical path".to_owned()), Some(states));
        self.track(proto::Track { uuid: uuid(index, Lane::Path), name, parent, ..empty() })
    }
}

fn named(name: &str) -> Event {
    Event { name: Some(name.to_owned()), ..Event::default() }
}

pub(crate) fn write(timeline: &Timeline, stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer { out, buffer: Vec::new() };
    let mut interned = proto::Interned::default();
    for (label, id) in timeline.labels.iter().zip(1..) {
        let frames = stacks.frames(label.stack).rev().map(|frame| frame.function().to_string());
        interned.names.push(proto::Text { id, text: label.name.to_string() });
        interned.values.push(proto::Text { id, text: frames.collect::<Vec<_>>().join("\n") });
    }
    let (interned, sequence_flags) = (Some(interned), proto::STARTS_INTERNING);
    writer.packet(Packet { interned, sequence_flags, ..Packet::default() })?;

    let mut tids = FxHashSet::default();
    for (track, index) in timeline.tracks.iter().zip(0..) {
        // Perfetto knows one thread by each tid, so a second with the same gets a plain track.
        writer.describe(index, track, tids.insert(track.tid))?;
        let (states, path) = (uuid(index, Lane::States), uuid(index, Lane::Path));
        for slice in &track.slices {
            let id = u64::from(slice.label) + 1;
            let annotation = (timeline.labels[slice.label as usize].stack != StackId::EMPTY)
                .then(|| proto::Annotation { name: "stack".to_owned(), interned_value: id });
            let begin = Event { interned_name: Some(id), annotation, ..Event::default() };
            writer.event(slice.start, states, proto::BEGIN, begin)?;
            writer.event(slice.end, states, proto::END, Event::default())?;
        }
        for mark in &track.path {
            writer.event(mark.start, path, proto::BEGIN, named("critical path"))?;
            writer.event(mark.end, path, proto::END, Event::default())?;
        }
    }
    for (arrow, flow) in timeline.arrows.iter().zip((1..).map(Some)) {
        let (from, to) = (uuid(arrow.from, Lane::States), uuid(arrow.to, Lane::States));
        writer.event(arrow.time, from, proto::INSTANT, Event { flow, ..named("wakes") })?;
        writer.event(
            arrow.time,
            to,
            proto::INSTANT,
            Event { ended_flow: flow, ..named("woken") },
        )?;
    }
    Ok(())
}
