//! Where cargo puts what it builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{command, read, root};

pub fn target_folder() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A program that cargo has built.
pub struct Artifact {
    /// The name of its target.
    pub name: String,
    pub program: PathBuf,
    pub package_folder: PathBuf,
    pub is_test: bool,
}

/// Runs `cargo ARGUMENTS` and returns the programs that it built.
pub fn artifacts(arguments: &str) -> Result<Vec<Artifact>> {
    artifacts_of(command(&format!("cargo {arguments}")))
}

pub fn artifacts_of(mut cargo: Command) -> Result<Vec<Artifact>> {
    let artifact = |message: Value| {
        Some(Artifact {
            name: message["target"]["name"].as_str()?.into(),
            program: message["executable"].as_str()?.into(),
            package_folder: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
            is_test: message["profile"]["test"] == true,
        })
    };
    let output = read(cargo.arg("--message-format=json-render-diagnostics"))?;
    Ok(output.lines().filter_map(|line| artifact(serde_json::from_str(line).ok()?)).collect())
}

/// Runs `cargo ARGUMENTS` and returns the program that it built for the target `name`.
pub fn executable(arguments: &str, name: &str) -> Result<PathBuf> {
    let found = artifacts(arguments)?.into_iter().find(|artifact| artifact.name == name);
    Ok(found.with_context(|| format!("cargo built no program called {name}"))?.program)
}
