//! The guests' kernels and the planting module, built once and cached outside the checkout.
//!
//! A cache folder is complete once its last file is there, so an interrupted build is redone.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{command, read, root, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flavour {
    /// Debian's own kernel, as a production machine has it
    Stock,
    /// Linux 6.12 with PREEMPT_RT and the latency tracers
    Rt,
}

impl Flavour {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Rt => "rt",
        }
    }
}

/// What the stock kernel needs for 9p and its disk, in loading order.
const STOCK_MODULES: &str = "drivers/virtio/virtio_ring drivers/virtio/virtio \
    drivers/virtio/virtio_pci_legacy_dev drivers/virtio/virtio_pci_modern_dev \
    drivers/virtio/virtio_pci fs/netfs/netfs fs/fscache/fscache net/9p/9pnet net/9p/9pnet_virtio \
    fs/9p/9p drivers/block/virtio_blk lib/crc16 crypto/crc32c_generic fs/mbcache fs/jbd2/jbd2 \
    fs/ext4/ext4";

pub struct Kernel {
    pub image: PathBuf,
    /// In loading order, the planting module last.
    pub modules: Vec<PathBuf>,
}

impl Kernel {
    pub fn prepare(flavour: Flavour) -> Result<Self> {
        let folder = cache()?.join(match flavour {
            Flavour::Stock => "stock".to_owned(),
            Flavour::Rt => format!("rt-{}", digest(&["guest/rt.fragment"])?),
        });
        let _building = lock(&folder.with_extension("lock"), "another build of this kernel")?;
        let image = folder.join("vmlinuz");
        if !image.exists() {
            match flavour {
                Flavour::Stock => unpack_stock(&folder)?,
                Flavour::Rt => build_rt(&folder)?,
            }
        }
        let mut modules = Vec::new();
        if flavour == Flavour::Stock {
            let path = |name| folder.join(format!("modules/kernel/{name}.ko"));
            modules.extend(STOCK_MODULES.split_whitespace().map(path));
        }
        modules.push(planting_module(&folder)?);
        Ok(Self { image, modules })
    }
}

/// Gives the folder the same `vmlinuz`, `source` and `build` as a kernel that was built here.
fn unpack_stock(folder: &Path) -> Result<()> {
    eprintln!("Downloading Debian's kernel into {}", folder.display());
    let depends = read(&mut command("apt-cache depends linux-image-amd64"))?;
    let release = depends
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: linux-image-"))
        .context("apt knows no linux-image-amd64; run apt-get update")?;
    let common = release.replace("-amd64", "-common");
    let series = release.split('.').take(2).collect::<Vec<_>>().join(".");
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder)?;
    let downloads = tempfile::tempdir()?;
    run(command(&format!(
        "apt-get -qq -o APT::Sandbox::User=root download linux-image-{release} \
         linux-headers-{release} linux-headers-{common} linux-kbuild-{series}"
    ))
    .current_dir(&downloads))?;
    for package in fs::read_dir(&downloads)? {
        run(command("dpkg-deb --extract").arg(package?.path()).arg(folder))?;
    }
    for (link, target) in [
        ("source", format!("usr/src/linux-headers-{common}")),
        ("build", format!("usr/src/linux-headers-{release}")),
        ("modules", format!("lib/modules/{release}")),
        ("vmlinuz", format!("boot/vmlinuz-{release}")),
    ] {
        std::os::unix::fs::symlink(target, folder.join(link))?;
    }
    Ok(())
}

fn build_rt(folder: &Path) -> Result<()> {
    let path = folder.with_extension("log");
    eprintln!("Building the rt kernel, once: 20 minutes on two cores. See {}", path.display());
    let log = File::create(&path)?;
    run(command("bash guest/build-rt.sh").arg(folder).stdout(log.try_clone()?).stderr(log))
}

fn planting_module(kernel: &Path) -> Result<PathBuf> {
    let sources = ["guest/plant/Kbuild", "guest/plant/holdup_plant.c"];
    let folder = kernel.join(format!("plant-{}", digest(&sources)?));
    let module = folder.join("plant.ko");
    if !module.exists() {
        fs::create_dir_all(&folder)?;
        run(command("cp").args(sources).arg(&folder))?;
        // Debian's build folder includes its sources by their installed path, so start from those.
        run(command("make --silent modules -C")
            .arg(kernel.join("source"))
            .arg(format!("O={}", kernel.join("build").display()))
            .arg(format!("M={}", folder.display())))?;
        fs::rename(folder.join("holdup_plant.ko"), &module)?;
    }
    Ok(module)
}

/// The first 16 hex digits of the SHA-256 of the files' joined contents.
fn digest(files: &[&str]) -> Result<String> {
    let mut sum = read(command("sh -c").args([r#"cat "$@" | sha256sum"#, "-"]).args(files))?;
    sum.truncate(16);
    Ok(sum)
}

pub fn cache() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder = root().join(base.context("set HOME or XDG_CACHE_HOME")?).join("holdup");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// Held until the file is dropped, across all checkouts.
pub fn lock(path: &Path, holder: &str) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot make {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("Waiting for {holder}");
            file.lock()?;
        }
        other => other?,
    }
    Ok(file)
}
