//! The pages in headless Chromium. holdup-render/page/test/browse.js does the clicking.

use std::fs;
use std::path::Path;
use std::process::Command;

use holdup_lab::{installed, live, need, on_host, workload};

use super::ROOT;
use crate::record::{path, record};
use crate::run::{Run, holdup};
use crate::why::stalls;

const HOSTILE: &str = "</script><img>\u{1b}";

const LATENCY: &str = "\
# tracer: irqsoff
#
# irqsoff latency trace v1.1.5 on 6.12.0
# latency: 900 us, #3/3, CPU#0 | (M:preempt VP:0, KP:0, SP:0 HP:0 #P:1)
#    | task: poller-7 (uid:0 nice:0 policy:0 rt_prio:0)
#  => started at: lock_bus
#  => ended at:   unlock_bus
#
  poller-7  0d..1.    0us : lock_bus <-poll
  poller-7  0d..1.   40us!: wait_for_bit <-poll
  poller-7  0d..1.  900us : unlock_bus <-poll
";

const FUNCTIONS: &str = "\
  Function   Hit    Time        Avg        s^2
  --------   ---    ----        ---        ---
  slow         2    900.0 us    450.0 us   0.0 us
  <b>often    70    140.0 us    2.0 us     0.0 us
";

pub fn can_browse() -> bool {
    let driver = format!("{ROOT}/crates/holdup-render/page/node_modules/playwright-core");
    on_host() && installed("chromium") && need(Path::new(&driver).exists(), "cargo xtask setup")
}

/// Each page is named after the steps to take on it. Screenshots go to target/screenshots.
pub fn browse(pages: &[String]) {
    let mut command = Command::new("node");
    command.arg(format!("{ROOT}/crates/holdup-render/page/test/browse.js"));
    command.env("CHROMIUM", which::which("chromium").unwrap());
    Run::of(command.env("SCREENSHOTS", format!("{ROOT}/target/screenshots")).args(pages)).ok();
}

#[test]
fn every_page_answers_clicks_and_keeps_a_hostile_name_as_text() {
    if !can_browse() || !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [recording, storm, shell, latency, functions] =
        ["a.holdup", "b.holdup", "c.holdup", "d", "e"].map(|name| path(&folder, name));
    record(&recording, &[], &stalls(&["chain", HOSTILE]));
    record(&shell, &[], &["sh", "-c", "sleep 0.2; true"].map(String::from));
    // Each round trip is two switches and two wakeups.
    record(&storm, &[], &[workload("pingpong"), "260000".into()]);
    fs::write(&latency, LATENCY).and_then(|()| fs::write(&functions, FUNCTIONS)).unwrap();
    let inputs = [
        ("why", &recording, "why"),
        ("stacks", &recording, "stacks"),
        ("command", &shell, "why"),
        ("million", &storm, "why"),
        ("latency", &latency, "latency"),
        ("functions", &functions, "functions"),
    ];
    browse(&inputs.map(|(name, input, view)| {
        let page = path(&folder, &format!("{name}.html"));
        holdup(&["report", input, "--view", view, "-o", &page]).ok();
        page
    }));
}
