//! Names that a JIT compiler writes after its code has run.

use holdup_lab::{truth, workload};

use super::{COMMANDS, stacks_of};
use crate::run::live_on_host;

#[test]
fn a_perf_map_that_is_written_at_exit_names_the_frames_of_every_command() {
    if !live_on_host() {
        return;
    }
    for command in COMMANDS {
        let (run, stacks) = stacks_of(command, &[&workload("shapes"), "late-jit"]);
        std::fs::remove_file(format!("/tmp/perf-{}.map", truth(&run.stderr, "pid"))).unwrap();
        assert!(stacks.contains("jitted method"), "{command}");
    }
}
