//! What finding requests has to tell the reader.

use crate::{Name, Nanos};

#[derive(Clone, Debug, PartialEq)]
pub enum RequestNote {
    Multiplexed { connections: usize, exchanges: u64 },
    Overlapping { count: u64 },
    Incomplete { count: u64 },
    ArrivalsUnseen { count: u64 },
    Unanswered { count: u64, longest: Nanos },
    IoUring { comm: Name },
    Sampled { explained: u64, slow: u64 },
}
