//! The whole system, and chosen CPUs.

use std::process::Command;

use holdup_lab::{guest, workload};

use super::objects;
use crate::attach::Attached;

#[test]
fn the_whole_system_leaves_out_holdup_and_the_other_cpus() {
    if !guest::any() {
        return;
    }
    let _two = guest::two_cpus();
    for (target, expected) in [(&["-a"][..], 30), (&["-C", "1"], 20)] {
        let holdup = Attached::start(&[&["trace", "--json"], target].concat());
        for (cpu, calls) in [("0", "10"), ("1", "20")] {
            assert!(
                Command::new("taskset")
                    .args(["-c", cpu, &workload("syscalls"), "loop", calls])
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        let own = holdup.pid();
        let calls = objects(&holdup.interrupt().ok().stdout);
        assert_eq!(calls.iter().filter(|call| call["name"] == "getppid").count(), expected);
        assert!(calls.iter().all(|call| call["pid"] != own));
    }
}
