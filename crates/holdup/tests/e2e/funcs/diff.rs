//! `holdup report --diff`.

use serde_json::json;

use super::{Folder, row};
use crate::run::holdup;

fn graph(calls: &[(&str, u32)]) -> String {
    calls.iter().map(|(name, us)| format!(" 0)   {us}.000 us    |  {name}();\n")).collect()
}

#[test]
fn function_tables_are_compared_from_traces_and_from_saved_json() {
    let folder = Folder::new();
    let before = folder.write("before", &graph(&[("same", 5), ("slower", 10), ("gone", 3)]));
    let after =
        folder.write("after", &graph(&[("same", 5), ("slower", 30), ("slower", 30), ("new", 1)]));
    let diff =
        holdup(&["report", "--diff", &before, &after, "--json", "-o", &folder.path("d.svg")])
            .ok()
            .json();
    let names: Vec<_> =
        diff["functions"].as_array().unwrap().iter().map(|row| &row["name"]).collect();
    assert_eq!(names, ["slower", "gone", "new", "same"]);
    let deltas = ["delta_hits", "delta_total_ns", "delta_avg_ns"]
        .map(|key| row(&diff, "slower")[key].clone());
    assert_eq!(
        (deltas, &row(&diff, "gone")["delta_total_ns"]),
        ([1, 50_000, 20_000].map(|n| json!(n)), &json!(-3000))
    );
    assert!(folder.read("d.svg").contains("slower (60 us"));

    let saved = folder.path("before.json");
    holdup(&["report", &before, "-o", &saved]).ok();
    assert_eq!(
        holdup(&["report", "--diff", &saved, &after, "--json"]).ok().json()["functions"],
        diff["functions"]
    );
    assert!(
        holdup(&["report", "--diff", &saved, &after])
            .ok()
            .stdout
            .contains("Changed: 3 of 4 functions.")
    );
    holdup(&["report", &before, "--top", "1", "-o", &saved]).ok();
    assert!(holdup(&["report", "--diff", &saved, &after]).ok().stdout.contains("saved with --top"));
}

#[test]
fn stacks_are_compared_and_drawn_red_and_blue() {
    let folder = Folder::new();
    let before = folder
        .write("before.folded", "app;main;grows 100\napp;main;shrinks 300\napp;main;goes 5\n");
    let after = folder.write("after.folded", "app;main;grows 400\napp;main;shrinks 100\n");
    let (svg, folded) = (folder.path("d.svg"), folder.path("d.folded"));
    let diff = holdup(&["report", "--diff", &before, &after, "--json", "-o", &svg, "-o", &folded])
        .ok()
        .json();
    assert_eq!(
        diff["stacks"][0],
        json!({ "before": 100, "after": 400, "delta": 300, "frames": ["app", "main", "grows"] })
    );
    assert_eq!(
        folder.read("d.folded"),
        "app;main;grows 100 400\napp;main;shrinks 300 100\napp;main;goes 5 0\n"
    );
    let svg = folder.read("d.svg");
    let colour = |frame: &str| {
        let rgb =
            svg.split_once(&format!("<title>{frame} ")).unwrap().1.split_once("rgb(").unwrap().1;
        rgb.split([',', ')']).take(3).map(|part| part.parse().unwrap()).collect::<Vec<u8>>()
    };
    assert!(colour("grows")[0] > colour("grows")[2] && colour("shrinks")[0] < colour("shrinks")[2]);

    let saved = folder.path("before.json");
    holdup(&["report", &before, "-o", &saved]).ok();
    assert_eq!(
        holdup(&["report", "--diff", &saved, &after, "--json"]).ok().json()["stacks"],
        diff["stacks"]
    );
    holdup(&["report", "--diff", &before, &folder.write("graph", &graph(&[("f", 1)]))])
        .refused(1, "--view");
    holdup(&["report", "--diff", &before]).refused(2, "two files");
}
