//! Names for the frames of stripped programs, found afterwards by build id.
//!
//! A file is used only if its own build id is the wanted one, wherever it came from.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use holdup_model::{LocationId, Loss, Module, ModuleId, NameNote, Space, Stacks};
use holdup_symbols::Names;

use crate::exit::Usage;

const CONNECT: Duration = Duration::from_secs(10);
/// A server may have to unpack a package first.
const ANSWER: Duration = Duration::from_secs(90);
const DOWNLOAD: Duration = Duration::from_secs(600);
const MAX_DOWNLOAD: u64 = 4 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct DebugArgs {
    /// Name frames from the unstripped programs and debug files in this folder and below it, found
    /// by build id. May be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    /// Fetch missing debug files from the servers in DEBUGINFOD_URLS. This tells them the build ids
    #[arg(long)]
    debuginfod: bool,

    /// The folders' files by build id.
    #[arg(skip)]
    index: OnceLock<HashMap<Box<[u8]>, Vec<PathBuf>>>,
}

impl DebugArgs {
    /// Names the user locations from `first` on that have no source line yet.
    pub fn name(&self, stacks: &mut Stacks, first: usize, loss: &mut Loss) -> Result<()> {
        if self.debug_dir.is_empty() && !self.debuginfod {
            return Ok(());
        }
        let (index, servers) = (self.index()?, self.servers()?);
        let mut wanted = BTreeMap::<ModuleId, Vec<(LocationId, u64)>>::new();
        for (location, id) in stacks.locations().iter().zip(0..).skip(first) {
            if let (Space::User, Some(module), Some(offset)) =
                (location.space, location.module, location.offset)
                && location.symbols.iter().all(|symbol| symbol.line.is_none())
            {
                wanted.entry(module).or_default().push((LocationId(id), offset));
            }
        }
        for (module, places) in wanted {
            let module = stacks.module(module).clone();
            let Some(build_id) = module.build_id.as_deref() else { continue };
            let local = index.get(build_id).into_iter().flatten();
            let mut named = local.filter(|path| apply(path, &module, &places, stacks)).count() > 0;
            if !named && let Some(path) = fetch(&servers, &module, loss) {
                named = apply(&path, &module, &places, stacks);
            }
            let is_nameless =
                places.iter().any(|place| stacks.location(place.0).symbols.is_empty());
            if is_nameless && !named && !module.path.as_str().starts_with('[') {
                let id = module.build_id_text().unwrap_or_default();
                loss.note(NameNote::NoDebugFile { path: module.path.clone(), id: id.to_string() });
            }
        }
        Ok(())
    }

    fn index(&self) -> Result<&HashMap<Box<[u8]>, Vec<PathBuf>>> {
        for folder in &self.debug_dir {
            fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
        }
        Ok(self.index.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for entry in self.debug_dir.iter().flat_map(walkdir::WalkDir::new).flatten() {
                if let Some(id) = Names::build_id_of(entry.path()) {
                    index.entry(id).or_default().push(entry.into_path());
                }
            }
            index
        }))
    }

    fn servers(&self) -> Result<Vec<String>> {
        let urls =
            std::env::var("DEBUGINFOD_URLS").ok().filter(|_| self.debuginfod).unwrap_or_default();
        let servers: Vec<_> =
            urls.split_whitespace().map(|url| url.trim_end_matches('/').to_owned()).collect();
        if self.debuginfod && servers.is_empty() {
            bail!(Usage("--debuginfod needs a server's address in DEBUGINFOD_URLS".into()));
        }
        Ok(servers)
    }
}

/// Whether the file added anything.
fn apply(path: &Path, module: &Module, places: &[(LocationId, u64)], stacks: &mut Stacks) -> bool {
    let Some(names) =
        Names::open(path).ok().filter(|names| names.build_id() == module.build_id.as_deref())
    else {
        return false;
    };
    let improves = |&&(id, offset): &&(LocationId, u64)| {
        let (old, new) = (&stacks.location(id).symbols, names.lookup(offset));
        let is_better = new.iter().any(|symbol| old.is_empty() || symbol.line.is_some());
        is_better.then(|| stacks.set_symbols(id, new)).is_some()
    };
    places.iter().filter(improves).count() > 0
}

/// The debug file in the user's cache, once a server has had it.
fn fetch(servers: &[String], module: &Module, loss: &mut Loss) -> Option<PathBuf> {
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
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut response.body_mut().with_config().limit(MAX_DOWNLOAD).reader(), &mut draft)?;
    if Names::build_id_of(draft.path()) != module.build_id {
        bail!("it sent a file with another build id");
    }
    draft.persist(path).map(|_: File| true).context("cannot keep the file")
}
