//! Where cargo puts what it builds.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{command, read, root};

pub fn target_folder() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Runs `cargo ARGUMENTS` and returns the program that it built for the target `name`.
pub fn executable(arguments: &str, name: &str) -> Result<PathBuf> {
    let line = format!("cargo {arguments} --message-format=json-render-diagnostics");
    read(&mut command(&line))?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no program called {name}"))
}
