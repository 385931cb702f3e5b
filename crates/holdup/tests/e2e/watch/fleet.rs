//! The SQL of docs/fleet.md, in DuckDB.

use std::time::SystemTime;

use super::*;
use crate::record::VERSION_1;
use crate::run::holdup;
use crate::why::{list, number};

/// A table's rows as a JSON report's causes would be summed.
const BY_CAUSE: &str = "SELECT via, kind, detail, on_kind, on_name, stack, idle, sum(ns) AS ns FROM causes GROUP BY ALL";

fn assert_same_sums(rows: &[Value], report: &Value) {
    assert!(!rows.is_empty());
    for row in rows {
        let is_it = |cause: &&Value| {
            let stack = Value::from(crate::run::functions(&cause["stack"]));
            ["via", "kind", "detail"].iter().all(|key| cause[key] == row[key])
                && (&cause["on"]["kind"], &cause["on"]["name"])
                    == (&row["on_kind"], &row["on_name"])
                && (stack, cause["idle"] == true) == (row["stack"].clone(), row["idle"] == true)
        };
        let sum: u64 = list(report, "causes").iter().filter(is_it).map(|it| number(it, "ns")).sum();
        assert_eq!(number(row, "ns"), sum, "{row}");
    }
    assert_eq!(rows.iter().map(|row| number(row, "ns")).sum::<u64>(), number(report, "total_ns"));
}

#[test]
fn the_tables_of_report_and_why_have_the_sums_of_their_json() {
    if !live_with_duckdb() {
        return;
    }
    for args in [&["report", VERSION_1][..], &["why", "--", "sh", "-c", "sleep 0.1 | cat"]] {
        let folder = tempfile::tempdir().unwrap();
        let table = folder.path().join("one.parquet");
        let outputs = [args[0], "--json", "-o", table.to_str().unwrap()];
        let report = holdup(&[&outputs, &args[1..]].concat()).ok().json();
        let periods = "SELECT host, year(time) AS year, period_ns, lost FROM periods";
        let [rows, periods] = ask(folder.path(), [BY_CAUSE, periods]);
        assert_same_sums(&rows, &report);
        let [period] = &periods[..] else { panic!("{periods:?}") };
        assert!(period["host"].is_string() && number(period, "year") > 2020, "{period}");
        assert_eq!(
            number(period, "period_ns"),
            number(&report, "end_ns") - number(&report, "start_ns")
        );
        assert_eq!(period["lost"], report["lost"]);
    }
}

#[test]
fn the_manuals_queries_find_the_planted_host_and_the_deploy() {
    if !live_with_duckdb() {
        return;
    }
    let all = tempfile::tempdir().unwrap();
    let start = |name| {
        let (service, folder) = (service(), all.path().join(name));
        let flags = format!("--host {name} --every 500ms --trigger 1400ms --last 10s");
        (watch(&service, &folder, &flags), service, folder)
    };
    let mut hosts = ["web-1", "web-2", "web-3"].map(start);
    // The queries compare rates, so the hosts must begin and end together, however slowly they start.
    hosts.iter().for_each(|host| wait_for_a_whole_period(&host.2));
    let early: Vec<_> = hosts.iter().flat_map(|host| files(&host.2, "parquet")).collect();
    early.iter().for_each(|table| fs::remove_file(table).unwrap());
    // Every host pays more for its log than the one with the planted cause does for that.
    let everywhere = |hosts: &mut [(Process, Process, PathBuf)], orders: &[&str]| {
        std::thread::scope(|scope| {
            for host in hosts {
                scope.spawn(|| orders.iter().for_each(|order| host.1.order(order)));
            }
        })
    };
    everywhere(&mut hosts, &["flush 1000", "flush 1000"]);
    hosts[1].1.order("ask 1500");
    wait_for_a_whole_period(&hosts[1].2);
    let deploy = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64().to_string();
    wait_for_a_whole_period(&hosts[1].2);
    everywhere(&mut hosts, &["sleep 900", "flush 300"]);
    std::thread::scope(|scope| {
        for host in &mut hosts {
            scope.spawn(|| host.0.stop());
        }
    });

    let answers = script(&["duckdb", all.path().to_str().unwrap(), &deploy]);
    let first = |query: &str| &list(&answers, query)[0];
    assert_eq!(
        (&first("top")["function"], &first("top")["hosts"]),
        (&"flush_log".into(), &3.into())
    );
    assert_eq!(
        (&first("differ")["host"], &first("differ")["function"]),
        (&"web-2".into(), &"plant_behind".into())
    );
    assert_eq!(first("deploy")["function"], "plant_sleep", "{answers}");
    assert_eq!(list(&answers, "loss").len(), 3);
    let daily = tempfile::tempdir().unwrap();
    let daily = daily.path().to_str().unwrap();
    script(&["compact", all.path().to_str().unwrap(), daily]);
    assert_eq!(script(&["duckdb", daily, &deploy])["top"], answers["top"]);

    // The recording has the same events as the tables, so the planted cause has the same nanoseconds.
    let is_planted = |it: &&Value| {
        it["kind"] == "timer" && it["detail"].is_null() && it.to_string().contains("plant_behind")
    };
    let recording = files(&hosts[1].2, "holdup").remove(0);
    let report = holdup(&["report", "--busy", "--json", recording.to_str().unwrap()]).ok().json();
    let in_json = number(list(&report, "causes").iter().find(is_planted).unwrap(), "ns");
    let in_table =
        list(&answers, "top").iter().find(is_planted).unwrap()["seconds"].as_f64().unwrap();
    assert_eq!((in_table * 1e9).round() as u64, in_json);
}
