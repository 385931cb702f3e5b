//! Patterns to kernel functions.

use anyhow::{Result, anyhow};
use holdup_capture::funcs::KernelFunction;
use holdup_model::{FuncsNote, Loss, list, nearest};
use holdup_symbols::KernelSymbols;

use super::pattern::{Pattern, Place, is_clone};

fn holds(pattern: &Pattern, module: Option<&str>) -> bool {
    match &pattern.place {
        Place::Module(wanted) => module.is_some_and(|module| wanted.matches(module)),
        _ => true,
    }
}

/// In the kernel's order. Every pattern must match something.
pub fn select(
    patterns: &[&Pattern],
    all: &[KernelFunction],
    notes: &mut Loss,
) -> Result<Vec<KernelFunction>> {
    let mut chosen = vec![false; all.len()];
    for pattern in patterns {
        let matches =
            |f: &KernelFunction| holds(pattern, f.module.as_deref()) && pattern.matches(&f.name);
        let found: Vec<_> = (0..all.len()).filter(|&index| matches(&all[index])).collect();
        if found.is_empty() {
            return Err(explain(pattern, all));
        }
        let names = found.iter().map(|&index| all[index].name.as_str());
        let clones: Vec<_> = names.filter(|name| is_clone(name) && *name != pattern.glob).collect();
        if !pattern.is_glob() && !clones.is_empty() {
            notes.note(FuncsNote::Clones {
                clones: list(clones),
                pattern: pattern.glob.as_str().into(),
            });
        }
        found.into_iter().for_each(|index| chosen[index] = true);
    }
    Ok(all.iter().zip(chosen).filter(|pair| pair.1).map(|pair| pair.0.clone()).collect())
}

fn explain(pattern: &Pattern, all: &[KernelFunction]) -> anyhow::Error {
    let mut there = all.iter().filter(|f| holds(pattern, f.module.as_deref())).peekable();
    if let (Place::Module(module), None) = (&pattern.place, there.peek()) {
        let modules = all.iter().filter_map(|function| function.module.as_deref());
        return anyhow!(
            "no loaded module matches {module}; if it is built in, match its functions by name, as in '{module}_*'{}",
            nearest(&module.to_string(), modules)
        );
    }
    let nearest = nearest(&pattern.glob, there.map(|function| function.name.as_str()));
    let symbols =
        KernelSymbols::parse(std::fs::read_to_string("/proc/kallsyms").unwrap_or_default());
    let mut functions = symbols.iter().filter(|s| s.is_function && holds(pattern, s.module));
    match functions.find(|symbol| pattern.matches(symbol.name)) {
        Some(symbol) => anyhow!(
            "the kernel has {} but allows no hook there (it is notrace, or assembly); profile its caller{nearest}",
            symbol.name
        ),
        None if pattern.is_glob() => anyhow!("no kernel function matches {pattern}{nearest}"),
        None => anyhow!(
            "no kernel function is called {pattern}: if the source has it, it was inlined, so profile \
             its caller; for a program's function write PATH:{}{nearest}",
            pattern.glob
        ),
    }
}
