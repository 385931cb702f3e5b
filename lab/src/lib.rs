//! What tests and benchmarks stand on: workloads with planted answers, and where they may run.

pub mod guest;
pub mod marks;

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

use marks::{Mark, condition};

/// The folder of the programs built from `workloads/`.
pub const BIN: &str = env!("OUT_DIR");

/// The path of a program built from `workloads/`.
pub fn workload(name: &str) -> String {
    let path = format!("{BIN}/{name}");
    assert!(Path::new(&path).exists(), "no workload is called {name}");
    path
}

/// The sum of what a workload reported with `truth(key, value)` on its standard error.
pub fn truth(stderr: &str, key: &str) -> u64 {
    let prefix = format!("truth {key} ");
    let values: Vec<u64> =
        stderr.lines().filter_map(|line| line.strip_prefix(&prefix)?.parse().ok()).collect();
    assert!(!values.is_empty(), "the workload did not report {key}:\n{stderr}");
    values.iter().sum()
}

/// The kernel that the tests are running on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// The developer's own. Tests trace only what they start.
    Host,
    /// Debian 12's, on either processor.
    Stock,
    Rt,
    Newest,
}

pub fn kernel() -> Kernel {
    Mark::DependsOnKernel.leave();
    match env::var("HOLDUP_GUEST").as_deref() {
        Ok("stock" | "arm64") => Kernel::Stock,
        Ok("rt") => Kernel::Rt,
        Ok("newest") => Kernel::Newest,
        _ => Kernel::Host,
    }
}

/// Whether a test can run. If it cannot, that is a failure in CI and a notice elsewhere.
#[must_use]
pub fn need(present: bool, what: &str) -> bool {
    if !present {
        assert!(env::var_os("CI").is_none(), "this test needs {what}");
        let thread = std::thread::current();
        // Written directly, because the test harness hides what a passing test prints.
        let _ = writeln!(
            std::io::stderr(),
            "skipped {}: needs {what}",
            thread.name().unwrap_or("a test")
        );
    }
    condition(present)
}

/// For a test whose result no kernel can change. The suite gives it to no guest of the host's processor.
#[must_use]
pub fn on_host() -> bool {
    Mark::HostOnly.leave();
    condition(kernel() == Kernel::Host || cfg!(target_arch = "aarch64"))
}

/// Whether this user may trace. The suite runs a test that asks on every kernel.
#[must_use]
pub fn live() -> bool {
    Mark::DependsOnKernel.leave();
    need(rustix::process::geteuid().is_root(), "root")
        && need(Path::new("/sys/kernel/btf/vmlinux").exists(), "a kernel with BTF")
}

/// Whether a program is on the search path.
#[must_use]
pub fn installed(program: &str) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    need(env::split_paths(&folders).any(|folder| folder.join(program).exists()), program)
}

/// Where `cargo xtask setup` installs a package from conda-forge, such as `python-3.9`.
pub fn conda_folder(package: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    cache.join("holdup/conda").join(package)
}

/// The path of one of its programs.
pub fn conda_program(package: &str, program: &str) -> Option<String> {
    let path = conda_folder(package).join("bin").join(program);
    need(path.exists(), package).then(|| path.display().to_string())
}

/// The folder of other people's traces, which the project does not carry.
pub fn samples() -> Option<PathBuf> {
    let folder = env::var_os("HOLDUP_SAMPLES").map(PathBuf::from);
    need(folder.is_some(), "HOLDUP_SAMPLES").then_some(folder).flatten()
}
