//! The guests' kernels and the planting module, built once and cached outside the checkout.
//!
//! A cache folder is complete once its last file is there, so an interrupted build is redone.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arm64;
use crate::cache::{cache, digest, filled, lock};
use crate::debian::Archive;
use crate::shell::{command, read, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flavour {
    /// Debian's own kernel, as a production machine has it
    Stock,
    /// Linux 6.12 with PREEMPT_RT and the latency tracers
    Rt,
    /// The newest kernel that Debian has packaged
    Newest,
    /// The stock kernel and a Debian system for arm64
    Arm64,
}

impl Flavour {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Rt => "rt",
            Self::Newest => "newest",
            Self::Arm64 => "arm64",
        }
    }
}

/// What Debian's kernels need for 9p and the disk. Each has some of these built in.
const WANTED_MODULES: [&str; 6] =
    ["virtio_pci", "9pnet_virtio", "9p", "virtio_blk", "crc32c_generic", "ext4"];

pub struct Kernel {
    pub image: PathBuf,
    /// In loading order, the planting module last.
    pub modules: Vec<PathBuf>,
}

impl Kernel {
    pub fn prepare(flavour: Flavour) -> Result<Self> {
        let folder = match flavour {
            Flavour::Rt => cache()?.join(format!("rt-{}", digest(&["guest/rt.fragment"])?)),
            _ => filled(&format!("{}-kernel", flavour.name()), |folder| unpack(flavour, folder))?,
        };
        let _building = lock(&folder.with_extension("lock"), "another build of this kernel")?;
        let (image, mut modules) = (folder.join("vmlinuz"), Vec::new());
        if flavour != Flavour::Rt {
            WANTED_MODULES.iter().try_for_each(|name| add_module(&folder, name, &mut modules))?;
        } else if !image.exists() {
            build_rt(&folder)?;
        }
        modules.push(planting_module(flavour, &folder)?);
        Ok(Self { image, modules })
    }
}

/// Gives the folder the same `vmlinuz`, `source` and `build` as a kernel that was built here.
fn unpack(flavour: Flavour, folder: &Path) -> Result<()> {
    let architecture = if flavour == Flavour::Arm64 { "arm64" } else { "amd64" };
    let archive = if flavour == Flavour::Newest {
        Archive::newest(architecture)?
    } else {
        Archive::of(architecture)?
    };
    let release = archive.dependency(&format!("linux-image-{architecture}"), "linux-image-")?;
    let common = release.replace(architecture, "common");
    let headers = format!("linux-headers-{release}");
    let image = if flavour == Flavour::Newest {
        // Its modules are built with its own release's compiler, in this folder as the root.
        archive.unpack_with_dependencies(
            &format!("{headers} gcc make bash dash coreutils sed grep findutils diffutils mawk"),
            folder,
        )?;
        symlink("mawk", folder.join("usr/bin/awk"))?;
        archive.unpack(&format!("linux-binary-{release} linux-modules-{release}"), folder)?;
        format!("lib/modules/{release}/vmlinuz")
    } else {
        archive
            .unpack(&format!("linux-image-{release} {headers} linux-headers-{common}"), folder)?;
        // The build's own programs run here.
        let tools = format!("linux-kbuild-{}", archive.dependency(&headers, "linux-kbuild-")?);
        if flavour == Flavour::Arm64 { Archive::of("amd64")? } else { archive }
            .unpack(&tools, folder)?;
        format!("boot/vmlinuz-{release}")
    };
    for (link, target) in [
        ("source", format!("usr/src/linux-headers-{common}")),
        ("build", format!("usr/src/{headers}")),
        ("modules", format!("lib/modules/{release}")),
        ("vmlinuz", image),
    ] {
        symlink(target, folder.join(link))?;
    }
    Ok(())
}

/// Adds it unpacked, after those that it depends on, unless it is built in.
fn add_module(kernel: &Path, name: &str, modules: &mut Vec<PathBuf>) -> Result<()> {
    let mut find = command("find");
    let found =
        read(find.arg(kernel.join("modules/kernel")).args(["-name", &format!("{name}.ko*")]))?;
    let Some(file) = found.lines().min() else { return Ok(()) };
    if file.ends_with(".xz") {
        run(command("xz --decompress").arg(file))?;
    }
    let module = PathBuf::from(file.trim_end_matches(".xz"));
    if !modules.contains(&module) {
        let needs = read(command("/sbin/modinfo --field depends").arg(&module))?;
        needs
            .trim()
            .split_terminator(',')
            .try_for_each(|name| add_module(kernel, name, modules))?;
        modules.push(module);
    }
    Ok(())
}

fn build_rt(folder: &Path) -> Result<()> {
    let path = folder.with_extension("log");
    eprintln!("Building the rt kernel, once: 20 minutes on two cores. See {}", path.display());
    let log = File::create(&path)?;
    run(command("bash guest/build-rt.sh").arg(folder).stdout(log.try_clone()?).stderr(log))
}

fn planting_module(flavour: Flavour, kernel: &Path) -> Result<PathBuf> {
    let sources = ["guest/plant/Kbuild", "guest/plant/holdup_plant.c"];
    let name = format!("plant-{}", digest(&sources)?);
    let module = kernel.join(&name).join("plant.ko");
    if !module.exists() {
        fs::create_dir_all(kernel.join(&name))?;
        run(command("cp").args(sources).arg(kernel.join(&name)))?;
        run(&mut make_module(flavour, kernel, &name)?)?;
        fs::rename(module.with_file_name("holdup_plant.ko"), &module)
            .context("the planting module was not built")?;
    }
    Ok(module)
}

fn make_module(flavour: Flavour, kernel: &Path, folder: &str) -> Result<Command> {
    if flavour == Flavour::Newest {
        ["dev", "proc", "tmp"].iter().try_for_each(|name| fs::create_dir_all(kernel.join(name)))?;
        let mount = "mount --rbind /dev dev && mount --rbind /proc proc";
        let make =
            format!("make --silent -C /build M=/{folder} CONFIG_DEBUG_INFO_BTF_MODULES= modules");
        let script = format!("{mount} && PATH=/usr/bin exec /usr/sbin/chroot . {make}");
        let mut shell = command("unshare --map-root-user --mount sh -c");
        shell.arg(script).env_remove("TMPDIR").current_dir(kernel);
        return Ok(shell);
    }
    // Debian's build folder includes its sources by their installed path, so start from those.
    let mut make = command("make --silent modules -C");
    make.arg(kernel.join("source"));
    make.arg(format!("O={}", kernel.join("build").display()));
    make.arg(format!("M={}", kernel.join(folder).display()));
    if flavour == Flavour::Arm64 {
        make.args(["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"]);
        make.arg(format!("CC={}gcc", arm64::compiler_prefix()?));
    }
    Ok(make)
}
