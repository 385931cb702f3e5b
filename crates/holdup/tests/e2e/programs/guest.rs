//! Causes below the thread: cgroups, memory and late timers.

use std::fs;
use std::process::Command;

use holdup_lab::{Kernel, guest, installed, kernel, workload};

use super::{explain, leads_with, share, wait_until};
use crate::attach::Attached;
use crate::run::{Run, passes_through, spawn};
use crate::why::{Server, causes, list, number, summaries, tracer};

/// Puts a kernel setting back when dropped.
struct Setting(String, String);

impl Setting {
    fn new(path: &str, value: &str) -> Self {
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self(path.into(), before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        let _ = fs::write(&self.0, &self.1);
    }
}

/// Runs a script in a mount namespace of its own. `$0` is holdup's command line up to the traced command.
fn in_script(script: &str) -> Run {
    let why = format!("{} why -F 97 --", crate::run::HOLDUP);
    Run::of(Command::new("unshare").args([
        "--mount",
        "sh",
        "-ec",
        script,
        &why,
        &workload("pressure"),
    ]))
    .ok()
}

/// Runs `pressure` in the cgroup `$group/app`, and removes both.
fn in_cgroup(arguments: &str) -> String {
    format!(
        r#"$0 sh -c "echo \$\$ > $group/app/cgroup.procs; exec $1 {arguments}"; rmdir $group/app $group"#
    )
}

/// The controller goes back to the pool, so that either version of cgroups can have it next.
fn in_v2(controller: &str, limit: &str, arguments: &str) -> Run {
    in_script(&format!(
        "cd /sys/fs/cgroup; group=$PWD/limited; echo +{controller} > cgroup.subtree_control; mkdir -p $group/app
        echo +{controller} > $group/cgroup.subtree_control; {limit}; {}; echo -{controller} > cgroup.subtree_control",
        in_cgroup(arguments)
    ))
}

#[test]
fn a_cpu_quota_is_named_with_its_cgroup_and_a_neighbour_is_not_blamed() {
    if !guest::stock() {
        return;
    }
    let _neighbour = Server(spawn(Command::new("nice").args([
        "-n",
        "19",
        &workload("pressure"),
        "spin",
        "1000000",
    ])));
    let v2 = in_v2("cpu", "echo 10000 100000 > $group/cpu.max", "spin 300");
    assert!(share(&leads_with(&v2, &["throttled by the CPU quota of cgroup /limited"])) >= 60);
    let generous = in_v2("cpu", "echo 400000 100000 > $group/cpu.max", "spin 300");
    assert!(!generous.stdout.contains("throttled"), "{}", generous.stdout);
    let v1 = in_script(&format!(
        "mkdir -p /run/cpu; until mount -t cgroup -o cpu none /run/cpu; do sleep 0.2; done; group=/run/cpu/old; mkdir -p $group/app
        echo 10000 > $group/cpu.cfs_quota_us; {}",
        in_cgroup("spin 300")
    ));
    assert!(share(&leads_with(&v1, &["throttled by the CPU quota of cgroup /old"])) >= 60);
}

#[test]
fn memory_high_is_named() {
    if !guest::stock() {
        return;
    }
    let run = in_v2("memory", "echo 16M > $group/memory.high", "touch 18");
    leads_with(&run, &["cgroup's memory limit", "touch_pages"]);
    let roomy = in_v2("memory", "echo 64M > $group/memory.high", "touch 18");
    assert!(!roomy.stdout.contains("memory limit"), "{}", roomy.stdout);
}

#[test]
fn major_faults_are_named_with_their_file() {
    if !guest::any() {
        return;
    }
    let file = format!("{}/mapped", guest::DISK);
    fs::write(&file, vec![1; 16 << 20]).and_then(|()| fs::File::open(&file)?.sync_all()).unwrap();
    let report = explain(&["--json"], &[&workload("pressure"), "fault", &file, "4096"]).ok().json();
    fs::remove_file(&file).unwrap();
    let wait = causes(&report).iter().find(|cause| cause["kind"] == "disk").unwrap();
    // PREEMPT_RT refuses to look up a mapping with interrupts off, which is how faults are reported.
    let name = (kernel() != Kernel::Rt).then_some(file);
    assert_eq!(
        (&wait["detail"], &wait["on"]["name"]),
        (&"page_fault".into(), &name.into()),
        "{}",
        summaries(causes(&report))
    );
}

#[test]
fn the_limit_on_dirty_pages_is_named() {
    if !guest::stock() {
        return;
    }
    let file = format!("{}/dirty", guest::DISK);
    let ratio = fs::read_to_string("/proc/sys/vm/dirty_ratio").unwrap();
    // The two settings replace each other.
    let _ratio = Setting::new("/proc/sys/vm/dirty_ratio", &ratio);
    fs::write("/proc/sys/vm/dirty_bytes", "262144").unwrap();
    let run = explain(&[], &[&workload("pressure"), "write", &file, "16"]).ok();
    fs::remove_file(&file).unwrap();
    leads_with(&run, &["limit on dirty pages", &file]);
}

#[test]
fn reclaim_and_compaction_are_named() {
    if !guest::stock() {
        return;
    }
    leads_with(
        &explain(&[], &[&workload("pressure"), "compact", "1500"]).ok(),
        &["had to compact memory"],
    );
    let file = format!("{}/hole", guest::DISK);
    // The workload's priority keeps kswapd from doing it first.
    let report = explain(&["--json"], &[&workload("pressure"), "scan", &file, "2200"]).ok().json();
    fs::remove_file(&file).unwrap();
    let reclaims = |cause: &serde_json::Value| {
        cause["detail"] == "reclaim"
            && passes_through(&cause["stack"], &["main", "try_to_free_pages"])
    };
    assert!(causes(&report).iter().any(reclaims), "{}", summaries(causes(&report)));
}

#[test]
fn a_late_timer_is_as_long_as_cyclictest_says_and_names_who_had_interrupts_off() {
    if !guest::any() || !installed("cyclictest") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [text, recording] =
        ["late.txt", "late.holdup"].map(|name| crate::record::path(&folder, name));
    let mut cyclictest = Server(spawn(Command::new("cyclictest").args([
        "--quiet",
        "--priority",
        "90",
        "--interval",
        "200000",
    ])));
    let (pid, mut measurer) = (cyclictest.pid(), None);
    wait_until(|| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        measurer =
            threads.map(|thread| thread.file_name().into_string().unwrap()).find(|tid| *tid != pid);
        measurer.is_some()
    });
    let measurer = measurer.unwrap();
    let flags =
        ["--json", "--late", "-p", &pid, "--thread", &measurer, "-o", &text, "-o", &recording];
    let tracing = Attached::of(&mut tracer("why", &flags));
    let next_sleep = || {
        let sleeps = || {
            let status = fs::read_to_string(format!("/proc/{pid}/task/{measurer}/status")).unwrap();
            status.lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned()
        };
        let before = sleeps();
        wait_until(|| sleeps() != before);
    };
    // A timer that fired just before interrupts went off would leave it waiting for the CPU instead.
    next_sleep();
    guest::plant("irqs 900000");
    next_sleep();
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&cyclictest.0),
        rustix::process::Signal::INT,
    )
    .unwrap();
    let said = std::io::read_to_string(cyclictest.0.stdout.take().unwrap()).unwrap();
    let run = tracing.finish().ok();
    let most: u64 = said.rsplit("Max:").next().unwrap().trim().parse().unwrap();
    let worst = &list(&run.json(), "stalls")[0].clone();
    crate::run::assert_near(number(worst, "ns"), most * 1000, 10);
    let cause = &worst["causes"][0];
    assert!(
        cause["detail"] == "late" && passes_through(&cause["by_stack"], &["plant_irqs_off"]),
        "{cause}"
    );
    leads_with(
        &Run { stdout: fs::read_to_string(text).unwrap(), ..run },
        &["interrupts were off in plant_irqs_off"],
    );
    let whole = crate::run::holdup(&["report", &recording, "--thread", &measurer]).ok();
    assert!(
        whole.stdout.contains("interrupts were off in plant_irqs_off")
            && whole.stdout.contains("slept on a timer"),
        "{}",
        whole.stdout
    );
}
