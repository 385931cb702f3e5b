//! The binary, run as a user runs it. One test program, so that a guest boots once for all of it.

mod attach;
mod fate;
mod files;
mod funcs;
mod hangs;
mod irqsoff;
mod lab;
mod main_thread;
mod naming;
mod offwake;
mod outputs;
mod processors;
mod programs;
mod record;
mod released;
mod requests;
mod rings;
mod run;
mod runtimes;
mod trace;
mod watch;
mod why;
