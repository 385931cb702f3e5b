//! The record of what a server did with a socket.

use holdup_model::{Act, Nanos, Timestamp, Traffic};

use super::wire::{Decoder, Encoder, Parsed};

impl Encoder {
    pub fn traffic(&mut self, now: Timestamp, traffic: &Traffic) -> &mut Self {
        let to = self.object(Some(&traffic.socket)).number(traffic.port);
        match traffic.act {
            Act::Accepted => to.number(0u8),
            Act::Read { arrived, is_crossing } => {
                to.number(1u8).maybe(arrived.map(|time| (now - time).0)).number(is_crossing)
            }
            Act::Wrote { began, bytes, was_preempted } => {
                to.number(2u8).number((now - began).0).number(bytes).number(was_preempted)
            }
            Act::Closed => to.number(3u8),
            Act::Asked => to.number(4u8),
            Act::Answered => to.number(5u8),
            Act::Heard => to.number(6u8),
            Act::UsesIoUring => to.number(7u8),
        }
    }
}

impl Decoder<'_> {
    pub fn traffic(&mut self, now: Timestamp) -> Parsed<Traffic> {
        let socket = self.object()?.ok_or("a socket is missing")?;
        let port = self.small()?.try_into().map_err(|_| "a port is too large")?;
        let act = match self.small()? {
            0 => Act::Accepted,
            1 => Act::Read {
                arrived: self.number()?.checked_sub(1).map(|ago| now - Nanos(ago)),
                is_crossing: self.number()? != 0,
            },
            2 => Act::Wrote {
                began: now - Nanos(self.number()?),
                bytes: self.small()?,
                was_preempted: self.number()? != 0,
            },
            3 => Act::Closed,
            4 => Act::Asked,
            5 => Act::Answered,
            6 => Act::Heard,
            7 => Act::UsesIoUring,
            _ => return Err("what was done with a socket is unknown"),
        };
        Ok(Traffic { socket, port, act })
    }
}
