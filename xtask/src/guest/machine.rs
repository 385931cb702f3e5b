//! One boot of an emulated machine: an initramfs, a job, and how it ended.
//!
//! The guest has no network and sees the host read-only. It runs on one host thread, because
//! multi-threaded emulation crashes when the kernel patches its own text.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use anyhow::{Context, Result};

use super::kernel::{Flavour, Kernel};
use crate::arm64;
use crate::cache::{cache, lock};
use crate::cargo::target_folder;
use crate::shell::{command, root, run};

const KERNEL_ARGUMENTS: &str =
    "quiet panic=-1 oops=panic mitigations=off cryptomgr.notests nowatchdog";
/// The emulator, and what its kernel must be told.
const X86_64: [&str; 2] = ["qemu-system-x86_64", "console=ttyS0 tsc=reliable no_timer_check"];
/// The processor signs pointers, with an algorithm that is quick to emulate.
const ARM64: [&str; 2] = [
    "qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off,sme=off",
    "console=ttyAMA0",
];
const PASSED_ON: [&str; 4] = ["CI", "HOLDUP_SAMPLES", "RUST_BACKTRACE", "HOME"];
const CONSOLE_TAIL: usize = 40;

pub struct Job {
    pub flavour: Flavour,
    /// CPUs online at the start. There are always at least two to bring online.
    pub cpus: u32,
    pub script: String,
    pub timeout: Duration,
    /// Run with nothing of the host but this program, which goes into /bin.
    pub bare: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Passed,
    Failed(u8),
    TimedOut,
    /// The emulator or its kernel stopped, which says nothing about the job.
    Died {
        booted: bool,
    },
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("passed"),
            Self::Failed(status) => write!(f, "FAILED with status {status}"),
            Self::TimedOut => f.write_str("TIMED OUT"),
            Self::Died { booted: false } => f.write_str("NO RESULT: the guest did not boot"),
            Self::Died { booted: true } => {
                f.write_str("NO RESULT: the emulator or its kernel died")
            }
        }
    }
}

impl Job {
    /// Copies the job's output to ours as it comes.
    pub fn run(&self) -> Result<Ending> {
        self.run_in(0)
    }

    /// A lane has one guest at a time, across all checkouts.
    pub fn run_in(&self, lane: usize) -> Result<Ending> {
        let kernel = Kernel::prepare(self.flavour)?;
        let system = if self.flavour == Flavour::Arm64 { arm64::system()? } else { "/".into() };
        let scratch = tempfile::tempdir()?;
        let scratch = scratch.path();
        let target = target_folder();
        for folder in [scratch.join("io"), target.join("guest"), target.join("tmp")] {
            fs::create_dir_all(folder)?;
        }
        self.pack_initramfs(&kernel, &system, scratch)?;
        File::create(scratch.join("disk"))?.set_len(256 << 20)?;
        run(command("/sbin/mke2fs -q -t ext4 -E lazy_itable_init=0").arg(scratch.join("disk")))?;
        File::create(scratch.join("io/output"))?;
        let mut output = File::open(scratch.join("io/output"))?;
        let console = target.join(format!("guest/{}-console-{lane}.log", self.flavour.name()));

        let _alone = lock(&cache()?.join(format!("guest-{lane}.lock")), "another guest to finish")?;
        let log = File::create(&console)?;
        let mut qemu = self.qemu(&kernel, &system, scratch);
        qemu.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut qemu = qemu.spawn().context("cannot start the emulator")?;
        let deadline = Instant::now() + self.timeout;
        while qemu.try_wait()?.is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
            io::copy(&mut output, &mut io::stdout())?;
        }
        let timed_out = qemu.try_wait()?.is_none();
        qemu.kill()?;
        qemu.wait()?;
        io::copy(&mut output, &mut io::stdout())?;

        let status = fs::read_to_string(scratch.join("io/status")).unwrap_or_default();
        Ok(match status.trim().parse() {
            Ok(0) => Ending::Passed,
            Ok(status) => Ending::Failed(status),
            Err(_) => {
                show_tail(&console)?;
                let booted = scratch.join("io/started").exists();
                if timed_out { Ending::TimedOut } else { Ending::Died { booted } }
            }
        })
    }

    fn qemu(&self, kernel: &Kernel, system: &Path, scratch: &Path) -> Command {
        // A guest that waits for a host CPU sees delays that nobody planted. Under autogroups, nice
        // counts only within a session. Where neither is permitted, they say so and go on.
        let mut qemu = command("setsid setpriv --pdeathsig KILL sh -c");
        qemu.arg(r#"echo -15 >/proc/self/autogroup; exec nice -n -25 "$0" "$@""#);
        let [emulator, console] = if self.flavour == Flavour::Arm64 { ARM64 } else { X86_64 };
        qemu.args(emulator.split_whitespace());
        qemu.args(
            "-accel tcg,thread=single \
             -nic none -nodefaults -display none -serial stdio -no-reboot -m 2048 -initrd initramfs \
             -drive file=disk,format=raw,if=virtio".split_whitespace(),
        );
        qemu.current_dir(scratch).arg("-kernel").arg(&kernel.image);
        qemu.args(["-smp", &self.cpus.max(2).to_string()]);
        qemu.args(["-append", &format!("{console} {KERNEL_ARGUMENTS} maxcpus={}", self.cpus)]);
        let mut share = |tag: &str, path: &Path, options: &str| {
            let path = path.to_string_lossy().replace(',', ",,");
            let share = format!("local,mount_tag={tag},path={path},security_model=none{options}");
            qemu.args(["-virtfs", &share]);
        };
        share("io", &scratch.join("io"), "");
        if self.bare.is_none() {
            share("host", Path::new("/"), ",readonly=on,multidevs=remap");
            if system != Path::new("/") {
                share("system", system, ",readonly=on");
            }
            share("out", &target_folder().join("guest"), "");
        }
        qemu
    }

    fn pack_initramfs(&self, kernel: &Kernel, system: &Path, scratch: &Path) -> Result<()> {
        let tree = scratch.join("tree");
        fs::create_dir_all(tree.join("bin"))?;
        fs::create_dir_all(tree.join("modules"))?;
        fs::copy(system.join("bin/busybox"), tree.join("bin/busybox"))
            .context("install busybox-static")?;
        fs::copy(root().join("guest/init.sh"), tree.join("init"))?;
        fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
        for (place, module) in kernel.modules.iter().enumerate() {
            fs::copy(module, tree.join(format!("modules/{place:02}.ko")))
                .with_context(|| format!("cannot read {}", module.display()))?;
        }
        if let Some(program) = &self.bare {
            fs::copy(program, tree.join("bin").join(program.file_name().unwrap_or_default()))?;
            fs::write(tree.join("bare"), "")?;
        }
        let samples = env::var_os("HOLDUP_SAMPLES").map(PathBuf::from);
        let visible = [root(), target_folder()].into_iter().chain(samples);
        let is_hidden = |path: &PathBuf| {
            system != Path::new("/") || path.starts_with("/tmp") || path.starts_with("/run")
        };
        let hidden: Vec<_> = visible.filter(|path| path.is_dir()).filter(is_hidden).collect();
        if system != Path::new("/") {
            fs::write(tree.join("own-system"), "")?;
            hidden.iter().try_for_each(|path| {
                fs::create_dir_all(system.join(path.strip_prefix("/").unwrap_or(path)))
            })?;
        }
        let lines: String = hidden.iter().map(|path| format!("{}\n", path.display())).collect();
        fs::write(tree.join("visible"), lines)?;
        fs::write(tree.join("target"), target_folder().as_os_str().as_encoded_bytes())?;
        fs::write(tree.join("job"), self.job_script())?;
        let pack = "find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs";
        run(command("sh -c").arg(pack).current_dir(tree))
    }

    fn job_script(&self) -> String {
        let mut script = format!("export HOLDUP_GUEST={}\n", self.flavour.name());
        if self.bare.is_some() {
            return script + &self.script;
        }
        let programs = match self.flavour {
            Flavour::Arm64 => arm64::programs().display().to_string(),
            _ => format!("{}:{}", target_folder().join("release").display(), holdup_lab::BIN),
        };
        let path = format!("{programs}:/usr/local/bin:/usr/bin:/usr/sbin");
        let passed = PASSED_ON.into_iter().filter_map(|name| Some((name, env::var(name).ok()?)));
        for (name, value) in passed.chain([("PATH", path)]) {
            script += &format!("export {name}={}\n", quoted(&value));
        }
        let folder = quoted(&root().to_string_lossy());
        if self.flavour == Flavour::Arm64 {
            let shared = quoted(&target_folder().join("guest").to_string_lossy());
            script += &format!("export HOLDUP_SHARED={shared} PATH=$PATH:$(xtask workloads)\n");
            // The cross build has a folder of its own for the tests' files.
            let own = arm64::programs().with_file_name("tmp");
            script +=
                &format!("/run/busybox mount -t tmpfs tmpfs {}\n", quoted(&own.to_string_lossy()));
        }
        script + &format!("cd {folder} && exec /bin/bash -c {}\n", quoted(&self.script))
    }
}

/// One shell word.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn show_tail(console: &Path) -> Result<()> {
    let bytes = fs::read(console)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    eprintln!("\nThe end of {}:", console.display());
    lines[lines.len().saturating_sub(CONSOLE_TAIL)..].iter().for_each(|line| eprintln!("  {line}"));
    Ok(())
}
