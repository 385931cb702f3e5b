//! Compiles every C, C++ and Rust file in `workloads/`, so that guests need no compiler.
//!
//! A source names its products in lines of the form `// build: NAME FLAGS...`.
//! Without such a line it becomes one program, named after the file.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const RUST_FLAGS: [&str; 3] = ["-O", "--edition=2024", "-Cstrip=debuginfo"];
const C_FLAGS: [&str; 6] = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-Wall", "-Werror"];

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let rustc = env::var("RUSTC").expect("cargo sets RUSTC");
    for entry in fs::read_dir("workloads").expect("the workloads folder") {
        let source = entry.expect("a workload").path();
        let (compiler, flags) = match source.extension().and_then(|ending| ending.to_str()) {
            Some("c") => ("cc", &C_FLAGS[..]),
            Some("cc") => ("c++", &C_FLAGS[..]),
            Some("rs") => (&*rustc, &RUST_FLAGS[..]),
            _ => continue,
        };
        let text = fs::read_to_string(&source).expect("a readable workload");
        let mut products: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("// build: ")).collect();
        if products.is_empty() {
            products.extend(source.file_stem().and_then(|stem| stem.to_str()));
        }
        for product in products {
            let mut words = product.split_whitespace();
            let program = Path::new(&out).join(words.next().expect("a product's name"));
            let mut command = Command::new(compiler);
            command.args(flags).arg(&source).arg("-o").arg(program).args(words);
            assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
        }
    }
}
