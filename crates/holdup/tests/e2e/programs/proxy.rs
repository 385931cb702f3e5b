//! A client, nginx, a slow upstream, and a second client that keeps waking nginx.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use holdup_lab::installed;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{explain, free_port, leads_with, share, wait_for_port};
use crate::record::path;
use crate::run::{live_on_host, spawn};
use crate::why::Server;

const UPSTREAM: &str = "
import socket, time
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1], flush=True)
while True:
    client, _ = server.accept()
    client.recv(4096)
    time.sleep(0.63)
    client.sendall(b'HTTP/1.0 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n')
    client.close()";

/// Its worker ends only if the master is asked to end it.
pub struct Nginx(pub Server);

impl Nginx {
    /// `server` is what goes into its one server block, which listens on the port.
    pub fn start(folder: &TempDir, server: &str, port: u16) -> Self {
        let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|sort| format!("{sort}_temp_path {sort};"))
            .concat();
        let settings = format!(
            "daemon off; pid nginx.pid; error_log stderr; events {{}}
            http {{ access_log off; {temporary} server {{ {server} }} }}"
        );
        fs::write(path(folder, "nginx.conf"), settings).unwrap();
        let flags = ["-e", "stderr", "-p", &path(folder, ""), "-c", "nginx.conf"];
        let nginx = Self(Server(spawn(Command::new("nginx").args(flags))));
        wait_for_port(port);
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0.0), Signal::TERM);
        let _ = self.0.0.wait();
    }
}

#[test]
fn a_request_through_nginx_waits_for_the_upstream_and_not_for_another_client() {
    if !live_on_host() || !installed("nginx") || !installed("curl") {
        return;
    }
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (upstream, upstream_port) =
        Server::start(&["/usr/bin/python3", "-c", UPSTREAM].map(String::from));
    let server = format!(
        "listen 127.0.0.1:{port}; location /slow {{ proxy_pass http://127.0.0.1:{upstream_port}; }}
        location / {{ return 200; }}"
    );
    let nginx = Nginx::start(&folder, &server, port);

    let is_over = AtomicBool::new(false);
    let (pids, url) =
        (format!("{},{}", nginx.0.pid(), upstream.pid()), format!("127.0.0.1:{port}/slow"));
    let curl = ["curl", "--disable", "--silent", "--noproxy", "*", &url];
    let [all, without_upstream, without_worker] = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut other = TcpStream::connect(("127.0.0.1", port)).unwrap();
            while !is_over.load(Ordering::Relaxed) {
                other.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
                assert!(other.read(&mut [0; 1024]).unwrap() > 0);
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let master = nginx.0.pid();
        let flags =
            [&["-p", &pids, "--children"][..], &["-p", &master, "--children"], &["-p", &pids]];
        let runs = flags.map(|flags| explain(flags, &curl));
        is_over.store(true, Ordering::Relaxed);
        runs.map(|run| run.ok())
    });
    let cause = leads_with(&all, &["python3 slept on a timer", "(inferred)"]);
    assert!(
        share(&cause) >= 85 && cause.contains(&format!("127.0.0.1:{upstream_port}")),
        "{cause}"
    );
    leads_with(&without_upstream, &["nginx: worker process", "for python3, which was not traced"]);
    assert!(without_upstream.stdout.contains(&format!("add {} to -p", upstream.pid())));
    leads_with(&without_worker, &["for nginx, which was not traced"]);
    assert!(without_worker.stdout.contains("--children"));
}
