//! Patterns to the functions of programs and libraries, without those that a probe would break.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use holdup_model::{FuncsNote, Loss, Name, list, nearest};
use holdup_symbols::{Entry, Function, Program};

use super::hazards::{Hazards, warn};
use super::libraries::{FileId, file_id};
use super::locate::locate;
use super::pattern::{Pattern, Place, is_clone};
use crate::live::Tracee;

/// Debug information is searched for inlined copies if it is small, or if nothing else was found.
const QUICK_SEARCH: u64 = 16 << 20;

const UNPROBEABLE: &str = "starts with an instruction that the kernel cannot probe";

pub struct MatchedFile {
    pub id: FileId,
    pub name: Name,
    pub path: PathBuf,
    pub program: Program,
    /// By address.
    pub functions: Vec<(Function, Entry)>,
}

/// Every pattern must match something.
pub fn select(
    patterns: &[&Pattern],
    tracee: &Tracee,
    return_probes: bool,
    notes: &mut Loss,
) -> Result<Vec<MatchedFile>> {
    let mut files = BTreeMap::new();
    for &pattern in patterns {
        let Place::File(name) = &pattern.place else { continue };
        let path = locate(name, tracee)?;
        let name =
            Name::from(if name.is_empty() { path.display().to_string() } else { name.clone() });
        let id = file_id(&path).with_context(|| format!("cannot read {}", name.as_str()))?;
        files.entry(id).or_insert((name, path, Vec::new())).2.push(pattern);
    }
    let select = |(id, (name, path, patterns)): (FileId, (Name, PathBuf, Vec<&Pattern>))| {
        let program =
            Program::open(&path).with_context(|| format!("cannot read {}", name.as_str()))?;
        let functions = in_file(&name, &program, &patterns, return_probes, notes)?;
        Ok(MatchedFile { id, name, path, program, functions })
    };
    files.into_iter().map(select).collect()
}

fn in_file(
    file: &Name,
    program: &Program,
    patterns: &[&Pattern],
    return_probes: bool,
    notes: &mut Loss,
) -> Result<Vec<(Function, Entry)>> {
    let is_go = program.is_go();
    ensure!(
        !(is_go && return_probes),
        "{file} is a Go program, and a return probe would crash it when a goroutine's stack moves; \
         leave --return-probes out"
    );
    let (all, hazards) = (program.functions(), Hazards::new(return_probes));
    let (mut chosen, mut unsafe_ones) = (BTreeMap::new(), BTreeMap::new());
    for pattern in patterns {
        let matches = |f: &&Function| match is_go {
            // A dot in a Go name is no compiler's ending.
            true => pattern.matches_whole(f.symbol.as_str()),
            false => pattern.matches(f.symbol.as_str()) || pattern.matches(f.demangled.as_str()),
        };
        let (mut found, mut refused) = (Vec::new(), None);
        for aliases in all.chunk_by(|a, b| a.address == b.address) {
            let Some(function) = aliases.iter().rfind(matches) else { continue };
            let entry = || program.entry(function.address).ok_or(UNPROBEABLE);
            match hazards.of(aliases).map_or_else(entry, Err) {
                Err(why) => {
                    refused = Some((function, why));
                    // The rarely run part of a function is timed with the rest of it.
                    if !function.symbol.as_str().contains(".cold") {
                        unsafe_ones.insert(&function.demangled, why);
                    }
                }
                Ok(entry) => found.push((function, entry)),
            }
        }
        match refused {
            _ if !found.is_empty() => {}
            Some((function, why)) => bail!("{} cannot be profiled: it {why}", function.demangled),
            None => return Err(explain(file, program, pattern, &all)),
        }
        let clones = found
            .iter()
            .map(|found| found.0)
            .filter(|f| is_clone(f.symbol.as_str()) && f.symbol.as_str() != pattern.glob);
        let clones: Vec<_> = clones.map(|function| &function.demangled).collect();
        if !pattern.is_glob() && !clones.is_empty() {
            notes.note(FuncsNote::Clones {
                clones: list(clones),
                pattern: pattern.glob.as_str().into(),
            });
        }
        chosen.extend(found.into_iter().map(|found| (found.0.address, found)));
    }
    if !unsafe_ones.is_empty() {
        let reasons = unsafe_ones.iter().map(|(name, why)| format!("{name} ({why})"));
        notes.note(FuncsNote::NotHooked { functions: list(reasons) });
    }
    let wanted = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
    if let Some(inlined) = program.inlined(QUICK_SEARCH, &wanted).filter(|found| !found.is_empty())
    {
        notes.note(FuncsNote::Inlined { functions: list(inlined.keys()) });
    }
    if return_probes {
        warn(file, program, notes);
    }
    if program.uses_longjmp() {
        notes.note(FuncsNote::Longjmp { file: file.clone() });
    }
    Ok(chosen.into_values().map(|(function, entry)| (function.clone(), entry)).collect())
}

fn explain(file: &Name, program: &Program, pattern: &Pattern, all: &[Function]) -> anyhow::Error {
    let inlined = program.inlined(u64::MAX, &|name| pattern.matches(name));
    if let Some((name, hosts)) = inlined.as_ref().and_then(|inlined| inlined.first_key_value()) {
        return anyhow!(
            "{name} was inlined into {}, and has no code of its own to hook; profile its caller, or build it with noinline",
            list(hosts)
        );
    }
    let why = match (program.is_stripped(), inlined) {
        (true, _) => " (it is stripped; install its debug symbols to reach more than its exports)",
        (false, None) => " (it may have been inlined, which debug information would tell)",
        (false, Some(_)) => "",
    };
    let nearest = nearest(&pattern.glob, all.iter().map(|function| function.demangled.as_str()));
    anyhow!("no function of {file} matches {}{why}{nearest}", pattern.glob)
}
