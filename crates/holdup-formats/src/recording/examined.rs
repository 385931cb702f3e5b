//! The record of an examined thread. A reader may skip it, so it shares no state with other records.

use holdup_model::{
    Blocker, CommandLine, Connection, Cpu, Event, EventKind, Evidence, Examined, Holders, Pid,
    StackId, Tid, Timestamp,
};

use super::events::{state, state_number};
use super::tag;
use super::wire::{Decoder, Encoder, Parsed};

/// Each one's number is its place here.
const EVIDENCE: [Evidence; 4] =
    [Evidence::Certain, Evidence::GlibcMutex, Evidence::GlibcRwlock, Evidence::KernelLock];

impl Encoder {
    /// `stack` is the file's number for the thread's stack.
    pub fn examined(&mut self, event: &Event, thread: &Examined, stack: u32) -> &mut Self {
        let mut to = Self::default();
        to.number(event.time.0).number(event.tid.0).number(thread.pid.0).text(thread.comm.as_str());
        let command = thread.command.as_ref();
        to.maybe_text(command.map(|line| &line.text)).number(command.is_some_and(|line| line.cut));
        to.number(state_number(thread.state)).maybe(thread.since.map(|time| time.0));
        to.number(stack).object(thread.object.as_ref()).number(thread.has_moved);
        to.blocker(&thread.blocker);
        self.tag(tag::EXAMINED).blob(&to.bytes)
    }

    fn blocker(&mut self, blocker: &Blocker) {
        let (sort, ids) = match &blocker.holders {
            Holders::Unknown => (0u8, Vec::new()),
            Holders::Thread(tid) => (1, vec![tid.0]),
            Holders::Processes(pids) => (2, pids.iter().map(|pid| pid.0).collect()),
            Holders::Readers(count) => (3, vec![*count]),
            Holders::Absent(tid) => (4, vec![tid.0]),
            Holders::Changing => (5, Vec::new()),
        };
        self.number(sort).number(ids.len() as u64);
        ids.into_iter().for_each(|id| _ = self.number(id));
        self.number(EVIDENCE.iter().take_while(|&&known| known != blocker.evidence).count() as u64);
        self.maybe(blocker.inherited_from.map(|pid| pid.0));
        self.number(blocker.can_time_out).number(blocker.is_open_to_others);
        self.maybe(blocker.connection.map(|connection| connection.state));
        if let Some(connection) = blocker.connection {
            self.number(connection.unsent).number(connection.unacknowledged);
            self.number(connection.retransmissions).number(connection.is_unaccepted);
        }
    }
}

impl Decoder<'_> {
    #[cold]
    pub fn examined(&mut self, stack: impl Fn(u32) -> Parsed<StackId>) -> Parsed<Event> {
        let mut from = Decoder::new(self.blob()?, self.version);
        let (time, tid) = (Timestamp(from.number()?), Tid(from.small()?));
        let (pid, comm) = (Pid(from.small()?), from.text()?);
        let (command, cut) = (from.maybe_text()?, from.number()? != 0);
        let thread = Examined {
            pid,
            comm,
            command: command.map(|text| CommandLine { text, cut }),
            state: state(from.small()?)?,
            since: from.maybe()?.map(Timestamp),
            stack: stack(from.small()?)?,
            object: from.object()?,
            has_moved: from.number()? != 0,
            blocker: from.blocker()?,
        };
        Ok(Event { time, cpu: Cpu(0), tid, kind: EventKind::Examined(Box::new(thread)) })
    }

    fn blocker(&mut self) -> Parsed<Blocker> {
        let (sort, count) = (self.small()?, self.small()?);
        let ids: Vec<_> = (0..count).map(|_| self.small()).collect::<Parsed<_>>()?;
        Ok(Blocker {
            holders: match (sort, &ids[..]) {
                (0, []) => Holders::Unknown,
                (1, &[tid]) => Holders::Thread(Tid(tid)),
                (2, pids) => Holders::Processes(pids.iter().copied().map(Pid).collect()),
                (3, &[count]) => Holders::Readers(count),
                (4, &[tid]) => Holders::Absent(Tid(tid)),
                (5, []) => Holders::Changing,
                _ => return Err("a wait's holders are of an unknown sort"),
            },
            evidence: *EVIDENCE
                .get(self.small()? as usize)
                .ok_or("a holder's evidence is unknown")?,
            inherited_from: self.maybe_small()?.map(Pid),
            can_time_out: self.number()? != 0,
            is_open_to_others: self.number()? != 0,
            connection: self.maybe_small()?.map(|state| self.connection(state)).transpose()?,
        })
    }

    fn connection(&mut self, state: u32) -> Parsed<Connection> {
        Ok(Connection {
            state: state.try_into().map_err(|_| "a connection's state is unknown")?,
            unsent: self.small()?,
            unacknowledged: self.small()?,
            retransmissions: self.small()?,
            is_unaccepted: self.number()? != 0,
        })
    }
}
