//! `holdup requests` on real servers, whose rare cause takes less time in all than their common one.

use std::fs;
use std::process::Command;

use holdup_lab::installed;
use serde_json::Value;

use super::postgres::Postgres;
use super::proxy::Nginx;
use super::{free_port, wait_for_port};
use crate::record::path;
use crate::requests::compared;
use crate::run::{Run, assert_near, functions, live_on_host, spawn};
use crate::why::{Server, alone, list, number, summaries, tracer};

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/programs/shop.py");
/// Two thirds of the rare cause. Only what that has held up is so long.
const SLOW_NS: u64 = 100_000_000;

const NODE: &str = "
    function commonCost() { const end = performance.now() + 2; while (performance.now() < end); }
    function rareCost() { const end = performance.now() + 150; while (performance.now() < end); }
    const server = require('http').createServer((request, response) => {
        commonCost();
        if (request.url == '/rare') rareCost();
        response.end('done');
    }).listen(0, '127.0.0.1', () => console.log(server.address().port));";

/// nginx's worker has another user, who must be able to reach the socket.
const UNIX_UPSTREAM: &str = "
import os, socket, sys, time
os.umask(0)
os.chmod(os.path.dirname(sys.argv[1]), 0o755)
server = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
print(flush=True)
while True:
    client, _ = server.accept()
    client.recv(4096)
    time.sleep(0.3)
    client.sendall(b'HTTP/1.0 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n')
    client.close()";

/// Runs the client, compares its count and its slow requests with the report's, and returns the first cause.
#[track_caller]
fn first_cause(flags: &[&str], protocol: &str, address: &str) -> Value {
    let (_alone, folder) = (alone(), tempfile::tempdir().unwrap());
    let measured = path(&folder, "lengths.json");
    let client =
        ["--", "chrt", "--rr", "1", "/usr/bin/python3", SHOP, protocol, address, &measured];
    let report = Run::of(tracer("requests", flags).args(["--json", "--top", "100"]).args(client))
        .ok()
        .json();
    let lengths: Vec<[u64; 2]> = serde_json::from_slice(&fs::read(measured).unwrap()).unwrap();
    let causes = compared(&report);
    println!("{}\n{}{}", report["summary"], summaries(&causes[..5]), report["notes"]);
    assert_eq!(lengths.len(), 660);
    assert_near(number(&report, "count"), 660, 1);
    let slow: Vec<_> = lengths.into_iter().take_while(|length| length[0] > SLOW_NS).collect();
    assert!(slow.len() >= 6);
    let mut worst = list(&report, "worst").iter();
    println!("{slow:?}");
    for [least, most] in slow {
        // The client does not time its login or its handshake.
        let is_untimed = |it: &&Value| it["first"] == true && number(it, "ns") > most;
        let length = number(worst.find(|it| !is_untimed(it)).unwrap(), "ns");
        assert_near(length, length.clamp(least, most), 5);
    }
    causes[0].clone()
}

#[track_caller]
fn assert_in(cause: &Value, function: &str) {
    assert!(functions(&cause["stack"]).iter().any(|name| name.contains(function)), "{cause}");
}

fn python_server() -> (Server, String) {
    Server::start(&["/usr/bin/python3", SHOP, "serve"].map(String::from))
}

#[test]
fn redis_has_its_rare_command_first() {
    if !live_on_host() || !installed("redis-server") {
        return;
    }
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let flags = format!("--bind 127.0.0.1 --port {port} --enable-debug-command yes --save");
    let mut redis = Command::new("redis-server");
    let redis = Server(spawn(redis.args(flags.split(' ')).arg("").current_dir(&folder)));
    wait_for_port(port);
    assert_in(&first_cause(&["-p", &redis.pid()], "redis", &port.to_string()), "debugCommand");
}

#[test]
fn postgres_has_its_rare_query_first() {
    if let Some(postgres) = Postgres::start() {
        let socket = path(&postgres.folder, ".s.PGSQL.5432");
        assert_in(&first_cause(&["-p", &postgres.server.pid()], "postgres", &socket), "pg_sleep");
    }
}

#[test]
fn a_threaded_python_server_has_its_rare_function_first() {
    if live_on_host() {
        let (server, port) = python_server();
        assert_in(&first_cause(&["-p", &server.pid()], "http", &port), "rare_cost");
    }
}

#[test]
fn node_has_its_rare_function_first() {
    if !live_on_host() || !installed("node") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let log = format!("--logfile={}", path(&folder, "v8.log"));
    let flags = [
        "--perf-basic-prof",
        "--interpreted-frames-native-stack",
        "--no-turbo-inlining",
        "--no-logfile-per-isolate",
    ];
    let words: Vec<_> = [&["node", &log][..], &flags, &["-e", NODE]]
        .concat()
        .into_iter()
        .map(String::from)
        .collect();
    let (node, port) = Server::start(&words);
    let cause = first_cause(&["-p", &node.pid()], "http", &port);
    fs::remove_file(format!("/tmp/perf-{}.map", node.pid())).unwrap();
    assert_in(&cause, "rareCost");
}

#[test]
fn nginx_leads_into_its_upstream_over_tls_too() {
    if !live_on_host() || !installed("nginx") || !installed("openssl") {
        return;
    }
    let (folder, [plain, tls]) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| free_port()));
    let certify = "req -x509 -newkey ed25519 -nodes -subj /CN=shop -keyout key.pem -out cert.pem";
    Run::of(Command::new("openssl").args(certify.split(' ')).current_dir(&folder)).ok();
    let (upstream, upstream_port) = python_server();
    let server = format!(
        "listen 127.0.0.1:{plain}; listen 127.0.0.1:{tls} ssl; ssl_protocols TLSv1.3;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {{ proxy_pass http://127.0.0.1:{upstream_port}; }}"
    );
    let nginx = Nginx::start(&folder, &server, tls);
    let both = format!("{},{}", nginx.0.pid(), upstream.pid());
    for (protocol, port) in [("http", plain.to_string()), ("https", tls.to_string())] {
        let cause = first_cause(&["-p", &both, "--port", &port], protocol, &port);
        assert_in(&cause, "rare_cost");
        assert_eq!(cause["via"][0], "nginx");
    }
    let alone = first_cause(&["-p", &nginx.0.pid()], "http", &plain.to_string());
    assert!(
        alone["kind"] == "outside" && alone["on"]["name"] == format!("127.0.0.1:{upstream_port}"),
        "{alone}"
    );
}

#[test]
fn nginx_names_an_upstream_that_is_behind_a_unix_socket() {
    if !live_on_host() || !installed("nginx") || !installed("curl") {
        return;
    }
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let socket = path(&folder, "upstream");
    let _upstream =
        Server::start(&["/usr/bin/python3", "-c", UNIX_UPSTREAM, &socket].map(String::from));
    let server =
        format!("listen 127.0.0.1:{port}; location / {{ proxy_pass http://unix:{socket}; }}");
    let nginx = Nginx::start(&folder, &server, port);
    let url = format!("127.0.0.1:{port}/[1-3]");
    let curl = ["--", "curl", "--disable", "--silent", "--noproxy", "*", &url];
    let flags = ["--json", "--slow", "100ms", "-p", &nginx.0.pid()];
    let report = Run::of(tracer("requests", &flags).args(curl)).ok().json();
    assert!(report["count"] == 3 && report["first_count"] == 3, "{report}");
    let cause = &compared(&report)[0];
    assert!(cause["kind"] == "outside" && cause["on"]["name"] == socket, "{cause}");
}
