//! Pipes, sockets and children.

use std::process::Command;

use holdup_lab::{installed, live, workload};
use rustix::process::{Pid, Signal, kill_process};

use super::{Hung, assert_says, called, children, deadlocks, names, subject};
use crate::run::{Run, live_on_host, passes_through};
use crate::why::{number, tracer};

#[test]
fn a_parent_that_waits_for_a_child_which_writes_to_it_is_a_deadlock() {
    if !live_on_host() {
        return;
    }
    for variant in ["", "careless", "socket"] {
        Hung::in_and_out_of_a_namespace(&[&workload("hangs"), "unread", variant], |hung| {
            let (screen, report) = hung.report();
            assert_eq!(deadlocks(&report), [["hangs", "child"]], "{screen}");
            assert_says(
                &screen,
                &["Deadlock", "waits for child child", "whose other end hangs", "flood (hangs.c:"],
            );
        });
    }
    // Its other thread could still read the pipe.
    let (screen, report) = Hung::planted(&["unread", "threaded"]).report();
    assert!(deadlocks(&report).is_empty());
    assert_says(&screen, &["-> child (tid", "leads back to hangs", "no sure deadlock"]);
}

#[test]
fn pythons_wait_for_a_child_whose_output_it_never_reads_is_a_deadlock() {
    if !live_on_host() || !installed("python3") {
        return;
    }
    let script = "import subprocess as s; c = s.Popen(['seq', '1000000'], stdout=s.PIPE); print(flush=True); c.wait()";
    assert_eq!(
        deadlocks(&Hung::start(&["/usr/bin/python3", "-c", script]).report().1),
        [["python3", "seq"]]
    );
}

#[test]
fn a_pipeline_leads_to_its_stopped_reader() {
    if !live() {
        return;
    }
    let script = "yes | cat | sh -c 'echo; kill -STOP $$'";
    Hung::in_and_out_of_a_namespace(&["sh", "-c", script], |hung| {
        let is_yes = |pid: &u32| std::fs::read(format!("/proc/{pid}/comm")).unwrap() == b"yes\n";
        let writer = children(hung.pid).into_iter().find(is_yes).unwrap().to_string();
        let screen = Run::of(&mut tracer("why", &["-p", &writer, "--for", "100ms"])).ok().stdout;
        let ends = [
            "-> cat (tid",
            "has the other end, and waits on pipe:[",
            "-> sh (tid",
            "has the other end, and is stopped",
        ];
        assert_says(&screen, &ends);
        assert!(
            screen.lines().count() <= super::SCREEN && !screen.contains("Deadlock"),
            "{screen}"
        );
    });
}

#[test]
fn a_client_leads_to_its_silent_server() {
    if !live() {
        return;
    }
    Hung::in_and_out_of_a_namespace(&[&workload("hangs"), "client"], |hung| {
        let (screen, report) = hung.report();
        assert_says(
            &screen,
            &[
                "on socket 127.0.0.1:",
                "-> server (tid",
                "has the other end, and sleeps",
                "serve (hangs.c:",
            ],
        );
        assert!(passes_through(
            &called(&report, "holding", "server")["stack"],
            &["main", "serve", "doze"]
        ));
        assert_eq!(subject(&report)["connection"]["state"], "established");
        assert!(deadlocks(&report).is_empty());
    });
}

#[test]
fn a_server_that_does_not_accept_or_does_not_read_is_named() {
    if !live_on_host() {
        return;
    }
    assert_says(
        &Hung::planted(&["client", "unaccepted"]).report().0,
        &["-> server (tid", "has not accepted it"],
    );
    let (_, report) = Hung::planted(&["client", "flood"]).report();
    assert_eq!(names(&subject(&report)["holders"]), ["server"]);
    assert!(number(&subject(&report)["connection"], "unsent_bytes") > 0);
}

#[test]
fn real_clients_lead_to_a_stopped_redis() {
    if !live_on_host() || !["redis-server", "redis-cli", "curl"].into_iter().all(installed) {
        return;
    }
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
        .to_string();
    let server =
        Hung::moving(&["redis-server", "--bind", "127.0.0.1", "--port", &port, "--save", ""]);
    while Run::of(Command::new("redis-cli").args(["-p", &port, "ping"])).stdout != "PONG\n" {}
    kill_process(Pid::from_child(&server.leader), Signal::STOP).unwrap();
    for client in ["redis-cli -p $0 ping", "curl --noproxy '*' -s 127.0.0.1:$0"] {
        let (screen, _) =
            Hung::start(&["sh", "-c", &format!("echo; exec {client}"), &port]).report();
        assert_says(
            &screen,
            &[&format!("on socket 127.0.0.1:{port}"), "-> redis-server (tid", "is stopped"],
        );
    }
}

/// The server is in a network namespace of its own, which loses its address once the client has connected.
const REMOTE: &str = r#"
ip link add near type veth peer name far && ip address add 10.0.0.1/24 dev near && ip link set near up
exec 4< <(exec unshare --net /usr/bin/python3 -uc "
import socket, time
listener = socket.create_server(('', 80)); print(); time.sleep(3600)")
far="nsenter --net --target $!"
read -u 4 && ip link set far netns $! && $far ip address add 10.0.0.2/24 dev far && $far ip link set far up
exec 3<>/dev/tcp/10.0.0.2/80 && $far ip address flush far && echo && exec yes >&3"#;

#[test]
fn a_remote_peer_is_named_with_the_state_of_its_connection() {
    if !live_on_host() || !installed("ip") {
        return;
    }
    let hung = Hung::start(&["unshare", "--net", "bash", "-c", REMOTE]);
    let retransmits = || {
        let table = std::fs::read_to_string(format!("/proc/{}/net/tcp", hung.pid)).unwrap();
        table.lines().nth(1).unwrap().split_whitespace().nth(6) != Some("00000000")
    };
    while !retransmits() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let (screen, report) = hung.report();
    assert_says(
        &screen,
        &["on socket 10.0.0.2:80", "TCP state established:", "bytes unsent", "retransmission"],
    );
    let connection = &subject(&report)["connection"];
    assert!(
        ["unsent_bytes", "unacknowledged_bytes", "retransmissions"]
            .iter()
            .all(|key| number(connection, key) > 0)
    );
    assert!(subject(&report)["holders"].is_null());
}
