//! Other people's traces.

use std::fs;
use std::path::{Path, PathBuf};

use holdup_lab::on_host;
use serde_json::Value;

use super::{Scratch, assert_same_lines, counts, printed, text, view, without_header};
use crate::run::holdup;

/// Reading a file does not depend on the kernel.
pub fn samples() -> Option<PathBuf> {
    on_host().then(holdup_lab::samples)?
}

pub fn files(folder: &Path) -> Vec<String> {
    let found = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = found.flat_map(|path| if path.is_dir() { files(&path) } else { vec![text(&path)] });
    all.filter(|path| ![".json", ".tsv", ".md"].iter().any(|ending| path.ends_with(ending)))
        .collect()
}

#[test]
fn every_sample_opens_or_says_why_not() {
    let Some(samples) = samples() else { return };
    let refusals = [
        ("-empty.txt", "is empty"),
        ("-raw.txt", "raw dump"),
        ("-hex.txt", "hex dump"),
        ("-bin.bin", "bin dump"),
    ];
    for file in files(&samples) {
        let run = holdup(&["report", &file, "--json"]);
        match refusals
            .iter()
            .find(|(ending, _)| file.ends_with(ending) && file.contains("/captured/"))
        {
            Some((_, phrase)) => run.refused(1, phrase),
            None => {
                assert_eq!(run.status, Some(0), "{file}: {}", run.stderr);
                // That one ends with trace-cmd's own summary.
                let has_prose = file.ends_with("report-w-flags.txt");
                assert_eq!(
                    run.json()["notes"].to_string().contains("not understood"),
                    has_prose,
                    "{file}"
                );
            }
        }
    }
}

#[test]
fn bcc_stacks_add_up_and_survive_a_round_trip() {
    let Some(samples) = samples() else { return };
    let scratch = Scratch::new();
    for file in files(&samples.join("public/offwake")) {
        let expected: Value =
            serde_json::from_slice(&fs::read(format!("{file}.expect.json")).unwrap()).unwrap();
        let report = holdup(&["report", &file, "--json"]).ok().json();
        assert_eq!(
            (&report["kind"], &report["total"]),
            (&expected["kind"], &expected["total"]),
            "{file}"
        );
        // Equal records are merged, and no file has more than a few.
        let (rows, records) = (
            report["stacks"].as_array().unwrap().len() as u64,
            expected["stacks"].as_u64().unwrap(),
        );
        assert!(rows <= records && rows * 10 >= records * 9, "{file}: {rows}");
        for ending in ["txt", "folded"] {
            let copy = scratch.path(&format!("copy.{ending}"));
            holdup(&["report", &file, "-o", &copy]).ok();
            assert_eq!(view(&copy, "stacks")["total"], expected["total"], "{file} as {ending}");
        }
    }
}

#[test]
fn one_buffer_prints_as_the_kernel_printed_it() {
    let Some(samples) = samples() else { return };
    let (folder, scratch) = (text(&samples.join("captured/one-buffer")), Scratch::new());
    scratch.shell(&format!("cp {folder}/* .; unxz *.xz")).ok();
    for (layout, file) in [
        ("default", "default.txt"),
        ("latency", "latency-format.txt"),
        ("verbose", "latency-verbose.txt"),
        ("raw", "raw.txt"),
        ("hex", "hex.txt"),
        ("bin", "bin.bin"),
    ] {
        let ours = printed(
            &scratch.path("onebuf.dat"),
            &format!("--format {layout} --origin 199562501832"),
        );
        assert_same_lines(
            &ours,
            without_header(&fs::read(scratch.path(&format!("onebuf-{file}"))).unwrap()),
        );
    }
    assert_eq!(counts(&scratch.path("onebuf.dat")), counts(&scratch.path("onebuf-default.txt")));
}

#[test]
fn trace_dat_samples_agree_with_trace_cmd() {
    let Some(samples) = samples().filter(|_| holdup_lab::installed("trace-cmd")) else { return };
    let scratch = Scratch::new();
    for file in ["public", "captured"]
        .iter()
        .flat_map(|folder| files(&samples.join(folder).join("tracedat")))
    {
        scratch.shell(&format!("xzcat -f {file} > t.dat; trace-cmd report -t t.dat > t.txt")).ok();
        assert_eq!(counts(&file), counts(&scratch.path("t.txt")), "{file}");
    }
}

#[test]
fn perf_data_samples_have_perfs_counts() {
    let Some(samples) = samples() else { return };
    for (file, event, count, lost) in [
        ("armv7-3.8", "cycles", 700, 0),
        ("ctx-switch-namespaces-4.14", "switch", 2, 0),
        ("lost-samples", "instructions:pp", 80, 2),
        ("piped-6.10", "cycles:u", 9, 0),
    ] {
        let file = text(&samples.join(format!("public/perfdata/{file}.data")));
        assert_eq!((counts(&file)[event], &view(&file, "events")["lost"]), (count, &lost.into()));
    }
}

#[test]
fn perfs_sums_do_not_stretch_the_trace() {
    let Some(samples) = samples() else { return };
    let file = text(&samples.join("public/perf-script/off-cpu-fake-timestamp.txt"));
    assert_eq!(view(&file, "events")["last_ns"], 963_433_541_152_000u64);
    assert_eq!(view(&file, "stacks")["total"], 2529 + 2314 + 192);
}
