//! Text as people really save and send it.

use std::fs;

use serde_json::Value;

use super::samples::{files, samples};
use super::{Scratch, TURNS};
use crate::run::holdup;

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn variants(text: &str) -> [(&str, String); 10] {
    [
        ("CRLF and a BOM", format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        ("CR", text.replace('\n', "\r")),
        ("CR and a last LF", text.replace('\n', "\r") + "\n"),
        (
            "coloured",
            each_line(text, |line| {
                format!("\x1b[32m{}\x1b[m\x1b[K", line.replace(':', "\x1b[1;31m:"))
            }),
        ),
        ("quoted", each_line(text, |line| format!("> > {line}"))),
        ("from dmesg", each_line(text, |line| format!("[  101.202303] {line}"))),
        (
            "collapsed",
            each_line(text, |line| line.split_whitespace().collect::<Vec<_>>().join(" ")),
        ),
        ("double spaced", text.replace('\n', "\n\n")),
        ("no-break spaces", text.replace(' ', "\u{a0}")),
        (
            "prose",
            format!(
                "Hi all,\n\nI saw this on 2 of our hosts:\n\n{text}\n\nAny ideas?\n-- \nSent from my phone\n"
            ),
        ),
    ]
}

/// The notes count the lines of prose.
fn findings(file: &str) -> Value {
    let mut report = holdup(&["report", file, "--json"]).ok().json();
    report["notes"].take();
    report
}

#[test]
fn pasting_changes_nothing() {
    let scratch = Scratch::new();
    let clean = findings(&scratch.write("clean", TURNS));
    for (variant, text) in variants(TURNS) {
        assert_eq!(findings(&scratch.write("pasted", text)), clean, "{variant}");
    }
}

#[test]
fn pasting_changes_no_sample() {
    let Some(samples) = samples() else { return };
    let (scratch, mut changed) = (Scratch::new(), Vec::new());
    for file in ["reference", "public"].iter().flat_map(|folder| files(&samples.join(folder))) {
        let Ok(text) = fs::read_to_string(&file) else { continue };
        let clean = findings(&file);
        for (variant, text) in variants(&text) {
            // Where a call tree has holes, only its indentation says which call a `}` closes.
            let needs_indent =
                variant == "collapsed" && text.contains("[...]") && text.contains("() {");
            if !needs_indent && findings(&scratch.write("pasted", text)) != clean {
                changed.push(format!("{file}: {variant}"));
            }
        }
    }
    assert!(changed.is_empty(), "{changed:#?}");
}

#[test]
fn lines_that_were_not_understood_are_counted_and_the_first_is_shown() {
    let file = Scratch::new();
    let report =
        holdup(&["report", &file.write("t", format!("Look \x07\n{TURNS}\nBye now\n"))]).ok();
    assert!(
        report.stdout.contains(r"2 lines were not understood. The first is line 1: Look \x07"),
        "{}",
        report.stdout
    );
}

#[test]
fn packed_files_and_standard_input_give_the_same() {
    let scratch = Scratch::new();
    let clean = findings(&scratch.write("t", TURNS));
    scratch.shell("gzip -k t; xz -k t; zstd -q t").ok();
    for packed in ["t.gz", "t.xz", "t.zst"] {
        assert_eq!(findings(&scratch.path(packed)), clean);
    }
    assert_eq!(
        scratch.shell("cat t | $HOLDUP report - --json").ok().stdout,
        scratch.shell("$HOLDUP report t --json").stdout
    );
    let plain = scratch.shell("$HOLDUP report t --json").stdout;
    for source in [
        "cat t.gz",
        "cat t.xz",
        "cat t.zst",
        "gzip < t.xz",
        "iconv -t UTF-16 t",
        "(printf '\\xfe\\xff'; iconv -t UTF-16BE t)",
        "iconv -t UTF-16 t | gzip",
    ] {
        let piped = scratch.shell(&format!("{source} | tee x.txt | $HOLDUP report - --json"));
        assert_eq!(piped.ok().stdout, plain, "{source}");
        assert_eq!(findings(&scratch.path("x.txt")), clean, "{source}");
    }
    assert_eq!(findings(&scratch.write("plain.gz", TURNS)), clean);
}

#[test]
fn systraces_wrappings_give_the_same() {
    let scratch = Scratch::new();
    let clean = findings(&scratch.write("t", TURNS));
    let continued = TURNS.replace('\n', "\\n\\\n");
    let long_script = "x".repeat(3 << 20);
    let block = |text: &str| {
        format!("  <script class=\"trace-data\" type=\"application/text\">\n{text}  </script>\n")
    };
    let blocks = ["PROCESS DUMP\nUSER PID\n", TURNS, "{\"traceEvents\": []}"].map(block).concat();
    for text in [
        serde_json::json!({"traceEvents": [{"name": long_script}], "systemTraceEvents": TURNS})
            .to_string(),
        format!("<!DOCTYPE html>\n<script>{long_script}</script>\n{blocks}</html>"),
        format!("<html>\n<script>\n  var linuxPerfData = \"\\\n{continued}#\\n\";\n</script>"),
        continued,
    ] {
        let report = holdup(&["report", &scratch.write("wrapped", &text), "--json"]).ok().json();
        assert!(!report["notes"].to_string().contains("understood"), "{report}");
        assert_eq!(findings(&scratch.path("wrapped")), clean);
    }
    let zlib = "import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))";
    scratch
        .shell(&format!(
            "(echo 'capturing trace... done'; echo TRACE:; python3 -c '{zlib}' < t) > z"
        ))
        .ok();
    assert_eq!(findings(&scratch.path("z")), clean);
    holdup(&["report", &scratch.write("chrome", "{\"traceEvents\": []}")])
        .refused(1, "Chrome trace");
}
