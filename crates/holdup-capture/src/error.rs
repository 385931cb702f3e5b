//! Why a live run cannot start or go on. Each message is one line that says what to do.

use std::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    /// The kernel, the user or the target does not allow it.
    #[error("{0}")]
    Refused(String),
    #[error("{call}")]
    Failed { call: String, source: Box<dyn Error + Send + Sync> },
}

impl CaptureError {
    /// For `map_err`: names the call that failed.
    pub fn of<E>(call: impl Into<String>) -> impl FnOnce(E) -> Self
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        |source| Self::Failed { call: call.into(), source: source.into() }
    }
}
