//! The project's own chores. Run them with `cargo xtask`.

mod arm64;
mod bench;
mod bpf;
mod cache;
mod cargo;
mod conda;
mod debian;
mod dist;
mod fleet;
mod guest;
mod setup;
mod shell;
mod soak;
mod suite;

use std::io::Write;
use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the packages that tests, benchmarks, linters and kernel builds need
    Setup,
    /// Trace processes and threads that come and go, and check that nothing grows or goes missing
    Soak {
        /// [default: 600, or 1800 with --watch]
        #[arg(long)]
        seconds: Option<u64>,
        /// Instead, watch redis through planted stalls, a restart and a full disk
        #[arg(long)]
        watch: bool,
    },
    /// Run the queries of docs/fleet.md in Spark, over a simulated day
    Fleet {
        #[arg(long, default_value_t = 1000)]
        hosts: u32,
    },
    /// Measure holdup beside its peers
    Bench(bench::BenchArgs),
    /// Compile the BPF programs into their committed objects
    Bpf {
        /// Only check that the objects are up to date
        #[arg(long)]
        check: bool,
    },
    /// Set up, build, and run the tests on the host and on Debian's kernel in a guest
    Test,
    /// After `test`: build for arm64, and run the tests that the processor can change in a guest
    TestArm64,
    /// After `test`: run the tests of kernel features on Debian's newest kernel
    TestNewest,
    /// Last of all: run the tests for 16 CPUs, build the PREEMPT_RT kernel and run its tests, and judge all
    TestRt,
    /// What a guest runs to work through its list of tests
    #[command(hide = true)]
    RunTests { list: PathBuf, results: PathBuf, claims: PathBuf },
    /// What the arm64 guest runs to make that list
    #[command(hide = true)]
    ListTests { program: PathBuf, folder: PathBuf, list: PathBuf, parts: Vec<String> },
    /// Print the folder of the workloads
    #[command(hide = true)]
    Workloads,
    /// Run end-to-end tests or a shell command in a guest
    Guest(guest::GuestArgs),
    /// Build the tarball and the .deb, and try their binary in a bare guest
    Dist,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Setup => setup::install_everything(),
        Task::Bpf { check } => bpf::build(check),
        Task::Bench(args) => args.run(),
        Task::Soak { seconds, watch: false } => soak::run(seconds.unwrap_or(600)),
        Task::Soak { seconds, watch: true } => soak::watch::run(seconds.unwrap_or(1800)),
        Task::Fleet { hosts } => fleet::run_queries(hosts),
        Task::Test => suite::test(),
        Task::TestArm64 => suite::test_arm64(),
        Task::TestNewest => suite::test_newest(),
        Task::TestRt => suite::test_rt(),
        Task::RunTests { list, results, claims } => suite::run_list(&list, &results, &claims),
        Task::ListTests { program, folder, list, parts } => {
            suite::make_list(program, folder, &list, &parts)
        }
        Task::Workloads => Ok(writeln!(std::io::stdout(), "{}", holdup_lab::BIN)?),
        Task::Guest(args) => args.run(),
        Task::Dist => dist::build(),
    }
}
