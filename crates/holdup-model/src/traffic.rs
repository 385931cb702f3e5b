//! What a server does with its sockets, without any of the bytes.

use std::sync::Arc;

use crate::{Timestamp, WaitObject};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// Its key tells the connection from every other.
    pub socket: Arc<WaitObject>,
    /// The listener's, for a TCP connection that was accepted. Otherwise 0.
    pub port: u16,
    pub act: Act,
}

/// The first four are on a connection that the server accepted, and the next three on one that it made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Accepted,
    /// With the time at which the first of the bytes came into the socket's queue, if that was seen.
    /// They are crossing if the client sent them before all that was written had reached it.
    Read {
        arrived: Option<Timestamp>,
        is_crossing: bool,
    },
    /// A write that was preempted, as by the client that it woke, had done its work by then.
    Wrote {
        began: Timestamp,
        bytes: u32,
        was_preempted: bool,
    },
    /// Either side has closed it.
    Closed,
    /// The thread connected to an upstream, or began to send to it.
    Asked,
    /// The upstream's bytes came into the queue. The event's thread sent them, unless it is the idle one.
    Answered,
    /// The thread read from an upstream.
    Heard,
    /// The thread uses this io_uring, whose traffic is not seen.
    UsesIoUring,
}

impl Act {
    pub fn is_on_accepted(self) -> bool {
        matches!(self, Self::Accepted | Self::Read { .. } | Self::Wrote { .. } | Self::Closed)
    }
}
