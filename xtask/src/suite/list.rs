//! The tests that there are, and what a test's path says about where it runs.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cargo::{self, Artifact};
use crate::shell::read;

pub const END_TO_END: &str = "e2e";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Test {
    /// The name of its cargo target.
    pub target: String,
    pub name: String,
    pub program: PathBuf,
    pub folder: PathBuf,
}

impl Test {
    /// Builds the test programs that these flags of `cargo test` choose, and lists their tests.
    pub fn build(flags: &str) -> Result<Vec<Self>> {
        let mut tests = Vec::new();
        let mut built = cargo::artifacts(&format!("test --release --workspace --no-run {flags}"))?;
        built.sort_by_key(|artifact| (artifact.name == END_TO_END, artifact.name.clone()));
        for artifact in built.into_iter().filter(|artifact| artifact.is_test) {
            tests.extend(Self::all_in(&artifact)?);
        }
        Ok(tests)
    }

    pub fn all_in(artifact: &Artifact) -> Result<Vec<Self>> {
        let list = read(Command::new(&artifact.program).args(["--list", "--format=terse"]))?;
        let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
        let test = |name: &str| Self {
            target: artifact.name.clone(),
            name: name.into(),
            program: artifact.program.clone(),
            folder: artifact.package_folder.clone(),
        };
        Ok(names.map(test).collect())
    }

    pub fn is_end_to_end(&self) -> bool {
        self.target == END_TO_END
    }

    /// Such a test may trace the whole system, so the host never sees it.
    pub fn is_for_guests(&self) -> bool {
        self.is_in_module("guest")
    }

    pub fn needs_sixteen_cpus(&self) -> bool {
        self.is_in_module("sixteen_cpus")
    }

    fn is_in_module(&self, module: &str) -> bool {
        self.is_end_to_end() && self.name.rsplit("::").skip(1).any(|part| part == module)
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_end_to_end() {
            write!(f, "{}::", self.target)?;
        }
        f.write_str(&self.name)
    }
}
