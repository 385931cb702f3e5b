//! Installs the programs that the tests need and Debian lacks, from conda-forge.

use anyhow::Result;

use crate::shell::{command, read, run};

/// Each gets a folder of its own, such as `python-3.9`.
const PACKAGES: &str = "python=3.8 python=3.9 python=3.10 python=3.12 python=3.13 python=3.14 openjdk=21 go-nocgo=1.26";

pub fn install() -> Result<()> {
    for package in PACKAGES.split_whitespace() {
        let folder = holdup_lab::conda_folder(&package.replace('=', "-"));
        if folder.join("bin").exists() {
            continue;
        }
        if read(&mut command("micromamba --version")).is_err() {
            eprintln!("micromamba is not installed, so the tests that need {package} are skipped.");
            continue;
        }
        let mut create = command("micromamba create --quiet --yes --channel conda-forge --prefix");
        run(create.arg(folder).arg(package))?;
    }
    Ok(())
}
