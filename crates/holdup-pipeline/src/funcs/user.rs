//! Patterns to the functions of programs and libraries, without those that a probe would break.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use holdup_capture::funcs::{UserFile, UserFunction};
use holdup_model::{FuncsNote, Loss, Name, nearest};
use holdup_symbols::{Function, Program};

use super::hazards::{Hazards, warn};
use super::locate::locate;
use super::pattern::{Pattern, Place, is_clone, list};
use crate::live::Tracee;

/// Debug information is searched for inlined copies if it is small, or if nothing else was found.
const QUICK_SEARCH: u64 = 16 << 20;

/// Every pattern must match something.
pub fn select(patterns: &[&Pattern], tracee: &Tracee, notes: &mut Loss) -> Result<Vec<UserFile>> {
    let mut files = BTreeMap::new();
    for &pattern in patterns {
        let Place::File(name) = &pattern.place else { continue };
        let path = locate(name, tracee)?;
        let name =
            Name::from(if name.is_empty() { path.display().to_string() } else { name.clone() });
        let stat = path.metadata().with_context(|| format!("cannot read {}", name.as_str()))?;
        let file = files.entry((stat.dev(), stat.ino())).or_insert((name, path, Vec::new()));
        file.2.push(pattern);
    }
    let select = |(name, path, patterns): (Name, std::path::PathBuf, Vec<&Pattern>)| {
        let failure = || format!("cannot read {}", name.as_str());
        let program = Program::open(&path).with_context(failure)?;
        let functions = in_file(&name, &program, &patterns, notes)?;
        Ok(UserFile { file: File::open(&path).with_context(failure)?, name, functions })
    };
    files.into_values().map(select).collect()
}

fn in_file(
    file: &Name,
    program: &Program,
    patterns: &[&Pattern],
    notes: &mut Loss,
) -> Result<Vec<UserFunction>> {
    ensure!(
        !program.is_go(),
        "{file} is a Go program, and a return probe would crash it when a goroutine's stack moves; \
         use holdup offwake, or Go's own pprof"
    );
    let (all, hazards) = (program.functions(), Hazards::new());
    let (mut chosen, mut unsafe_ones) = (BTreeMap::new(), BTreeMap::new());
    for pattern in patterns {
        let matches = |f: &&Function| {
            pattern.matches(f.symbol.as_str()) || pattern.matches(f.demangled.as_str())
        };
        let (mut found, mut refused) = (Vec::new(), None);
        for aliases in all.chunk_by(|a, b| a.offset == b.offset) {
            let Some(function) = aliases.iter().rfind(matches) else { continue };
            match hazards.of(aliases) {
                Some(why) => {
                    refused = Some((function, why));
                    // The rarely run part of a function is timed with the rest of it.
                    if !function.symbol.as_str().contains(".cold") {
                        unsafe_ones.insert(&function.demangled, why);
                    }
                }
                None => found.push(function),
            }
        }
        match refused {
            _ if !found.is_empty() => {}
            Some((function, why)) => bail!("{} cannot be profiled: it {why}", function.demangled),
            None => return Err(explain(file, program, pattern, &all)),
        }
        let clones = found
            .iter()
            .filter(|f| is_clone(f.symbol.as_str()) && f.symbol.as_str() != pattern.glob);
        let clones: Vec<_> = clones.map(|function| &function.demangled).collect();
        if !pattern.is_glob() && !clones.is_empty() {
            notes.note(FuncsNote::Clones {
                clones: list(clones),
                pattern: pattern.glob.as_str().into(),
            });
        }
        chosen.extend(found.into_iter().map(|function| (function.offset, function)));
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
    warn(file, program, notes);
    let function = |function: &Function| UserFunction {
        name: function.demangled.clone(),
        offset: function.offset,
        code: program.code(function.offset).unwrap_or_default(),
    };
    Ok(chosen.into_values().map(function).collect())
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
