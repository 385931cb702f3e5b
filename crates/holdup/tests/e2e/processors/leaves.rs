//! A function that has put nothing on the stack still has its caller.

use holdup_lab::workload;

use crate::run::{functions, holdup, live_on_host};

#[test]
fn a_leaf_has_its_own_caller_with_tables_without_them_and_by_frame_pointers() {
    if !live_on_host() {
        return;
    }
    for (program, method) in [("leaf", "dwarf"), ("leaf_no_tables", "dwarf"), ("leaf", "fp")] {
        let flags = ["trace", "--json", "-e", "nanosleep", "--call-graph", method, "--"];
        let run = holdup(&[&flags[..], &[&workload(program)]].concat()).ok();
        let callers = run.stdout.lines().filter_map(|line| {
            let call: serde_json::Value = serde_json::from_str(line).ok()?;
            let names = functions(call.get("stack")?);
            let main = names.iter().position(|&name| name == "main")?;
            Some(names[main..].join(" "))
        });
        let planted = ["main left leaf", "main right leaf", "main right leaf"].repeat(10);
        assert_eq!(callers.collect::<Vec<_>>(), planted, "{program} {method}: {}", run.stdout);
    }
}
