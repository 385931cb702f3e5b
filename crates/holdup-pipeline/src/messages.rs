//! What holdup tells its user on standard error, and the errors that have an exit status of their own.

use std::fmt;
use std::io::{self, Write};

use holdup_model::Name;
use holdup_render::RenderError;

/// One line on standard error. Unlike `eprintln!` it survives a closed pipe.
pub fn notice(message: impl fmt::Display) {
    // One write, so that the line stays whole beside a command's own.
    let line = format!("holdup: {}\n", Name::from(message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A mistake in the arguments that the parser cannot see. Exits with status 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Whether the error only says that the reader of an output has left, which ends holdup quietly.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let io = match cause.downcast_ref() {
            Some(RenderError::Io(io)) => Some(io),
            _ => cause.downcast_ref::<io::Error>(),
        };
        io.is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
    })
}
