//! Compiles the BPF programs into the objects that are committed beside them.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::shell::{command, root, run};

const FOLDER: &str = "crates/holdup-capture/bpf";
/// The compilation folder is fixed so that every checkout gives the same bytes.
const COMPILE: &str = "clang-19 --target=bpfel -mcpu=v3 -O2 -g -fdebug-compilation-dir=. -Wall -Werror \
    -I/usr/include/x86_64-linux-gnu -c";

/// For each processor, the flags and the folder of its objects.
const PROCESSORS: [(&str, &str); 2] = [("", "objects"), ("-DFOR_ARM64", "objects/arm64")];

/// With `check`, changes nothing and fails if an object is out of date.
pub fn build(check: bool) -> Result<()> {
    for entry in fs::read_dir(root().join(FOLDER))? {
        let source = entry?.file_name();
        let Some(name) = source.to_str().and_then(|source| source.strip_suffix(".bpf.c")) else {
            continue;
        };
        for (flags, objects) in PROCESSORS {
            let committed = root().join(format!("{FOLDER}/{objects}/{name}.o"));
            let bytes = compile(name, flags)?;
            if fs::read(&committed).ok().as_ref() != Some(&bytes) {
                ensure!(!check, "{} is out of date; run cargo xtask bpf", committed.display());
                fs::write(&committed, bytes)
                    .with_context(|| format!("cannot write {}", committed.display()))?;
            }
        }
    }
    Ok(())
}

fn compile(name: &str, flags: &str) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let object = scratch.path().join(name);
    let mut compile = command(&format!("{COMPILE} {flags} {name}.bpf.c -o"));
    run(compile.arg(&object).current_dir(root().join(FOLDER)))?;
    // BTF stays. DWARF would only make the object larger.
    run(command("llvm-strip-19 --strip-debug").arg(&object))?;
    Ok(fs::read(&object)?)
}
