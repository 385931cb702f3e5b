//! Patterns to the functions of programs and libraries, without those that a probe would break.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use holdup_capture::funcs::{UserFile, UserFunction};
use holdup_model::{FuncsNote, Loss, Name, nearest};
use holdup_symbols::{Function, Program};
use wildmatch::WildMatch;

use super::locate::locate;
use super::pattern::{Pattern, Place, is_clone, list};
use crate::exit::notice;
use crate::live::Subject;

/// Debug information is searched for inlined copies if it is small, or if nothing else was found.
const QUICK_SEARCH: u64 = 16 << 20;

/// A return probe replaces the return address. These functions have none, or use it themselves.
const UNSAFE: [(&str, &[&str]); 4] = [
    (
        "is not entered by a call",
        &[
            "*.cold",
            "*.cold.*",
            "_start",
            "__restore_rt",
            "_dl_runtime_*",
            "_dl_start_user",
            "__start_context",
        ],
    ),
    (
        "returns twice, or on another stack",
        &[
            "*setjmp",
            "*vfork",
            "clone",
            "clone3",
            "__clone*",
            "getcontext",
            "setcontext",
            "swapcontext",
            "__morestack*",
        ],
    ),
    (
        "reads its return address",
        &[
            "dlopen",
            "dlmopen",
            "dlsym",
            "dlvsym",
            "backtrace",
            "*mcount",
            "__fentry__",
            "__x86.get_pc_thunk.*",
            "__x86_*_thunk*",
        ],
    ),
    (
        "unwinds the stack",
        &[
            "_Unwind_*",
            "uw_init_context*",
            "__cxa_throw",
            "__cxa_rethrow",
            "pthread_exit",
            "__pthread_unwind*",
        ],
    ),
];

struct Hazards(Vec<(&'static str, WildMatch)>);

impl Hazards {
    fn new() -> Self {
        let globs =
            UNSAFE.iter().flat_map(|(why, globs)| globs.iter().map(move |glob| (*why, glob)));
        Self(globs.map(|(why, glob)| (why, WildMatch::new(glob))).collect())
    }

    /// Why a function, given by all its names, cannot be profiled.
    fn of(&self, aliases: &[Function]) -> Option<&'static str> {
        aliases.iter().find_map(|function| match function {
            Function { is_entry: true, .. } => Some(UNSAFE[0].0),
            Function { is_ifunc: true, .. } => {
                Some("only picks one of several versions, such as __NAME_avx2, when it is loaded")
            }
            _ => {
                self.0.iter().find(|(_, glob)| glob.matches(function.symbol.as_str())).map(|h| h.0)
            }
        })
    }
}

/// Every pattern must match something.
pub fn select(patterns: &[&Pattern], subject: &Subject, notes: &mut Loss) -> Result<Vec<UserFile>> {
    let mut files = BTreeMap::new();
    for &pattern in patterns {
        let Place::File(name) = &pattern.place else { continue };
        let path = locate(name, subject)?;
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

/// Said before the run too, while it can still be stopped.
fn warn(file: &Name, program: &Program, notes: &mut Loss) {
    let has = |name: &[u8]| program.imports(name) || program.defines(name);
    let hazards = [
        (
            has(b"__gxx_personality_v0") || has(b"__cxa_throw"),
            "uses C++ exceptions: one that is thrown through a profiled function finds no handler, and ends the program",
        ),
        (
            has(b"rust_eh_personality"),
            "can unwind: a panic that passes through a profiled function ends the program",
        ),
        (
            program.imports(b"swapcontext"),
            "switches stacks: doing so inside a profiled function can end the program",
        ),
    ];
    for (_, hazard) in hazards.into_iter().filter(|hazard| hazard.0) {
        notice(format_args!("{file} {hazard}"));
        notes.note(FuncsNote::Hazard { file: file.clone(), hazard });
    }
    if program.imports(b"longjmp") || program.imports(b"longjmp_chk") {
        notes.note(FuncsNote::Longjmp { file: file.clone() });
    }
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
