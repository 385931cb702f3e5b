//! Latency traces from files: other people's, and one from the rt guest.

use std::fs;
use std::path::Path;

use holdup_lab::samples;
use serde_json::{Value, json};

use crate::run::{Run, assert_near, functions, holdup};

const REFERENCE: &str = "reference/irqsoff-6.15-rt-args.txt";

fn report(path: &Path, flags: &[&str]) -> Run {
    holdup(&[&["report", path.to_str().unwrap()], flags].concat())
}

fn report_on(text: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    report(file.path(), &["--json"])
}

fn pick(value: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| value[key].clone()).collect()
}

#[test]
fn the_reference_trace_is_explained_and_its_stack_dump_is_not_blamed() {
    let Some(samples) = samples() else { return };
    let found = report(&samples.join(REFERENCE), &["--json"]).ok().json();
    assert_eq!(
        pick(&found, &["latency_us", "cpu", "comm", "pid"]),
        json!([208, 1, "ktimers/1", 31])
    );
    let gaps = found["gaps"].as_array().unwrap();
    let sides = |gap| pick(gap, &["us", "after", "before"]);
    assert_eq!(sides(&gaps[0]), json!([108, "preempt_disable", "preempt_enable"]));
    assert_eq!(sides(&gaps[1]), json!([98, "rt_spin_unlock", "migrate_enable"]));
    assert_eq!(gaps.iter().map(|gap| gap["us"].as_u64().unwrap()).sum::<u64>(), 208);
    assert_eq!(functions(&found["stack"]).last(), Some(&"smpboot_thread_fn"));

    let text = report(&samples.join(REFERENCE), &[]).ok().stdout;
    for phrase in [
        "Look first at run_ktimerd (52%",
        "rt_spin_unlock(lock=0xffff983497d17660)",
        "interrupts off, preemption off, migration off",
        "firmware or a hypervisor",
        "inflates the figure",
        "372 us to save its stack",
    ] {
        assert!(text.contains(phrase), "{phrase}\n{text}");
    }
    let gated = |limit| report(&samples.join(REFERENCE), &["--fail-over", limit]).status;
    assert_eq!([gated("207us"), gated("208us")], [Some(3), Some(0)]);
}

#[test]
fn every_sample_gives_its_expected_answers() {
    let Some(samples) = samples() else { return };
    let folders = ["public/latency", "captured/latency"].map(|folder| samples.join(folder));
    let mut checked = 0;
    for entry in folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()) {
        let answers = entry.unwrap().path();
        let Some(trace) = answers.to_str().unwrap().strip_suffix(".expect.json") else { continue };
        let expected: Value = serde_json::from_slice(&fs::read(&answers).unwrap()).unwrap();
        let found = holdup(&["report", trace, "--json"]).ok().json();
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&found[key], value, "{key} of {trace}");
        }
        assert!(!found["notes"].to_string().contains("cut"), "{trace}: {}", found["notes"]);
        checked += 1;
    }
    assert!(checked >= 12);
}

#[test]
fn a_wrapped_buffer_and_a_nested_interrupt_are_told() {
    let Some(samples) = samples() else { return };
    let json = |name| report(&samples.join("captured/latency").join(name), &["--json"]).ok().json();
    let wrapped = json("irqsoff-irq50ms-func1-graph0.txt");
    assert_eq!(pick(&wrapped, &["unseen_us", "lost"]), json!([48358, 22283 - 678]));
    assert!(wrapped["notes"].to_string().contains("wrapped"));
    assert_eq!(
        json("preemptoff-natural-graph0.txt")["interrupts"][0]["name"],
        "apic_timer_interrupt"
    );
    assert_eq!(json("wakeup_rt-func0-graph0.txt")["holder"], "execute_preemptirqtest");
}

#[test]
fn events_and_the_measuring_tracers_give_their_worst() {
    let Some(samples) = samples() else { return };
    for (name, tracer, micros, place) in [
        ("preemptirq-events.txt", "irqsoff", 50_000..50_100, "execute_preemptirqtest"),
        ("timerlat-stop-stack.txt.xz", "timerlat", 54_983..54_984, "execute_preemptirqtest"),
        ("osnoise.txt", "osnoise", 50_835..50_836, "[unknown]"),
        ("hwlat.txt", "hwlat", 5_430..5_431, "[unknown]"),
    ] {
        let found = report(&samples.join("captured/text").join(name), &["--json"]).ok().json();
        assert_eq!(pick(&found, &["tracer", "cpu", "ended_at"]), json!([tracer, 1, place]));
        assert!(micros.contains(&found["latency_us"].as_u64().unwrap()), "{name}: {found}");
    }
}

#[test]
fn a_trace_cut_at_any_line_says_so() {
    let Some(samples) = samples() else { return };
    let whole = fs::read_to_string(samples.join(REFERENCE)).unwrap();
    let lines: Vec<_> = whole.lines().collect();
    let stack = lines.iter().position(|line| line.contains("<stack trace>")).unwrap();
    for kept in [5, 7, 12, stack - 10, stack - 4, stack] {
        let run = report_on(&(lines[..kept].join("\n") + "\n"));
        assert!(format!("{}{}", run.stdout, run.stderr).contains("is cut"), "{kept} lines");
    }
}

#[test]
fn an_empty_trace_and_a_file_that_is_no_trace_name_the_cause() {
    report_on("# tracer: irqsoff\n#\n").refused(1, "the trace is empty");
    report_on("Dear all,\nthe latency is 200 us.\n").refused(1, "not a trace");
}

#[test]
fn a_pasted_trace_reads_as_a_clean_one() {
    let clean = include_str!("planted-80ms.txt");
    let found = report_on(clean).ok().json();
    assert_eq!(pick(&found, &["comm", "holder"]), json!(["sections", "plant_irqs_off"]));
    assert_near(found["gaps"][0]["us"].as_u64().unwrap(), 80_000, 1);
    let pastes: [fn(&str) -> String; 3] = [
        |line| format!("> {line}\r\n"),
        |line| format!("[  812.402311] {line}\n"),
        |line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n\n",
    ];
    for paste in pastes {
        assert_eq!(report_on(&clean.lines().map(paste).collect::<String>()).ok().json(), found);
    }
}
