//! What a stack's frames say: where the user's part ends, and what a sleeper waits for.

use holdup_model::{Frame, Location, LocationId, ModuleId, Name, Space, StackId, Stacks};

use super::ownership::Owner;

/// The stack without what the user's innermost own frame called. Whole if it has no such frame.
pub(super) fn own_part(stacks: &Stacks, stack: StackId) -> StackId {
    let (mut at, owner) = (stack, Owner::best(stacks.frames(stack)));
    while let Some((callers, location)) = stacks.split(at) {
        if stacks.frames_at(location).any(|frame| owner.owns(&frame)) {
            return at;
        }
        at = callers;
    }
    stack
}

/// A frame's function, whichever line it is at. Code without a name goes by its module, since its
/// addresses would make one cause many.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Named(Name),
    In(Option<ModuleId>),
}

impl Function {
    pub fn of(frame: &Frame<'_>) -> Self {
        frame
            .symbol
            .map_or(Self::In(frame.location.module), |symbol| Self::Named(symbol.function.clone()))
    }
}

/// What tells one place of waiting from another: the named locations of the user's part of the stack.
pub(super) fn place(stacks: &Stacks, stack: StackId) -> Vec<Result<LocationId, Option<ModuleId>>> {
    // CPython takes another way from a line to its call once the line has run a few times.
    let has_python = stacks.frames(stack).any(|frame| frame.is_python());
    let tells =
        |id: &_| !has_python || !stacks.frames_at(*id).any(|it| Owner::Interpreter.owns(&it));
    let named = |id| {
        Some(stacks.location(id))
            .filter(|at| at.symbols.is_empty())
            .map_or(Ok(id), |at| Err(at.module))
    };
    let mut place: Vec<_> = stacks.walk(own_part(stacks, stack)).filter(tells).map(named).collect();
    place.dedup();
    place
}

/// Whether a symbol is this function: `Db::get(int)`, `get.cold`, Go's `db.(*Store).get`, an async
/// `get::{{closure}}`, and a perf map's `py::get:/app.py` or `JS:*get /app.js:1:9` are all `get`.
pub(super) fn is_function(symbol: &str, wanted: &str) -> bool {
    symbol.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&symbol[..at], &symbol[at + wanted.len()..]);
        let in_arguments = before.matches(['(', '<']).count() > before.matches([')', '>']).count();
        // A perf map's name is followed by its file.
        let in_file = before.contains(":/") || before.contains(' ') && before.contains('/');
        let starts = before.is_empty()
            || before.ends_with([':', '.', '$'])
            || before.trim_end_matches(['*', '~', '^', '+']).ends_with(':');
        starts && !in_arguments && !in_file && ends_name(after)
    })
}

/// Whether what follows a function's name is only a decoration of it.
fn ends_name(after: &str) -> bool {
    const CLONES: [&str; 9] =
        ["cold", "part", "isra", "constprop", "lto_priv", "llvm", "localalias", "__uniq", "abi0"];
    match after.as_bytes() {
        [] | [b'(' | b'<' | b'@' | b' ' | b'[', ..] => true,
        [b'.', ..] => after[1..]
            .split('.')
            .next()
            .is_some_and(|word| CLONES.contains(&word) || word.parse::<u64>().is_ok()),
        [b':', b':', ..] => after[2..].starts_with(['{', '<']),
        [b':', ..] => true,
        _ => false,
    }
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
        // A stack that was made for the report, after the marking, was never waited at.
        stack.0.checked_sub(1).is_some_and(|index| self.stacks.get(index as usize) == Some(&true))
    }
}

/// Whether a user location is in a function whose name has one of these parts.
pub(super) fn has_function(location: &Location, parts: &[&str]) -> bool {
    let mut functions = location.symbols.iter().map(|symbol| symbol.function.as_str());
    location.space == Space::User
        && functions.any(|name| parts.iter().any(|part| name.contains(part)))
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
        for symbol in [
            "db.(*Store).get",
            "main.get",
            "py::Store.get:/app.py",
            "JS:*get /app.js:1:9",
            "db::get::{{closure}}",
            "get.part.0",
        ] {
            assert!(is_function(symbol, "get"), "{symbol}");
        }
        for symbol in ["get.handle", "get.(*T).run", "py::run:/app.get", "JS:*run /app/x.get:1:9"] {
            assert!(!is_function(symbol, "get"), "{symbol}");
        }
        for symbol in ["forget", "get_all", "get::inner", "put(db::get)", "call<db::get>()"] {
            assert!(!is_function(symbol, "get"), "{symbol}");
        }
    }
}
