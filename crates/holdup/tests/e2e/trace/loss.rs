//! Seen plus lost is the truth, and the traced program never waits for the output.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use holdup_lab::workload;
use rustix::process::Signal;

use super::trace;
use crate::attach::{Attached, Waiting};
use crate::run::{HOLDUP, Run, live_on_host};

/// The lines of calls, and the losses marked between them.
fn seen_and_lost(text: impl BufRead) -> (u64, u64) {
    text.lines().map(Result::unwrap).fold((0, 0), |(seen, lost), line| {
        match line.strip_prefix("LOST ") {
            Some(rest) => (seen, lost + rest.split(' ').next().unwrap().parse::<u64>().unwrap()),
            None => (seen + u64::from(line.contains(" getppid() ")), lost),
        }
    })
}

#[test]
fn a_million_calls_through_a_tiny_buffer_are_seen_or_counted() {
    if live_on_host() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = trace(
            &["-e", "getppid", "-m", "1", "-o", file.path().to_str().unwrap()],
            &["loop", "1000000"],
        );
        let (seen, lost) = seen_and_lost(BufReader::new(File::open(file.path()).unwrap()));
        assert!(
            seen + lost == 1_000_000
                && lost > 0
                && run.stderr.contains(&format!("Lost: {lost} events")),
            "{seen} + {lost}"
        );
    }
}

#[test]
fn with_default_settings_every_call_has_its_whole_stack() {
    if live_on_host() {
        let run = trace(&["-e", "getppid", "--call-graph", "dwarf"], &["loop", "20000"]);
        assert_eq!(
            (seen_and_lost(run.stderr.as_bytes()), run.stderr.matches(" _start (").count()),
            ((20_000, 0), 20_000)
        );
    }
}

#[test]
fn an_output_that_nobody_reads_does_not_hold_the_program_up() {
    if live_on_host() {
        let waiting = Waiting::start("syscalls", &["loop", "1500000"]);
        let holdup = Attached::start(&["trace", "-e", "getppid", "-p", &waiting.pid()]);
        // The pipe is read only once the program has ended.
        waiting.finish();
        holdup.signal(Signal::INT);
        let (seen, lost) = seen_and_lost(holdup.finish().ok().stderr.as_bytes());
        assert!(seen + lost == 1_500_000 && lost > 0, "{seen} + {lost}");
    }
}

#[test]
fn a_closed_output_ends_holdup_and_not_the_program() {
    if live_on_host() {
        let script =
            format!("{} fed 2>/dev/null; sleep 0.5; echo finished >&2", workload("syscalls"));
        let mut holdup = Command::new(HOLDUP);
        let mut child = holdup
            .args(["trace", "--json", "sh", "-c", &script])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop(child.stdout.take());
        assert_eq!(Run::finish(child).ok().stderr, "finished\n");
    }
}

#[test]
fn a_closed_output_keeps_what_was_written_to_a_file() {
    if live_on_host() {
        let folder = tempfile::tempdir().unwrap();
        let script =
            "$0 trace --json -o kept.txt $1 loop 100000 | head -c 10; grep -c getppid kept.txt";
        let mut shell = Command::new("sh");
        let run =
            Run::of(shell.args(["-c", script, HOLDUP, &workload("syscalls")]).current_dir(&folder));
        assert!(run.ok().stderr.contains("the files end there"));
    }
}

#[test]
fn another_signal_ends_a_holdup_whose_output_is_blocked() {
    if live_on_host() {
        let waiting = Waiting::start("syscalls", &["loop", "50000"]);
        let holdup = Attached::start(&["trace", "-e", "getppid", "-p", &waiting.pid()]);
        waiting.finish();
        let has_ended = |_| {
            holdup.signal(Signal::TERM);
            std::thread::sleep(std::time::Duration::from_millis(100));
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", holdup.pid())).unwrap();
            stat.contains(") Z ")
        };
        assert!((0..300).any(has_ended));
        assert_eq!(holdup.finish().status, None);
    }
}
