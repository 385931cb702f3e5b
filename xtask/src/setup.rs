//! Installs the Debian packages that the tests, the guests and the benchmarks need.

use anyhow::{Context, Result};

use crate::shell::{command, read, root, run};

const FOR_TESTS: &[&str] = &[
    // The stock guest, and the planting module.
    "qemu-system-x86 busybox-static cpio kmod e2fsprogs util-linux xz-utils zstd make gcc-12 libelf-dev",
    // Workloads, and what they are unwound and named with.
    "binutils libcap2-bin libxml2-utils python3 golang-go time",
    "g++ gcc-multilib musl-tools iproute2 libc6-dbg",
    // Peers.
    "linux-perf trace-cmd strace",
    // Real programs to trace, and the readers of what holdup writes.
    "redis-server chromium golang-go python3-venv",
    "curl nginx-light nodejs openssl openjdk-17-jdk-headless postgresql rt-tests",
];

const FOR_THE_REST: &[&str] = &[
    // The rt kernel.
    "linux-source-6.12 flex bison bc dwarves",
    // The BPF objects.
    "clang-19 llvm-19 libbpf-dev",
    // Peers in benchmarks.
    "bpftrace libbpf-tools",
    // Linters.
    "shellcheck",
];

/// The rest of that guest's tools are only unpacked. Those compilers need the last two.
const FOR_ARM64: &str = "qemu-system-arm binutils-aarch64-linux-gnu libz3-4 libedit2";

const PAGE: &str = "crates/holdup-render/page";
/// The readers of Perfetto's and Parquet's files, and the linter of the scripts that use them.
const PYTHON: &str = "duckdb==2.0.1 perfetto==0.59.1 protobuf==7.37.1 ruff==0.17.8";

pub fn install_everything() -> Result<()> {
    install()?;
    install_for_tests()
}

/// All of the Debian packages.
pub fn install() -> Result<()> {
    install_packages(&[FOR_TESTS, FOR_THE_REST, &[FOR_ARM64]].concat())
}

pub fn install_for_arm64() -> Result<()> {
    install_packages(&[FOR_ARM64])
}

/// The tests' Debian packages, and then the page's checkers and the Python packages, inside the checkout.
pub fn install_for_tests() -> Result<()> {
    install_packages(FOR_TESTS)?;
    crate::conda::install()?;
    if !root().join(PAGE).join("node_modules").exists() {
        run(&mut command(&format!("npm ci --prefix {PAGE}")))?;
    }
    install_python()
}

/// Does nothing if the packages of the present list are there.
pub fn install_python() -> Result<()> {
    let list = root().join("target/python/installed");
    if std::fs::read_to_string(&list).is_ok_and(|installed| installed == PYTHON) {
        return Ok(());
    }
    run(&mut command("python3 -m venv target/python"))?;
    run(&mut command(&format!("env target/python/bin/python -m pip install --quiet {PYTHON}")))?;
    Ok(std::fs::write(list, PYTHON)?)
}

/// Does nothing, and needs no root, if all is there.
fn install_packages(groups: &[&str]) -> Result<()> {
    let known =
        read(command("dpkg-query --show --showformat").arg("${db:Status-Status} ${Package}\n"))
            .context(
                "set-up needs Debian 12; elsewhere install the packages in xtask/src/setup.rs",
            )?;
    let installed: Vec<_> =
        known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let wanted = groups.iter().flat_map(|group| group.split_whitespace());
    let mut missing: Vec<_> = wanted.filter(|package| !installed.contains(package)).collect();
    // Node.js from elsewhere has its own npm, and conflicts with Debian's.
    missing.extend(read(&mut command("npm --version")).is_err().then_some("npm"));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {}", missing.join(" "));
    let sudo = if read(&mut command("id -u"))?.trim() == "0" { "" } else { "sudo" };
    let apt = format!("{sudo} env DEBIAN_FRONTEND=noninteractive apt-get -qq");
    run(&mut command(&format!("{apt} update")))?;
    run(command(&format!("{apt} install --yes --no-install-recommends")).args(missing))
}
