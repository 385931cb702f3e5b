//! Stacks stay right while the tables start afresh under them.

use holdup_lab::workload;

use crate::run::{holdup, live_on_host};

/// Each stack adds about 4 kB to the tables, so they are full as often as they may be: every 2 s.
const STACKS: [&str; 4] = ["stacks", "1000", "7", "140"];

#[test]
fn each_line_has_its_own_stack_through_several_epochs() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("lines.txt");
    // Every frame shows the program's path, so a short one halves the output.
    let program = folder.path().join("n");
    std::fs::copy(workload("novelty"), &program).unwrap();
    let flags = ["trace", "-e", "lseek", "--max-stack", "200", "-o", file.to_str().unwrap(), "--"];
    holdup(&[&flags[..], &[program.to_str().unwrap()], &STACKS].concat()).ok();

    let text = std::fs::read_to_string(file).unwrap();
    let calls: Vec<_> = text.split("lseek(").skip(1).collect();
    assert_eq!(calls.len(), 2 * 7_000);
    for call in calls {
        let (line, frames) = call.split_once('\n').unwrap();
        let offset = line.split(", ").nth(1).unwrap().trim_start_matches(|c: char| !c.is_numeric());
        let bit =
            |frame: &str| ["zero", "one"].iter().position(|name| frame.trim().starts_with(name));
        let bits: Vec<_> = frames.lines().filter_map(bit).collect();
        let spelled = bits.iter().fold(0, |number, bit| 2 * number + *bit as u64);
        let depth = if offset == "0" { 1 } else { 140 };
        assert_eq!((bits.len(), spelled.to_string().as_str()), (depth, offset), "{line}");
    }
}
