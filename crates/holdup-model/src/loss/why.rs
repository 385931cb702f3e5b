//! What explaining waits has to tell the reader.

use crate::{Name, Nanos, Tid};

#[derive(Clone, Debug, PartialEq)]
pub enum WhyNote {
    SubjectGuessed { comm: Name, tid: Tid },
    EventsMissing { time: Nanos },
    ChainsShortened,
    WaitsLeftOut { unpaired: Nanos },
    FileLeftOut { name: Name, error: String },
    NoIrqsOff { error: String },
    NothingMatched,
    DetailsLeftOut,
    ChildrenLeftOut { count: usize },
    SleepersLeftOut { count: usize },
    NoSuchTime { why: String },
    SleepersUnread,
    HoldersUnread { error: String },
    HoldersUndescribed { count: usize },
    NoFaultFiles,
    LateUnixListener,
    SplicesUnseen,
    SpoolFailed { error: String },
}
