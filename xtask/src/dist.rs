//! The release files: for each processor a tarball and a .deb, with a static binary, man pages and
//! completions.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::arm64;
use crate::cargo::target_folder;
use crate::guest::{Ending, Flavour, Job};
use crate::shell::{command, read, root, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Naming the target keeps the static flag away from build scripts and macros.
const TARGET: &str = "x86_64-unknown-linux-gnu";

struct Processor {
    name: &'static str,
    in_debian: &'static str,
    guest: Flavour,
}

const X86_64: Processor = Processor { name: "x86_64", in_debian: "amd64", guest: Flavour::Stock };
const ARM64: Processor = Processor { name: "aarch64", in_debian: "arm64", guest: Flavour::Arm64 };

/// The main job and a live tracer, with nothing but busybox around them.
const CHECK: &str = "set -ex
holdup --version
holdup offwake -f -- sleep 0.2 | grep 'nanosleep.*timer'
SUDO_UID=1234 SUDO_GID=1234 holdup offwake -- id -u | grep -x 1234
holdup irqsoff --threshold 100ms -- sh -c 'echo irqs 200000 >/proc/holdup_plant' | grep plant_irqs_off
";

pub fn build() -> Result<()> {
    let arguments = "build --release --locked --package holdup";
    run(command(&format!("cargo {arguments} --target {TARGET}"))
        .env("RUSTFLAGS", "-C target-feature=+crt-static"))?;
    run(&mut arm64::cargo(arguments)?)?;
    let out = target_folder().join("dist");
    let _ = fs::remove_dir_all(&out);
    let own = target_folder().join(TARGET).join("release/holdup");
    for (processor, built) in [(X86_64, &own), (ARM64, &arm64::programs().join("holdup"))] {
        release(&processor, built, &own, &out)?;
    }
    println!("The tarballs and the .debs are in {}", out.display());
    Ok(())
}

/// `own` is the same program for this machine, which can write the manual.
fn release(processor: &Processor, built: &Path, own: &Path, out: &Path) -> Result<()> {
    let headers = read(command("readelf --program-headers").arg(built))?;
    ensure!(!headers.contains("INTERP"), "{} is not statically linked", built.display());
    let name = format!("holdup-{VERSION}-{}-linux", processor.name);
    let tree = out.join(&name);
    let strip = format!("--strip --strip-program={}-linux-gnu-strip", processor.name);
    run(command(&format!("install -D --mode=755 {strip}"))
        .arg(built)
        .arg(tree.join("bin/holdup")))?;
    lay_out(own, &tree)?;
    run(command("tar --create --gzip --sort=name --owner=0 --group=0 --file")
        .args([&format!("{name}.tar.gz"), &name])
        .current_dir(out))?;
    package(&tree, processor.in_debian, out)?;

    let job = Job {
        flavour: processor.guest,
        cpus: 1,
        script: CHECK.into(),
        timeout: Duration::from_secs(180),
        bare: Some(tree.join("bin/holdup")),
    };
    let ending = job.run()?;
    ensure!(ending == Ending::Passed, "the {} binary in a bare guest: {ending}", processor.name);
    Ok(fs::remove_dir_all(&tree)?)
}

/// As under /usr or /usr/local.
fn lay_out(own: &Path, tree: &Path) -> Result<()> {
    run(std::process::Command::new(own).arg("generate").arg(tree.join("share")))?;
    run(command("gzip -9 --no-name --recursive").arg(tree.join("share/man")))?;
    let docs = tree.join("share/doc/holdup");
    fs::create_dir_all(&docs)?;
    run(command("cp --recursive README.md docs LICENSE-APACHE LICENSE-MIT").arg(&docs))?;
    fs::copy(root().join("LICENSE-MIT"), docs.join("copyright"))?;
    run(command("chmod --recursive u=rwX,go=rX").arg(tree))
}

fn package(tree: &Path, architecture: &str, out: &Path) -> Result<()> {
    let stage = tempfile::tempdir()?;
    let stage = stage.path();
    run(command("cp --recursive").arg(tree).arg(stage.join("usr")))?;
    // Debian's zsh looks elsewhere than one that was built from source.
    fs::rename(
        stage.join("usr/share/zsh/site-functions"),
        stage.join("usr/share/zsh/vendor-completions"),
    )?;
    let unit = "install -D --mode=644 packaging/holdup-watch@.service --target-directory";
    run(command(unit).arg(stage.join("usr/lib/systemd/system")))?;
    let size = read(command("du --summarize --apparent-size -k").arg(stage))?;
    let size = size.split_whitespace().next().unwrap_or("0");
    fs::create_dir(stage.join("DEBIAN"))?;
    let control = format!(
        "Package: holdup\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: The holdup project\n\
         Installed-Size: {size}\nSection: devel\nPriority: optional\n\
         Description: tells a Linux engineer what held a thread up\n \
         Off-CPU and wakeup stacks, system calls, kernel latency and function profiles,\n \
         live or from ftrace, trace-cmd and perf files.\n"
    );
    fs::write(stage.join("DEBIAN/control"), control)?;
    run(command("chmod --recursive u=rwX,go=rX").arg(stage))?;
    run(command("dpkg-deb --root-owner-group --build").arg(stage).arg(out))
}
