//! Debian packages that are unpacked into a folder and not installed: those of another processor or
//! release, and those that would conflict with the machine's own.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::shell::{command, read, run};

/// The release whose backports have the newest kernel.
const NEWER_RELEASE: &str = "trixie";

/// apt with lists of its own, to which nothing seems to be installed.
pub struct Archive(TempDir);

impl Archive {
    /// This machine's release, from its own mirrors.
    pub fn of(architecture: &str) -> Result<Self> {
        let sources =
            mirrors()?.into_iter().map(|(uri, suite)| format!("deb {uri} {suite} main\n"));
        Self::new(architecture, &sources.collect::<String>(), "")
    }

    pub fn newest(architecture: &str) -> Result<Self> {
        let main = mirrors()?.into_iter().find(|(_, suite)| !suite.contains('-'));
        let (uri, _) = main.context("apt's sources have only updates, and no release")?;
        let backports = format!("{NEWER_RELEASE}-backports");
        let sources = format!("deb {uri} {NEWER_RELEASE} main\ndeb {uri} {backports} main\n");
        let preferences =
            format!("Package: linux-*\nPin: release n={backports}\nPin-Priority: 990\n");
        Self::new(architecture, &sources, &preferences)
    }

    fn new(architecture: &str, sources: &str, preferences: &str) -> Result<Self> {
        let archive = Self(tempfile::tempdir()?);
        let folder = archive.0.path();
        for name in ["lists/partial", "cache/archives/partial", "empty"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let settings = format!(
            r#"Dir::State::Lists "{0}/lists"; Dir::State::status "{0}/status"; Dir::Cache "{0}/cache";
            Dir::Etc::SourceList "{0}/sources"; Dir::Etc::SourceParts "{0}/empty";
            Dir::Etc::Preferences "{0}/preferences"; Dir::Etc::PreferencesParts "{0}/empty";
            APT::Architecture "{architecture}"; #clear APT::Architectures; APT::Architectures "{architecture}";
            APT::Sandbox::User "root"; Debug::NoLocking "true"; Acquire::Retries "3"; Acquire::Languages "none";
            #clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;"#,
            folder.display()
        );
        let settings = settings.replace("; ", ";\n");
        let files = [
            ("settings", &*settings),
            ("sources", sources),
            ("preferences", preferences),
            ("status", ""),
        ];
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        run(&mut archive.apt("apt-get -qq --error-on=any update"))?;
        Ok(archive)
    }

    fn apt(&self, line: &str) -> Command {
        let mut apt = command(line);
        apt.arg("--config-file").arg(self.0.path().join("settings"));
        apt.current_dir(self.0.path().join("cache/archives"));
        apt
    }

    /// What follows `start` in the name of a package that this one depends on.
    pub fn dependency(&self, package: &str, start: &str) -> Result<String> {
        let depends = read(&mut self.apt(&format!("apt-cache depends {package}")))?;
        let mut names = depends.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let found = names.find_map(|name| name.strip_prefix(start));
        Ok(found.with_context(|| format!("{package} depends on no {start}*"))?.into())
    }

    pub fn unpack(&self, packages: &str, into: &Path) -> Result<()> {
        run(&mut self.apt(&format!("apt-get -qq download {packages}")))?;
        self.unpack_downloads(into)
    }

    /// Enough for the folder to be the root of the packages' programs.
    pub fn unpack_with_dependencies(&self, packages: &str, into: &Path) -> Result<()> {
        let install = "apt-get -qq --yes --download-only --no-install-recommends install";
        run(&mut self.apt(&format!("{install} {packages}")))?;
        self.unpack_downloads(into)
    }

    fn unpack_downloads(&self, into: &Path) -> Result<()> {
        for name in ["bin", "sbin", "lib", "lib64"] {
            fs::create_dir_all(into.join("usr").join(name))?;
            if !into.join(name).exists() {
                symlink(format!("usr/{name}"), into.join(name))?;
            }
        }
        let unpack = r#"for package in *.deb; do
            dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$0"
            rm "$package"
        done"#;
        let mut shell = command("bash -e -o pipefail -c");
        run(shell.arg(unpack).arg(into).current_dir(self.0.path().join("cache/archives")))
    }
}

/// The address and suite of each of this machine's sources that are Debian's own.
fn mirrors() -> Result<BTreeSet<(String, String)>> {
    let mut list = command("apt-get indextargets --format");
    list.args(["$(REPO_URI) $(CODENAME)", "Origin: Debian", "Created-By: Packages"]);
    let pair = |line: &str| line.split_once(' ').map(|(uri, suite)| (uri.into(), suite.into()));
    let mirrors: BTreeSet<_> = read(&mut list)?.lines().filter_map(pair).collect();
    ensure!(!mirrors.is_empty(), "apt knows no mirror of Debian; run apt-get update");
    Ok(mirrors)
}
