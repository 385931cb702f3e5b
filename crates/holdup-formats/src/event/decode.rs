//! From a binary record to the [`Record`] that its text would give.

use std::io::Write;
use std::ops::Range;

use holdup_model::{Cpu, Nanos, Space, Tid};
use rustc_hash::FxHashMap;

use super::{EventFormat, Kernel, Raw, Role, printk};
use crate::tracepoint::Fields;
use crate::{Body, Context, Flags, Handover, Place, Record, RecordSink, Tracepoint};

/// How many addresses' names are remembered before starting afresh.
const REMEMBERED: usize = 1 << 18;

/// Decodes the records of one kernel, from a file or from `trace_pipe_raw`.
pub struct Decoder {
    kernel: Kernel,
    /// By id.
    formats: Vec<Option<Box<EventFormat>>>,
    comms: FxHashMap<Tid, Box<[u8]>>,
    names: Names,
    text: Vec<u8>,
}

impl Decoder {
    pub fn new(kernel: Kernel) -> Self {
        let (formats, comms, names, text) = Default::default();
        Self { kernel, formats, comms, names, text }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub(crate) fn kernel_mut(&mut self) -> &mut Kernel {
        &mut self.kernel
    }

    pub fn add_format(&mut self, format: EventFormat) {
        let id = usize::from(format.id);
        self.formats.resize_with(self.formats.len().max(id + 1), || None);
        self.formats[id] = Some(format.into());
    }

    pub fn format(&self, id: u16) -> Option<&EventFormat> {
        self.formats.get(usize::from(id))?.as_deref()
    }

    /// Takes the text of `saved_cmdlines`.
    pub fn add_comms(&mut self, text: &[u8]) {
        self.comms.extend(text.split(|&byte| byte == b'\n').filter_map(|line| {
            let mut at = crate::text::Cursor(line);
            let tid = Tid(at.small()?);
            at.expect(b" ").map(|()| (tid, at.0.into()))
        }));
    }

    /// Sends one record. Its flags, and its thread unless `context` has one, come from `data`.
    /// `None` if it is too short for its kind.
    #[inline(always)]
    pub fn decode(
        &mut self,
        context: Context<'_>,
        data: &[u8],
        sink: &mut dyn RecordSink,
    ) -> Option<()> {
        let Self { kernel, formats, comms, names, text } = self;
        let comm_of = |tid| match tid {
            Tid::IDLE => &b"<idle>"[..],
            _ => comms.get(&tid).map_or(&[][..], |comm| comm),
        };
        let id = kernel.abi.uint(data, 0, 2)? as u16;
        let tid = context.tid.unwrap_or(Tid(kernel.abi.uint(data, 4, 4)? as u32));
        let comm = if context.comm.is_empty() { comm_of(tid) } else { context.comm };
        let flags = Some(Flags { bits: data[2], counts: data[3] });
        let context = Context { tid: Some(tid), comm, flags, ..context };
        let Some(Some(format)) = formats.get(usize::from(id)) else {
            sink.record(&Record { context, body: Body::Unknown { id }, text: b"", raw: None });
            return Some(());
        };
        let raw = Raw { format, data, kernel };
        let event = || {
            let (name, system) = (format.name.as_bytes(), format.system.as_bytes());
            Body::Event(Tracepoint { name, system, fields: Fields::Binary(raw) })
        };
        // Most records are these, and here their bodies are built in place.
        if format.role == Role::Tracepoint {
            sink.record(&Record { context, body: event(), text: b"", raw: Some(raw) });
            return Some(());
        }
        let address = |field| raw.int(field).map(|address| address as u64);
        let depth = || raw.int("depth").map(|depth| depth.max(0) as u32);
        names.make_room();
        let frames: Vec<_>;
        let body = match format.role {
            Role::Function => {
                let (ip, parent) = (address("ip")?, address("parent_ip")?);
                let (function, caller) = (names.find(ip, kernel), names.find(parent, kernel));
                let caller = (parent != 0).then(|| names.place(&caller));
                Body::Function { function: names.place(&function), args: b"", caller }
            }
            Role::GraphEntry => {
                let function = names.find(address("func")?, kernel);
                Body::Enter { function: names.place(&function), args: b"", depth: depth() }
            }
            Role::GraphExit => {
                let function = names.find(address("func")?, kernel);
                let times = address("rettime").zip(address("calltime"));
                let duration = times.map(|(end, start)| Nanos(end.saturating_sub(start)));
                Body::Exit { function: Some(names.place(&function)), depth: depth(), duration }
            }
            Role::KernelStack | Role::UserStack => {
                let found: Vec<_> = raw.frames().map(|at| names.find(at, kernel)).collect();
                frames = found.iter().map(|name| names.place(name)).collect();
                let space =
                    if format.role == Role::UserStack { Space::User } else { Space::Kernel };
                Body::Stack { space, frames: &frames }
            }
            Role::Wakeup | Role::Switch => {
                let next = Tid(raw.int("next_pid")? as u32);
                let handover = Handover {
                    prev: Tid(raw.int("prev_pid")? as u32),
                    prev_prio: raw.int("prev_prio")? as i32,
                    next,
                    next_prio: raw.int("next_prio")? as i32,
                    next_cpu: Cpu(raw.int("next_cpu")? as u32),
                    next_comm: comm_of(next),
                };
                if format.role == Role::Wakeup {
                    Body::Wakeup(handover)
                } else {
                    Body::Switch(handover)
                }
            }
            Role::Print | Role::Bprint | Role::Bputs => {
                text.clear();
                printk::message(&raw, text);
                Body::Print { text: text.strip_suffix(b"\n").unwrap_or(text) }
            }
            _ => event(),
        };
        sink.record(&Record { context, body, text: b"", raw: Some(raw) });
        Some(())
    }
}

impl Raw<'_> {
    /// A stack record's addresses. Its description shows eight, whatever the record holds.
    pub(crate) fn frames(&self) -> impl Iterator<Item = u64> {
        let abi = self.kernel.abi;
        let callers = self.format.field("caller").and_then(|field| self.data.get(field.offset..));
        let count =
            self.int("size").filter(|&size| size > 0).map_or(usize::MAX, |size| size as usize);
        let addresses = callers.unwrap_or_default().chunks_exact(abi.long).take(count);
        addresses
            .filter_map(move |bytes| abi.uint(bytes, 0, abi.long))
            .take_while(move |&address| address != 0 && address != u64::MAX >> (64 - 8 * abi.long))
    }
}

/// Addresses' names, kept because a trace names the same few over and over.
#[derive(Default)]
struct Names {
    known: FxHashMap<u64, Named>,
    text: Vec<u8>,
}

#[derive(Clone)]
struct Named {
    /// The module follows the name.
    name: Range<usize>,
    end: usize,
    offset: Option<u64>,
}

impl Names {
    #[inline]
    fn make_room(&mut self) {
        if self.known.len() > REMEMBERED || self.text.len() > 256 * REMEMBERED {
            *self = Self::default();
        }
    }

    #[inline]
    fn find(&mut self, address: u64, kernel: &Kernel) -> Named {
        let named = self.known.entry(address).or_insert_with(|| {
            let symbol = kernel.symbols().nearest(address).map(|found| found.0);
            let start = self.text.len();
            let _ = match symbol {
                Some(symbol) => self.text.write_all(symbol.name.as_bytes()),
                None if address == 0 => self.text.write_all(b"0"),
                None => write!(self.text, "{address:#010x}"),
            };
            let name = start..self.text.len();
            self.text.extend(symbol.and_then(|symbol| symbol.module).unwrap_or_default().bytes());
            Named {
                name,
                end: self.text.len(),
                offset: symbol.map(|symbol| address - symbol.address),
            }
        });
        named.clone()
    }

    #[inline]
    fn place(&self, Named { name, end, offset }: &Named) -> Place<'_> {
        Place {
            name: &self.text[name.clone()],
            module: &self.text[name.end..*end],
            offset: *offset,
        }
    }
}
