//! Files that cannot give what was asked, and what holdup says then.

use super::{Scratch, TURNS, counts, view};
use crate::run::holdup;

#[test]
fn a_file_that_is_no_trace_gets_its_cause() {
    let scratch = Scratch::new();
    let cases: [(&[u8], &str); 7] = [
        (b"", "it is empty"),
        (b"# tracer: nop\n#\n", "has a header and no events"),
        (b"Dear all; see page 2\nof my 3\n4\n", "no line was understood"),
        (b"<!DOCTYPE html>\n<p>Not found</p>\n", "no systrace in it"),
        (b"\x17\x08\x44tracing9\0\0\x08\0\x10\0\0", "version 9"),
        (
            b"\x17\x08\x44tracing6\0\0\x08\0\x10\0\0header_page\0\xff\xff\xff\xff\xff\0\0\0",
            "offset 38",
        ),
        (b"PERFILE2\x68\0\0\0\0\0\0\0", "cut short"),
    ];
    for (content, cause) in cases {
        holdup(&["report", &scratch.write("t", content)]).refused(1, cause);
    }
    holdup(&["report", &scratch.path("none")]).refused(1, "No such file");
}

#[test]
fn a_view_that_the_file_cannot_give_says_what_to_record() {
    let scratch = Scratch::new();
    let file = scratch.write("t", "a-1 [000] 1.000000: kmalloc: bytes=8\n");
    assert_eq!(holdup(&["report", &file, "--json"]).ok().json()["kind"], "events");
    for (view, advice) in [
        ("latency", "preemptirq:*"),
        ("functions", "function_graph"),
        ("why", "sched:sched_waking"),
        ("stacks", "perf record -g"),
        ("syscalls", "raw_syscalls:*"),
    ] {
        holdup(&["report", &file, "--view", view]).refused(1, advice);
    }
}

#[test]
fn a_cut_archive_gives_its_whole_lines() {
    let scratch = Scratch::new();
    let lines: String =
        (0..9000).map(|n| format!("a-1 [000] {n}.000000: tick: n={}\n", n * 7919 % 1009)).collect();
    scratch.write("t", lines);
    scratch.shell("gzip < t | head -c 20000 > cut.gz").ok();
    assert!((1000..9000).contains(&counts(&scratch.path("cut.gz"))["tick"]));
    assert!(view(&scratch.path("cut.gz"), "events")["notes"][0].to_string().contains("cut short"));
}

#[test]
fn a_window_outside_the_trace_gives_its_times() {
    let scratch = Scratch::new();
    let file = scratch.write("t", TURNS);
    holdup(&["report", &file, "--view", "events", "--from", "9"])
        .refused(1, "from 5.000000 to 5.003000");
    holdup(&["report", &file, "--from", "9", "--to", "8"]).refused(2, "later than");
}

#[test]
fn a_flag_that_the_view_would_ignore_is_refused() {
    let scratch = Scratch::new();
    let [trace, folded] =
        [("t", TURNS), ("f", "a;b 1\n")].map(|(name, text)| scratch.write(name, text));
    holdup(&["report", &trace, "--view", "events", "--top", "3"])
        .refused(2, "to the functions view");
    holdup(&["report", &trace, "--sort", "time"]).refused(2, "to the functions view");
    holdup(&["report", &trace, "--view", "why", "-f"]).refused(2, "to the stacks view");
    holdup(&["report", &folded, "-e", "cycles"]).refused(2, "no events");
}

#[test]
fn an_events_name_stays_text_in_an_empty_flame_graph() {
    let scratch = Scratch::new();
    scratch.write("t", "app 10 [000] 1.000000: 0 <script>x</script>:\n\t1 f (/app)\n");
    let svg = scratch.shell("$HOLDUP report t -o t.svg; cat t.svg").ok().stdout;
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script"), "{svg}");
}

#[test]
fn another_tools_output_is_refused_by_name() {
    let scratch = Scratch::new();
    for (text, name) in [
        ("77 09:30:00.000100 read(0, \"x\", 1) = 1 <0.200000>\n", "strace"),
        ("     0.000100 close(3) = 0\n     0.000020 getpid() = 77\n", "strace"),
        ("[pid 78] futex(0x1, FUTEX_WAIT, 0, NULL <unfinished ...>\n", "strace"),
        ("% time     seconds  usecs/call     calls    errors syscall\n", "strace"),
        ("Attaching 1 probe...\n@[\n    schedule+44\n, app]: 51\n", "bpftrace"),
        ("@ns[\n\t4011a0 main+12 (/opt/app)\n]: 51\n", "bpftrace"),
        (
            "   Timer Latency\nCPU COUNT      |      cur\n  0 #12 |  1  1  2  9 |  3  3  4  20\n",
            "rtla",
        ),
        ("# RTLA osnoise histogram\nIndex CPU-000\n1 40\n", "rtla"),
        ("   12.000100 [0001]  app[77]   0.000   0.004   1.200\n", "timehist"),
        ("app;main;f 1 2\napp;main;g 3 0\n", "--diff"),
    ] {
        holdup(&["report", &scratch.write("t", text)]).refused(1, name);
    }
    let quoted = format!("strace says:\nread(0, \"x\", 1) = 1\nand the trace:\n{TURNS}");
    assert_eq!(counts(&scratch.write("t", quoted))["sched_switch"], 2);
}

#[test]
fn a_flame_graph_is_valid_xml_whatever_the_names() {
    if !holdup_lab::on_host() {
        return;
    }
    let scratch = Scratch::new();
    for period in [0, 5] {
        let name = "]]>&<\"\u{1}\u{fffe}\u{ffff}";
        scratch.write("t", format!("a{name} 10 1.000000: {period} e{name}:\n\t1 f{name} (/app)\n"));
        let parse = "import xml.etree.ElementTree as tree; tree.parse(\"t.svg\")";
        scratch.shell(&format!("$HOLDUP report t -o t.svg; python3 -c '{parse}'")).ok();
    }
}
