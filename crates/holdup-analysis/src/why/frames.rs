//! What a stack's frames say: whose code they are, and what a sleeper waits for.

use holdup_model::{Frame, Location, Space, StackId, Stacks};

const SYSTEM_LIBRARIES: [&str; 9] = [
    "libc.so",
    "libc-",
    "ld-",
    "libpthread",
    "libm.so",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "[vdso]",
];
const SYSTEM_SOURCES: [&str; 4] = ["/rustc/", "/usr/include/", "/usr/lib/gcc/", "library/"];
const SYSTEM_PREFIXES: [&str; 10] = [
    "std::",
    "core::",
    "alloc::",
    "<std::",
    "<core::",
    "<alloc::",
    "__gthread",
    "runtime.",
    "syscall.",
    "__rust_",
];

/// Whether a frame is the user's own code, and not the kernel's, a language's library's, or a
/// helper inlined from a header.
pub fn is_own(frame: &Frame<'_>) -> bool {
    let starts = |text: Option<&str>, prefixes: &[&str]| {
        text.is_some_and(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
    };
    let library = frame.module.and_then(|module| module.path.as_str().rsplit('/').next());
    let function = frame.symbol.map(|symbol| symbol.function.as_str());
    let source = frame.symbol.and_then(|symbol| Some(symbol.file.as_ref()?.as_str()));
    frame.location.space == Space::User
        && frame.location.gap.is_none()
        && function != Some("_start")
        && !(frame.inlined && source.is_some_and(|file| file.ends_with(".h")))
        && !starts(library, &SYSTEM_LIBRARIES)
        && !starts(source, &SYSTEM_SOURCES)
        && !starts(function, &SYSTEM_PREFIXES)
}

/// The stack without what the user's innermost own frame called. Whole if it has no such frame.
pub(super) fn own_part(stacks: &Stacks, stack: StackId) -> StackId {
    let mut at = stack;
    while let Some((callers, location)) = stacks.split(at) {
        if stacks.frames_at(location).any(|frame| is_own(&frame)) {
            return at;
        }
        at = callers;
    }
    stack
}

/// Whether a symbol is this function: `Db::get(int)`, `get.cold` and `get` are all `get`.
pub(super) fn is_function(symbol: &str, wanted: &str) -> bool {
    symbol.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&symbol[..at], &symbol[at + wanted.len()..]);
        let in_arguments = before.matches(['(', '<']).count() > before.matches([')', '>']).count();
        (before.is_empty() || before.ends_with("::"))
            && !in_arguments
            && (after.is_empty() || after.starts_with(['(', '<', '.', '@']))
    })
}

/// One answer for every stack: whether any of its locations passes a test.
#[derive(Default)]
pub(super) struct Marked {
    locations: Vec<bool>,
    stacks: Vec<bool>,
}

impl Marked {
    pub fn new(stacks: &Stacks, test: impl Fn(&Location) -> bool) -> Self {
        let mut marked = Self::default();
        marked.update(stacks, test);
        marked
    }

    /// Takes in the stacks that were added since.
    pub fn update(&mut self, stacks: &Stacks, test: impl Fn(&Location) -> bool) {
        self.locations.extend(stacks.locations()[self.locations.len()..].iter().map(test));
        for &(callers, location) in &stacks.nodes()[self.stacks.len()..] {
            self.stacks.push(self.has(callers) || self.locations[location.0 as usize]);
        }
    }

    pub fn has(&self, stack: StackId) -> bool {
        stack.0.checked_sub(1).is_some_and(|index| self.stacks[index as usize])
    }
}

pub(super) fn calls(location: &Location, function: &str) -> bool {
    location.symbols.iter().any(|symbol| is_function(symbol.function.as_str(), function))
}

#[cfg(test)]
mod tests {
    use super::is_function;

    #[test]
    fn a_function_is_found_under_its_decorations() {
        for symbol in ["get", "get.cold", "Db::get(int)", "db::Store<T>::get", "get<int>(int)"] {
            assert!(is_function(symbol, "get"), "{symbol}");
        }
        for symbol in ["forget", "get_all", "get::inner", "put(db::get)", "call<db::get>()"] {
            assert!(!is_function(symbol, "get"), "{symbol}");
        }
    }
}
