//! Why a file could not be read.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is damaged at offset {offset}: {what}")]
    Damaged { offset: u64, what: String },
    #[error(
        "the file is cut short before its first event, at or after offset {offset}; copy it again"
    )]
    Cut { offset: u64 },
    /// The file is past a limit or of a kind that cannot be used. A whole explanation.
    #[error("{0}")]
    Refused(String),
}
