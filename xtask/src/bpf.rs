//! Compiles the BPF programs into the objects that are committed beside them.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::shell::{command, root, run};

const FOLDER: &str = "crates/holdup-capture/bpf";
/// The compilation folder is fixed so that every checkout gives the same bytes.
const COMPILE: &str = "clang-19 --target=bpfel -mcpu=v3 -O2 -g -fdebug-compilation-dir=. -Wall -Werror \
    -I/usr/include/x86_64-linux-gnu -c";

/// With `check`, changes nothing and fails if an object is out of date.
pub fn build(check: bool) -> Result<()> {
    let folder = root().join(FOLDER);
    let scratch = tempfile::tempdir()?;
    for entry in fs::read_dir(&folder)? {
        let source = entry?.file_name();
        let Some(name) = source.to_str().and_then(|source| source.strip_suffix(".bpf.c")) else {
            continue;
        };
        let (fresh, committed) =
            (scratch.path().join(name), folder.join(format!("objects/{name}.o")));
        run(command(COMPILE).current_dir(&folder).arg(&source).arg("-o").arg(&fresh))?;
        // BTF stays. DWARF would only make the object larger.
        run(command("llvm-strip-19 --strip-debug").arg(&fresh))?;
        let bytes = fs::read(&fresh)?;
        if fs::read(&committed).ok().as_ref() != Some(&bytes) {
            ensure!(!check, "{} is out of date; run cargo xtask bpf", committed.display());
            fs::write(&committed, bytes)
                .with_context(|| format!("cannot write {}", committed.display()))?;
        }
    }
    Ok(())
}
