//! What is downloaded or built once, and kept outside the checkout.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{command, read, root};

/// A folder of the cache, which `fill` has filled. One whose filling was interrupted is made afresh.
pub fn filled(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache()?.join(name);
    let _filling = lock(&folder.with_extension("lock"), &format!("another download of {name}"))?;
    if !folder.join("complete").exists() {
        eprintln!("Downloading into {}", folder.display());
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder)?;
        fill(&folder)?;
        File::create(folder.join("complete"))?;
    }
    Ok(folder)
}

/// The first 16 hex digits of the SHA-256 of the files' joined contents.
pub fn digest(files: &[&str]) -> Result<String> {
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
