//! Java programs with planted stalls, on each HotSpot that holdup reads.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use holdup_lab::{conda_folder, need};
use serde_json::Value;
use tempfile::TempDir;

use crate::run::{Run, assert_near, functions, holdup, live_on_host, passes_through};
use crate::why::{Server, alone, causes, list, number, sum, summaries, tracer};

struct Jdk {
    home: PathBuf,
    classes: String,
}

fn on_each_jdk(test: impl Fn(&Jdk)) {
    let homes = [
        PathBuf::from("/usr/lib/jvm/java-17-openjdk-amd64"),
        conda_folder("openjdk-21").join("lib/jvm"),
    ];
    if !live_on_host() || !need(homes.iter().all(|it| it.exists()), "Java 17 and 21") {
        return;
    }
    let classes = TempDir::new().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/runtimes/Shop.java");
    let mut javac = Command::new(homes[0].join("bin/javac"));
    Run::of(javac.args(["-J-XX:TieredStopAtLevel=1", source, "-d"]).arg(classes.path())).ok();
    for home in homes {
        println!("{}", home.display());
        test(&Jdk { home, classes: classes.path().display().to_string() });
    }
}

impl Jdk {
    fn words(&self, flags: &[&str], case: &str) -> Vec<String> {
        let java = self.home.join("bin/java").display().to_string();
        let words = [&[&java, "-cp", &self.classes], flags, &["Shop", case]].concat();
        words.into_iter().map(String::from).collect()
    }

    fn why(&self, flags: &[&str], java_flags: &[&str], case: &str) -> Run {
        let _alone = alone();
        let mut why = tracer("why", &[&["--json"], flags].concat());
        Run::of(why.args(["--", "chrt", "--rr", "1"]).args(self.words(java_flags, case))).ok()
    }
}

/// Asserts that the first cause passes through these threads, each in that method.
#[track_caller]
fn leads_through(run: &Run, links: &[(&str, &str)]) -> Value {
    let report = run.json();
    let (first, all) = (&causes(&report)[0], summaries(causes(&report)));
    assert_eq!(list(first, "chain").len(), links.len(), "{all}");
    for (link, (thread, method)) in list(first, "chain").iter().zip(links) {
        assert!(link["comm"] == *thread && passes_through(&link["stack"], &[method]), "{all}");
    }
    assert!(first["summary"].as_str().unwrap().contains("slept on a timer in Shop."), "{all}");
    first.clone()
}

#[test]
fn a_queue_a_monitor_and_an_event_loop_lead_to_the_method_that_sleeps() {
    on_each_jdk(|jdk| {
        let queue = jdk.why(&["--within", "awaitOrder"], &[], "queue");
        leads_through(&queue, &[("subject", "Shop.awaitOrder"), ("cook", "Shop.cook")]);
        let monitor = jdk.why(&["--within", "Shop.book"], &[], "monitor");
        let cause = leads_through(&monitor, &[("subject", "Shop.book"), ("auditor", "Shop.audit")]);
        assert!(cause["chain"][0]["on"].to_string().contains("[Java monitor]"), "{cause}");
        assert_near(number(&cause, "ns"), 500_000_000, 10);
        let event_loop = jdk.why(&["--busy", "--thread", "subject"], &[], "loop");
        leads_through(&event_loop, &[("subject", "Shop.readSettings")]);
    });
}

#[test]
fn collections_are_one_cause_that_is_as_long_as_the_log_says() {
    on_each_jdk(|jdk| {
        let log = format!("{}/gc.log", jdk.classes);
        let flags =
            ["-XX:+UseG1GC", "-Xms256m", "-Xmn128m", &format!("-Xlog:gc:file={log}::filecount=0")];
        let report = jdk.why(&["--thread", "subject"], &flags, "gc").json();
        let log = std::fs::read_to_string(log).unwrap();
        let millis = |line: &str| line.rsplit(' ').next()?.strip_suffix("ms")?.parse::<f64>().ok();
        let logged: f64 = log.lines().filter(|it| it.contains("Pause")).filter_map(millis).sum();
        let gc: Vec<_> = causes(&report).iter().filter(|it| it["detail"] == "gc").collect();
        assert_eq!(gc.len(), 1, "{}", summaries(causes(&report)));
        println!("{} ns, and {logged} ms in the log", gc[0]["ns"]);
        assert_near(number(gc[0], "ns"), (logged * 1e6) as u64, 5);
    });
}

#[test]
fn a_thread_at_rest_has_the_frames_that_jstack_gives() {
    on_each_jdk(|jdk| {
        let (java, _) = Server::start(&jdk.words(&["-Xbatch"], "rest"));
        let dump = Run::of(Command::new(jdk.home.join("bin/jstack")).arg(java.pid())).ok().stdout;
        let report =
            holdup(&["offwake", "--json", "-p", &java.pid(), "--for", "200ms"]).ok().json();
        let frame = |frame: &Value| match frame["line"].as_u64() {
            Some(line) => format!("{}:{line}", frame["function"].as_str().unwrap()),
            None => frame["function"].as_str().unwrap().to_owned(),
        };
        let listed = |line: &str| {
            let (method, place) = line.strip_prefix("\tat ")?.strip_suffix(')')?.split_once('(')?;
            Some(place.rfind(':').map_or(method.into(), |at| format!("{method}{}", &place[at..])))
        };
        for thread in ["subject", "Finalizer", "Common-Cleaner"] {
            let row = list(&report, "stacks").iter().find(|row| row["comm"] == thread).unwrap();
            let methods = list(row, "stack").iter().rev().filter(|it| it["module"] == "[java]");
            // jstack hides a lambda's wrapper, and Java 21's hides this method too.
            let is_shown = |it: &String| !it.contains("$$Lambda") && !it.contains("Thread.runWith");
            let ours: Vec<_> = methods.map(frame).filter(is_shown).collect();
            let entry = dump.split("\n\n").find(|it| it.starts_with(&format!("\"{thread}\"")));
            let theirs: Vec<_> =
                entry.unwrap().lines().filter_map(listed).filter(is_shown).collect();
            assert!(!ours.is_empty(), "{row}");
            assert_eq!(ours, theirs);
        }
    });
}

#[test]
fn names_stay_right_and_stacks_whole_while_code_is_made_and_freed() {
    on_each_jdk(|jdk| {
        let compiled =
            ["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Plugin*::run"];
        for (verify, flags) in [(true, &[][..]), (true, &compiled), (false, &compiled)] {
            let mut offwake = Command::new(crate::run::HOLDUP);
            offwake.args(["offwake", "--json"]).args(verify.then_some("--verify-stacks"));
            let report = Run::of(offwake.arg("--").args(jdk.words(flags, "reuse"))).ok().json();
            let (rows, notes) = (list(&report, "stacks"), report["notes"].to_string());
            assert_eq!(notes.contains(": 0 differed."), verify, "{notes}");
            let mut sleeps = BTreeMap::<_, u64>::new();
            for row in rows.iter().filter(|row| row["waker"]["comm"] != "[preempted]") {
                let names = functions(&row["stack"]);
                let is_asleep = names.iter().any(|name| name.starts_with("pthread_cond_timedwait"));
                let plugin = names.into_iter().find(|name| name.starts_with("Plugin"));
                if let Some(plugin) = plugin.filter(|_| is_asleep) {
                    *sleeps.entry(plugin).or_default() += number(row, "count");
                }
            }
            assert!(sleeps.len() == 12 && sleeps.values().all(|&count| count >= 4), "{sleeps:?}");
            let is_whole = |row: &&Value| !functions(&row["stack"])[0].starts_with(['[']);
            assert_near(sum(rows.iter().filter(is_whole), "value"), sum(rows, "value"), 1);
        }
    });
}

#[test]
fn a_monitor_that_is_never_released_names_its_holder() {
    on_each_jdk(|jdk| {
        let (java, _) = Server::start(&jdk.words(&[], "hang"));
        let flags = ["why", "--json", "-p", &java.pid(), "--thread", "stuck", "--for", "300ms"];
        let report = holdup(&flags).ok().json();
        let stuck = list(&report, "still_blocked").iter().find(|it| it["comm"] == "stuck").unwrap();
        assert_eq!(stuck["holders"][0]["comm"], "subject", "{stuck}");
    });
}
