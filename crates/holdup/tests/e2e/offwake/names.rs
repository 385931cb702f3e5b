//! Names from the right file, or a module and an offset. Never a wrong name.

use std::process::Command;

use holdup_lab::{installed, live, workload};
use tempfile::TempDir;

use super::{Report, is_whole, live_on_host, offwake, offwake_command};
use crate::attach::{Attached, Waiting};
use crate::run::functions;

/// Runs a script in a new folder, where `$1` and `$2` are a program and its twin.
fn prepare(program: &str, script: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script, "sh", &workload(program), &workload("shapes_twin")])
        .current_dir(&folder);
    assert!(shell.status().unwrap().success(), "{script}");
    let path = folder.path().join("program").to_str().unwrap().to_owned();
    (folder, path)
}

fn is_named(report: &Report) -> bool {
    let row = report.blocked_under(&["do_nanosleep"])[0];
    let frames = functions(&row["stack"]);
    assert!(is_whole(&row["stack"]) && !frames.contains(&"other_program"), "{frames:?}");
    assert!(
        frames.contains(&"first_program")
            || frames.iter().any(|name| name.starts_with("program+0x")),
        "{frames:?}"
    );
    frames.contains(&"first_program")
}

#[test]
fn inlined_functions_are_frames_with_their_file_and_line() {
    if live_on_host() {
        let report = offwake(&[], "shapes", &["inlined"]);
        let stack = report.blocked_under(&["main", "inlined_helper", "rest"])[0]["stack"]
            .as_array()
            .unwrap();
        let helper = stack.iter().find(|frame| frame["function"] == "inlined_helper").unwrap();
        assert!(
            helper["file"].as_str().unwrap().ends_with("/shapes.c") && helper["inlined"] == true
        );
        assert_eq!(
            (&helper["line"], &helper["module"]),
            (&report.truth("line").into(), &workload("shapes").into())
        );
    }
}

#[test]
fn cpp_is_demangled() {
    if live_on_host() {
        offwake(&[], "mangled", &[]).blocked_under(&["main", "shop::Cart::check_out(int)"]);
    }
}

#[test]
fn a_stripped_program_is_named_from_its_own_debug_file_and_no_other() {
    if !(live_on_host() && installed("objcopy") && installed("xz")) {
        return;
    }
    let link = "objcopy --only-keep-debug $1 names; objcopy --strip-all --add-gnu-debuglink=names $1 program";
    let mini = "objcopy --only-keep-debug $1 m; objcopy -g m; xz m; objcopy -S --add-section .gnu_debugdata=m.xz $1 program";
    let cases = [
        ("shapes", "strip -o program $1".to_owned(), false),
        ("shapes", link.to_owned(), true),
        (
            "shapes",
            format!(
                "{link}; mkdir .debug; objcopy --compress-debug-sections names .debug/names; rm names"
            ),
            true,
        ),
        ("shapes", format!("{link}; cp $2 names"), false),
        ("shapes", format!("{link}; rm names; mkfifo names"), false),
        ("shapes", format!("{link}; ln -sf /dev/zero names"), false),
        ("shapes", mini.to_owned(), true),
        ("shapes_anonymous", link.to_owned(), true),
        ("shapes_anonymous", format!("{link}; cp $2 names"), false),
    ];
    for (program, script, named) in cases {
        let (_folder, path) = prepare(program, &script);
        assert_eq!(is_named(&offwake_command(&[], &[&path, "who"])), named, "{program}: {script}");
    }
}

#[test]
fn a_container_is_named_from_its_own_files_and_its_own_build_id_folder() {
    if !(live() && installed("objcopy")) {
        return;
    }
    // Outside the container, the same path holds the twin.
    let (folder, path) = prepare(
        "shapes",
        "id=$(readelf -n $1 | sed -n 's|.*Build ID: \\(..\\)|\\1/|p'); mkdir -p debug/.build-id/${id%/*}
         objcopy --only-keep-debug $1 debug/.build-id/$id.debug; strip -o inside $1; cp $2 program",
    );
    let script = format!(
        "cd {}; mount --bind inside program; mount --bind debug /usr/lib/debug; exec {path} who",
        folder.path().display()
    );
    assert!(is_named(&offwake_command(
        &[],
        &["unshare", "--mount", "--pid", "--fork", "sh", "-ec", &script]
    )));
}

#[test]
fn a_program_that_is_deleted_or_replaced_while_it_runs_keeps_its_names() {
    if !live() {
        return;
    }
    for replace in [false, true] {
        let (_folder, path) = prepare("shapes", "cp $1 program");
        let waiting = Waiting::of(Command::new(&path).arg("who"));
        std::fs::remove_file(&path).unwrap();
        if replace {
            std::fs::copy(workload("shapes_twin"), &path).unwrap();
        }
        let holdup = Attached::start(&["offwake", "--json", "-p", &waiting.pid()]);
        waiting.finish();
        assert!(is_named(&Report::of(holdup.finish())));
    }
}

#[test]
fn a_deleted_program_is_named_after_its_main_thread_has_exited() {
    if !live_on_host() {
        return;
    }
    let (_folder, path) = prepare("main-thread-exits", "cp $1 program");
    let waiting = Waiting::of(Command::new(&path).arg("2"));
    std::fs::remove_file(&path).unwrap();
    let holdup = Attached::start(&["offwake", "--json", "-p", &waiting.pid()]);
    waiting.finish();
    Report::of(holdup.finish()).blocked_under(&["worker", "rest", "do_nanosleep"]);
}

#[test]
fn a_program_that_is_overwritten_after_it_ran_gets_no_names_from_its_successor() {
    if live_on_host() {
        let (_folder, path) = prepare("shapes", "cp $1 program");
        let report = offwake_command(
            &[],
            &["sh", "-c", &format!("{path} who; cp {} {path}", workload("shapes_twin"))],
        );
        // Either its names were read in time, or the report says why there are none.
        assert_ne!(is_named(&report), report.note("overwritten").is_some(), "{}", report.summary());
    }
}

#[test]
fn damaged_tables_and_symbols_cost_names_and_nothing_else() {
    if !live_on_host() {
        return;
    }
    let (folder, _) = prepare("shapes", "readelf -SW $1 | sed -n 's/.*\\] //p' > sections");
    let sections = std::fs::read_to_string(folder.path().join("sections")).unwrap();
    let original = std::fs::read(workload("shapes")).unwrap();
    let mut random = 0x2545_f491_4f6c_dd1d_u64;
    let mut next = move || {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (random >> 33) as usize
    };
    let mut script = String::new();
    for line in sections.lines().filter(|line| {
        [".eh_frame", ".debug", ".symtab", ".strtab", ".shstrtab"]
            .iter()
            .any(|name| line.starts_with(name))
    }) {
        let [offset, size] = [3, 4].map(|column| {
            usize::from_str_radix(line.split_whitespace().nth(column).unwrap(), 16).unwrap()
        });
        for _ in 0..4 {
            let mut bytes = original.clone();
            (0..size / 16 + 1).for_each(|_| bytes[offset + next() % size] = next() as u8);
            let path = folder.path().join(format!("damaged{}", script.len()));
            std::fs::write(&path, bytes).unwrap();
            script += &format!("chmod +x {0}; {0} fixed 3; ", path.display());
        }
    }
    let report = offwake_command(&[], &["sh", "-ec", &script]);
    assert!(
        super::count(&report.under(&["do_nanosleep"]))
            >= script.matches("fixed").count() as u64 * 3 / 4
    );
}

#[test]
fn short_lived_threads_keep_their_names() {
    if live_on_host() {
        let report = offwake(&[], "waits", &["short-lived"]);
        let names: std::collections::BTreeSet<_> =
            report.under(&["named_nap", "nap"]).iter().map(|row| row["comm"].as_str()).collect();
        assert_eq!(names.iter().flatten().filter(|name| name.starts_with("brief-")).count(), 1000);
    }
}
