//! Debug files from debuginfod servers, kept in the user's cache.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use holdup_model::{Loss, Module, NameNote};
use holdup_symbols::Names;

use crate::output::Destination;
use crate::{Usage, notice};

const CONNECT: Duration = Duration::from_secs(10);
/// A server may have to unpack a package first.
const ANSWER: Duration = Duration::from_secs(90);
const DOWNLOAD: Duration = Duration::from_secs(600);
const MAX_DOWNLOAD: u64 = 4 << 30;

/// The servers that the environment names. There must be some.
pub(super) fn servers() -> Result<Vec<String>> {
    let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // Words such as `ima:enforcing` tell elfutils' client whether to check signatures.
    let (policies, urls): (Vec<_>, Vec<_>) =
        urls.split_whitespace().partition(|word| word.starts_with("ima:"));
    let servers: Vec<_> = urls.iter().map(|url| url.trim_end_matches('/').to_owned()).collect();
    if servers.is_empty() {
        bail!(Usage("--debuginfod needs a server's address in DEBUGINFOD_URLS".into()));
    }
    if policies.contains(&"ima:enforcing") {
        notice(
            "DEBUGINFOD_URLS asks for IMA signatures to be checked, but holdup checks only build ids",
        );
    }
    Ok(servers)
}

/// The debug file in the user's cache, once a server has had it.
pub(super) fn fetch(servers: &[String], module: &Module, loss: &mut Loss) -> Option<PathBuf> {
    let id = module.build_id_text().filter(|_| !servers.is_empty())?;
    let home = || Some(std::env::home_dir()?.join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let folder = cache.unwrap_or_default().join("holdup/debuginfod");
    let path = folder.join(format!("{id}.debug"));
    let mut has_it = |server: &String| {
        let url = format!("{server}/buildid/{id}/debuginfo");
        download(&url, &folder, &path, module).unwrap_or_else(|error| {
            loss.note(NameNote::DebuginfodFailed {
                server: server.to_string().into(),
                error: format!("{error:#}").into(),
            });
            false
        })
    };
    (path.exists() || servers.iter().any(&mut has_it)).then_some(path.clone())
}

/// False if the server does not have the file.
fn download(url: &str, folder: &Path, path: &Path, module: &Module) -> Result<bool> {
    let request = ureq::get(url).config().timeout_connect(Some(CONNECT));
    let request = request.timeout_recv_response(Some(ANSWER)).timeout_recv_body(Some(DOWNLOAD));
    let mut response = match request.build().call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(false),
        response => response?,
    };
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let to = Destination::check(path)?;
    let pending = to.begin()?;
    let mut draft = pending.file()?;
    io::copy(&mut response.body_mut().with_config().limit(MAX_DOWNLOAD).reader(), &mut draft)?;
    if Names::build_id_of(format!("/proc/self/fd/{}", draft.as_raw_fd()).as_ref())
        != module.build_id
    {
        bail!("it sent a file with another build id");
    }
    pending.commit().map(|()| true)
}
