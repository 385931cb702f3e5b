//! `holdup report` on function_graph text, function traces and trace_stat tables.

use std::fs;

use holdup_lab::samples;
use serde_json::{Value, json};

use super::{Folder, figure, row};
use crate::run::holdup;

/// One read that is interrupted, sleeps on CPU 0 and returns on CPU 1, and one that is cut.
const GRAPH: &str = "\
# tracer: function_graph
  10.000000 |   0)     cat-7      |               |  vfs_read() {
  10.000010 |   0)     cat-7      |   5.000 us    |    copy_page(to=0x1, from=0x2); /* ret=0x0 */
  10.000020 |   0)     cat-7      | + 20.000 us   |    __sysvec_apic_timer_interrupt();
  10.000050 |   0)     cat-7      |               |    schedule() {
 ------------------------------------------
   0)     cat-7      =>    <idle>-0
 ------------------------------------------

  10.000060 |   0)    <idle>-0    |   1.000 us    |  finish_task_switch.isra.0();
  10.000950 |   1)     cat-7      | ! 900.000 us  |    } /* schedule */
  10.001000 |   1)     cat-7      | # 1000.000 us |  } /* vfs_read */
  10.001100 |   1)     cat-7      |               |  vfs_read() {
";

fn report(args: &[&str]) -> Value {
    holdup(&[&["report", "--json"], args].concat()).ok().json()
}

#[test]
fn a_graph_gives_self_sleep_and_cut_calls() {
    let folder = Folder::new();
    let read = report(&[&folder.write("graph", GRAPH), "--per-thread"]);
    let keys = ["hits", "total_ns", "self_ns", "on_cpu_ns", "off_cpu_ns", "irq_ns"];
    let figures = keys.map(|key| figure(&read, "vfs_read", key));
    assert_eq!(figures, [1, 1_000_000, 75_000, 80_000, 900_000, 20_000]);
    assert_eq!(read["cut"], json!([{ "name": "vfs_read", "calls": 1, "longest_ns": 0 }]));
    assert_eq!(
        (&read["threads"][1]["comm"], &read["threads"][1]["tid"]),
        (&json!("cat"), &json!(7))
    );
}

#[test]
fn a_pasted_graph_reads_as_the_clean_one() {
    let folder = Folder::new();
    let collapsed = GRAPH.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let pasted: String = collapsed.map(|line| format!("> {line}\r\n")).collect();
    let functions = |text| report(&[&folder.write("graph", text)])["functions"].take();
    assert_eq!(functions(&pasted), functions(GRAPH));
}

#[test]
fn the_tree_is_written_folded_and_the_longest_call_is_judged() {
    let folder = Folder::new();
    let (graph, folded) = (folder.write("graph", GRAPH), folder.path("tree.folded"));
    assert_eq!(holdup(&["report", &graph, "-o", &folded, "--fail-over", "999us"]).status, Some(3));
    assert!(
        folder.read("tree.folded").ends_with("[all];vfs_read 75\n[all];vfs_read;schedule 900\n")
    );
    let text = holdup(&["report", &graph, "--sort", "self", "--top", "1", "--fail-over", "1ms"])
        .ok()
        .stdout;
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        (&lines[0][..4], lines[2][0]),
        (&["Function", "Hit", "Time", "Avg"][..], "schedule")
    );
}

#[test]
fn a_function_trace_gives_hits_and_callers() {
    let lines = ["a", "b", "b"]
        .map(|caller| format!("  cat-7  [000] .....  10.000001: kfree <-{caller}\n"));
    let folder = Folder::new();
    let callers = json!([{ "name": "b", "hits": 2 }, { "name": "a", "hits": 1 }]);
    let read = report(&[&folder.write("trace", &lines.concat())]);
    assert_eq!(read["functions"], json!([{ "name": "kfree", "hits": 3, "callers": callers }]));
}

#[test]
fn a_trace_stat_directory_is_one_table() {
    let folder = Folder::new();
    for (cpu, row) in [(0, "kfree 2 3.000 us 1.500 us"), (12, "kfree 1 9.000 us 9.000 us")] {
        folder.write(&format!("function{cpu}"), &format!("Function Hit Time Avg\n{row}\n"));
    }
    let read = report(&[&folder.path(""), "--per-cpu"]);
    assert_eq!(
        read["functions"],
        json!([{ "name": "kfree", "hits": 3, "total_ns": 12_000, "avg_ns": 4000 }])
    );
    assert_eq!(
        (&read["cpus"][1]["cpu"], figure(&read["cpus"][1], "kfree", "hits")),
        (&json!(12), 1)
    );
    holdup(&["report", &folder.path(""), "--tree"]).refused(2, "only sums");
}

#[test]
fn samples_give_their_expected_answers() {
    let Some(samples) = samples() else { return };
    let folders =
        ["public/graph", "public/stat"].map(|folder| fs::read_dir(samples.join(folder)).unwrap());
    let paths =
        folders.into_iter().flatten().map(|entry| entry.unwrap().path().display().to_string());
    let mut checked = 0;
    for path in paths {
        let Some(trace) = path.strip_suffix(".expect.json") else { continue };
        let expected: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let read = report(&[trace]);
        let rows = read["functions"].as_array().unwrap().len() as u64;
        assert_eq!(expected["rows"].as_u64().unwrap_or(rows), rows, "{trace}");
        for check in expected["check"].as_array().unwrap() {
            let row = row(&read, check["function"].as_str().unwrap());
            let total = (check["total_us"].as_f64().unwrap() * 1000.0).round() as u64;
            assert_eq!(
                (&row["hits"], &row["total_ns"]),
                (&check["hits"], &json!(total)),
                "{trace} {row}"
            );
            checked += 1;
        }
    }
    assert!(checked > 0);
    let reference =
        report(&[samples.join("reference/function-profile-hit-time-avg.txt").to_str().unwrap()]);
    assert_eq!(reference["functions"].as_array().unwrap().len(), 11);
    assert_eq!(figure(&reference, "mwait_idle", "avg_ns"), 2_751_503);
}

#[test]
fn one_buffer_gives_one_table_whatever_its_columns() {
    let Some(samples) = samples() else { return };
    let [all, proc, latency] = ["all", "funcgraph-proc", "latency-format"].map(|layout| {
        let path = samples.join(format!("captured/text/function_graph-{layout}.txt.xz"));
        let read = report(&[path.to_str().unwrap()]);
        let figures =
            |row: &Value| ["name", "hits", "total_ns", "off_cpu_ns"].map(|key| row[key].clone());
        read["functions"].as_array().unwrap().iter().map(figures).collect::<Vec<_>>()
    });
    assert!(all.len() > 100 && all == proc && all == latency);
}
