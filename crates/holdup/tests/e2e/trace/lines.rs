//! What a line says: arguments, frames, the waker, and calls that do not simply return.

use holdup_lab::{live, truth, workload};

use super::{assert_has, objects, squeezed, trace};
use crate::attach::{Attached, Waiting};
use crate::run::{assert_near, functions, holdup, live_on_host, passes_through};

#[test]
fn perfs_own_example_gives_the_user_frames_down_to_the_entry_point() {
    if !live() {
        return;
    }
    let run = holdup(&[
        "trace",
        "-m",
        "512",
        "-e",
        "clock_nanosleep",
        "--call",
        "dwarf",
        "sleep",
        "0.01",
    ])
    .ok();
    let text = squeezed(&run.stderr);
    let [call, frames @ .., footer] = &text.lines().collect::<Vec<_>>()[..] else {
        panic!("{text}")
    };
    assert_has(
        call,
        &[
            " ms): sleep/",
            " clock_nanosleep(which_clock: REALTIME, flags: 0, rqtp: { .tv_sec: 0, .tv_nsec: 10000000 }",
            ") = 0",
        ],
    );
    assert!(
        frames[0].starts_with("clock_nanosleep (/")
            && frames[frames.len() - 2].starts_with("__libc_start_main (/"),
        "{text}"
    );
    assert!(frames[frames.len() - 1].ends_with("/sleep)") && !text.contains("kernel"), "{text}");
    assert_eq!(
        (*footer, run.stdout.as_str()),
        ("Lost: 0 events. Whole stacks: 100.0% of the lines.", "")
    );
}

#[test]
fn arguments_are_decoded_and_data_is_not_captured_unless_asked_for() {
    if !live() {
        return;
    }
    let text = trace(&[], &["arguments"]).stderr;
    let program = workload("syscalls");
    let high = if crate::run::IS_ARM64 { "0xff" } else { "0x7" };
    let expected = [
        &format!(r#"execve(filename: "{program}", argv: ["{program}", "arguments"], envp: 0x"#),
        r#"openat(dfd: CWD, filename: "/tmp/../dev/null", flags: WRONLY|CREAT|CLOEXEC, mode: 0640) = 3"#,
        "write(fd: 3</dev/null>, buf: 0x",
        "close(fd: 3</dev/null>) = 0",
        r#"filename: "/no/such\x0a\x1b", flags: RDONLY) = -1 ENOENT (No such file or directory)"#,
        "pipe2(fildes: [3, 4], flags: NONBLOCK) = 0",
        "read(fd: 3<pipe:[",
        &format!(
            "mmap(addr: 0, len: 12288, prot: READ, flags: PRIVATE|ANONYMOUS, fd: -1, off: 0) = {high}"
        ),
        "(which_clock: MONOTONIC, flags: 0, rqtp: { .tv_sec: 0, .tv_nsec: 1234567 }",
        ", op: WAKE|PRIVATE_FLAG, val: 3) = 0",
        "socket(family: INET, type: STREAM|CLOEXEC, protocol: 0) = 5",
        "]>, umyaddr: { .family: INET, port: 0, addr: 127.0.0.1 }, addrlen: 16) = 0",
        "uservaddr: { .family: UNIX, path: /no/such.sock }",
        ", sig: SIGUSR1) = 0",
        "exit_group(error_code: 3) = ?",
        "wait4(upid: -1, stat_addr: [exited 3], options: 0, ru: 0) = ",
    ];
    assert_has(&text, &expected);
    assert!(!text.contains("secret") && !text.contains("): holdup/"));
    assert_has(
        &trace(&["-e", "write", "--buffers=4"], &["arguments"]).stderr,
        &[r#"buf: "secr"..., count: 7) = 7"#],
    );
}

#[test]
fn a_call_that_blocked_has_its_sleep_its_waker_and_its_place_in_time() {
    if !live() {
        return;
    }
    let run = trace(&["--json", "--kernel-syscall-graph"], &["fed"]);
    let calls = objects(&run.stdout);
    assert!(calls.iter().map(|call| call["start_ns"].as_u64()).is_sorted(), "{}", run.stdout);
    let read = calls.iter().rfind(|call| call["name"] == "read").unwrap();
    let ns = |key: &str| read[key].as_u64().unwrap();
    assert_near(ns("slept_ns") + ns("runnable_ns"), truth(&run.stderr, "waited_ns"), 5);
    assert!(
        ns("slept_ns") >= 150_000_000 && ns("slept_ns") + ns("runnable_ns") <= ns("duration_ns")
    );
    assert!(
        read["waker"]["comm"] == "feeder" && read["ret"] == 1 && read["args"]["count"] == 1,
        "{read}"
    );
    assert!(
        passes_through(
            &read["stack"],
            &["_start", "main", "wait_for_feeder", "vfs_read", "schedule"]
        ),
        "{read}"
    );
    assert!(
        calls
            .iter()
            .any(|call| call["name"] == "clock_nanosleep" && call["waker"]["comm"] == "[timer]")
    );
}

#[test]
fn a_restarted_call_is_marked() {
    if live() {
        let text = squeezed(&trace(&["-e", "read"], &["restarted"]).stderr);
        let reads: Vec<_> = text.lines().filter(|line| line.contains("<pipe:")).collect();
        assert!(
            reads.len() == 2
                && reads[0].contains(") = ? ERESTARTSYS (")
                && reads[1].contains(") = 1 <restarted> <slept "),
            "{text}"
        );
    }
}

#[test]
fn calls_in_progress_at_either_end_are_marked() {
    if !live() {
        return;
    }
    let mut edges = Waiting::start("edges", &[]);
    let holdup = Attached::start(&[
        "trace",
        "--json",
        "--call-graph",
        "dwarf",
        "-e",
        "read,pause",
        "-p",
        &edges.pid(),
    ]);
    edges.go();
    edges.next_line();
    let calls = objects(&holdup.interrupt().ok().stdout);
    let edges_of = |function| {
        let call = calls.iter().find(|call| functions(&call["stack"]).contains(&function)).unwrap();
        (call["began_before_trace"] == true, call["unfinished"] == true, call["ret"].as_i64())
    };
    let expected = [(true, true, None), (true, false, Some(1)), (false, true, None)];
    assert_eq!(["throughout", "before_the_start", "past_the_end"].map(edges_of), expected);
}

#[test]
fn a_32_bit_call_gets_its_own_name() {
    if live() {
        let run = trace(&["-e", "getpid,writev"], &["32-bit"]);
        assert_has(
            &run.stderr,
            &[" getpid(arg0: ", &format!(") = {} <32-bit>", truth(&run.stderr, "pid"))],
        );
        assert!(!run.stderr.contains("writev"));
    }
}

#[test]
fn filters_choose_calls() {
    if !live_on_host() {
        return;
    }
    let names = |flags: &[&str], case| {
        let calls = objects(&trace(&[&["--json"], flags].concat(), &[case]).stdout);
        calls
            .iter()
            .map(|call| call["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(names(&["-e", "%net"], "arguments"), "socket bind socket connect");
    assert_eq!(names(&["-e", "%net", "-e", "!sock*"], "arguments"), "bind connect");
    assert_eq!(names(&["-e", "%net,read", "--failure"], "arguments"), "read connect");
    assert_eq!(names(&["-e", "read,getppid", "--duration", "150"], "fed"), "read");
    assert_eq!(names(&["-e", "getppid", "--max-events", "2"], "fed"), "getppid getppid");
    assert_eq!(names(&["-e", "exit*"], "arguments"), "exit_group exit_group");
    assert_eq!(names(&["-e", "exit*", "--no-inherit"], "arguments"), "exit_group");
    let others = names(&["-e", "!mmap,openat"], "arguments");
    assert!(others.contains("munmap") && !others.contains(" mmap") && !others.contains("openat"));
}

#[test]
fn frames_can_be_limited_and_given_their_lines() {
    if live_on_host() {
        let text = trace(&["-e", "getppid", "--max-stack", "2", "--lines"], &["loop", "1"]).stderr;
        let frames: Vec<_> =
            text.lines().filter(|line| line.starts_with(&" ".repeat(39))).collect();
        assert!(
            frames.len() == 2
                && frames[1].contains("descend (/")
                && frames[1].contains("/syscalls.c:"),
            "{text}"
        );
    }
}

#[test]
fn tracepoints_and_page_faults_have_their_fields_and_stacks() {
    if !live() {
        return;
    }
    let events = objects(
        &trace(&["--json", "-e", "sched:sched_switch", "--call-graph", "dwarf"], &["fed"]).stdout,
    );
    assert!(events.iter().all(|event| event["name"] == "sched:sched_switch"));
    let feeder = events
        .iter()
        .find(|event| passes_through(&event["stack"], &["feed", "nanosleep"]))
        .unwrap();
    assert!(
        feeder["args"]["prev_comm"] == "feeder" && feeder["args"]["prev_pid"] == feeder["tid"],
        "{feeder}"
    );

    let both = "syscalls:sys_enter_getppid,syscalls:sys_exit_getppid";
    assert_eq!(objects(&trace(&["--json", "-e", both], &["loop", "50"]).stdout).len(), 100);

    let run = trace(&["-F", "min", "--no-syscalls"], &["faults"]);
    let fault = |page: u64| {
        format!(" minfault [touch_pages] => {:#x}\n", truth(&run.stderr, "address") + 4096 * page)
    };
    assert_has(&run.stderr, &[&fault(0), &fault(9)]);
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    holdup(&["trace", "-e", "opnat", "echo"]).refused(2, "the nearest names are openat");
    holdup(&["trace", "-e", "%files", "echo"]).refused(2, "the nearest names are %file");
    holdup(&["trace"]).refused(2, "say what to trace");
}
