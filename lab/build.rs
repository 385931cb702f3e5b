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
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let chosen = |variable: &str, usual: &str| {
        env::var(format!("{variable}_{}", target.replace('-', "_")))
            .unwrap_or_else(|_| usual.into())
    };
    let (cc, cxx) = (chosen("CC", "cc"), chosen("CXX", "c++"));
    let is_arm64 = target.starts_with("aarch64");
    // Newer distributions sign return addresses.
    let c_flags =
        [&C_FLAGS[..], if is_arm64 { &["-mbranch-protection=standard"] } else { &[] }].concat();
    let linker = format!("-Clinker={cc}");
    let rust_flags = [&RUST_FLAGS[..], &["--target", &target, &linker]].concat();
    for entry in fs::read_dir("workloads").expect("the workloads folder") {
        let source = entry.expect("a workload").path();
        let (compiler, flags) = match source.extension().and_then(|ending| ending.to_str()) {
            Some("c") => (&cc, &c_flags),
            Some("cc") => (&cxx, &c_flags),
            Some("rs") => (&rustc, &rust_flags),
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
            command.args(flags).arg(&source).arg("-o").arg(program);
            command.args(words.filter(|&flag| !is_arm64 || flag != "-fcf-protection"));
            assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
        }
    }
}
