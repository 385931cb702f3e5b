//! Building for arm64 on an x86-64 machine, and the Debian system in which the results run.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::filled;
use crate::cargo::{Artifact, artifacts_of, target_folder};
use crate::debian::Archive;
use crate::setup;
use crate::shell::{command, read, run};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";

/// These cannot be installed beside gcc-multilib, which the tests need too.
const COMPILERS: &str = "cpp-12-aarch64-linux-gnu gcc-12-aarch64-linux-gnu g++-12-aarch64-linux-gnu \
    libgcc-12-dev-arm64-cross libgcc-s1-arm64-cross libstdc++-12-dev-arm64-cross libstdc++6-arm64-cross \
    libc6-arm64-cross libc6-dev-arm64-cross linux-libc-dev-arm64-cross";

const SYSTEM: &str = "base-files bash dash busybox-static coreutils findutils grep sed util-linux mount procps \
    time libstdc++6 libc6-dbg libc-bin libcap2-bin binutils python3 linux-perf strace trace-cmd";

/// Runs `cargo ARGUMENTS` for arm64. Its programs are static, as the released one is.
pub fn cargo(arguments: &str) -> Result<Command> {
    let gcc = format!("{}gcc", compiler_prefix()?);
    let mut cargo = command(&format!("cargo {arguments} --target {TARGET}"));
    cargo.arg("--target-dir").arg(target_folder().join("arm64"));
    cargo.env("CC_aarch64_unknown_linux_gnu", &gcc);
    cargo.env("CXX_aarch64_unknown_linux_gnu", format!("{}g++", compiler_prefix()?));
    cargo.env("AR_aarch64_unknown_linux_gnu", "aarch64-linux-gnu-ar");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc);
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-C target-feature=+crt-static");
    let libraries = read(&mut command(&format!("rustc --print target-libdir --target {TARGET}")))?;
    if !Path::new(libraries.trim()).exists() {
        cargo.env("RUSTC", debians_rustc()?);
    }
    Ok(cargo)
}

/// Builds holdup, xtask and the workloads, and returns the program of the end-to-end tests.
pub fn build() -> Result<Artifact> {
    let mut build =
        cargo("build --release --locked --workspace --bin holdup --bin xtask --test e2e")?;
    build.arg("--config=.cargo/arm64-guest.toml");
    let tests = artifacts_of(build)?.into_iter().find(|artifact| artifact.is_test);
    tests.context("cargo built no tests for arm64")
}

/// Where `cargo` puts its programs.
pub fn programs() -> PathBuf {
    target_folder().join("arm64").join(TARGET).join("release")
}

/// With `gcc` or `g++` after it, the path of a cross compiler.
pub fn compiler_prefix() -> Result<String> {
    let folder = filled("arm64-gcc", |folder| {
        setup::install_for_arm64()?;
        Archive::of("amd64")?.unpack(COMPILERS, folder)?;
        ["gcc", "g++"].into_iter().try_for_each(|name| {
            let real = format!(r#""$here/usr/bin/aarch64-linux-gnu-{name}-12""#);
            let line =
                format!(r#"exec {real} --sysroot="$here" -B/usr/aarch64-linux-gnu/bin/ "$@""#);
            write_script(&folder.join(name), &line)
        })
    })?;
    Ok(format!("{}/", folder.display()))
}

/// For a toolchain that lacks the target. A compiler takes only the standard library of its own build.
fn debians_rustc() -> Result<PathBuf> {
    let folder = filled("arm64-rustc", |folder| {
        let own = Archive::of("amd64")?;
        let library = "libstd-rust-web-".to_owned()
            + &own.dependency("libstd-rust-web-dev", "libstd-rust-web-")?;
        let llvm = own.dependency(&library, "libllvm")?;
        own.unpack(&format!("rustc-web libstd-rust-web-dev {library} libllvm{llvm}"), folder)?;
        Archive::of("arm64")?.unpack(&format!("libstd-rust-web-dev {library}"), folder)?;
        let libraries = r#"LD_LIBRARY_PATH="$here/usr/lib/x86_64-linux-gnu:$here/usr/lib""#;
        let line = format!(r#"{libraries} exec "$here/usr/bin/rustc" --sysroot "$here/usr" "$@""#);
        write_script(&folder.join("rustc"), &line)
    })?;
    Ok(folder.join("rustc"))
}

fn write_script(path: &Path, line: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\nhere=${{0%/*}}\n{line}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// The root folder of the arm64 guest.
pub fn system() -> Result<PathBuf> {
    let list = BuildHasherDefault::<DefaultHasher>::new().hash_one(SYSTEM);
    filled(&format!("arm64-system-{list:016x}"), |folder| {
        Archive::of("arm64")?.unpack_with_dependencies(SYSTEM, folder)?;
        // Installing would have done the rest.
        fs::write(
            folder.join("etc/passwd"),
            "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        )?;
        fs::write(folder.join("etc/group"), "root:x:0:\nnogroup:x:65534:\n")?;
        let mut compile = command("/usr/bin/python3 -m compileall -q -j0 -s");
        run(compile.arg(folder).args(["-p", "/"]).arg(folder.join("usr/lib/python3.11")))
    })
}
