//! Call stacks, interned as a prefix tree.
//!
//! A location is a module and an offset; its names can be added later without changing any id.
//! A stack has its user frames outermost and its kernel frames innermost. Missing frames are
//! a location of their own, a `Gap`, so no output can pass a partial stack off as whole.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    /// No frames: none were asked for, or the source has none.
    pub const EMPTY: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(pub u32);

/// A program, a library, the kernel or one of its modules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: Name,
    pub build_id: Option<Box<[u8]>>,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.as_str().rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is Node's program, or the library that some distributions put its code in.
    pub fn is_node(&self) -> bool {
        matches!(self.file_name(), "node" | "nodejs") || self.file_name().starts_with("libnode.so")
    }

    /// In hexadecimal, as `file` and debuginfod have it.
    pub fn build_id_text(&self) -> Option<String> {
        Some(self.build_id.as_ref()?.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Space {
    #[default]
    User,
    Kernel,
}

/// Why frames are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gap {
    /// The stack is deeper than the limit.
    Cut,
    /// The unwinder found no way to the caller.
    Broken,
    /// The stack was not captured.
    Lost,
}

impl Gap {
    pub fn label(self) -> &'static str {
        match self {
            Self::Cut => "[stack cut]",
            Self::Broken => "[unwind failed]",
            Self::Lost => "[stack lost]",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub function: Name,
    /// From the function's start, where known. Inlined functions have none.
    pub offset: Option<u64>,
    pub file: Option<Name>,
    pub line: Option<u32>,
}

/// One place in code: one return address, which inlining may turn into several frames.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub space: Space,
    pub module: Option<ModuleId>,
    /// The address that the module's own symbols use. For a caller it lies inside the call instruction.
    pub offset: Option<u64>,
    /// The address in the running process. Live runs keep it only on request, as it makes
    /// the same code in two processes two locations.
    pub address: Option<u64>,
    /// Outermost first: the function, then what was inlined into it. Empty if unknown.
    pub symbols: Vec<Symbol>,
    pub gap: Option<Gap>,
    /// It was found without unwind tables or a frame pointer.
    pub guessed: bool,
}

impl Location {
    /// For sources that give nothing but a name.
    pub fn named(space: Space, function: Name) -> Self {
        let symbols = vec![Symbol { function, ..Symbol::default() }];
        Self { space, symbols, ..Self::default() }
    }

    pub fn gap(space: Space, gap: Gap) -> Self {
        Self { gap: Some(gap), ..Self::named(space, gap.label().into()) }
    }
}

/// One line of a printed stack.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub location: &'a Location,
    pub module: Option<&'a Module>,
    pub symbol: Option<&'a Symbol>,
    pub inlined: bool,
}

impl<'a> Frame<'a> {
    /// What follows the frame's name in text: ` [guessed]`, or nothing.
    pub fn mark(&self) -> &'static str {
        if self.location.guessed { " [guessed]" } else { "" }
    }

    /// The function's name, else `[libc.so.6]`: what to add up by, and to say in a sentence.
    pub fn function_or_module(&self) -> Name {
        match (self.symbol, self.module) {
            (None, Some(module)) => {
                format!("[{}]", module.file_name().trim_matches(['[', ']'])).into()
            }
            _ => self.function().into_owned(),
        }
    }

    /// The function's name, else `libc.so.6+0x1234`, else `[unknown]`.
    pub fn function(&self) -> Cow<'a, Name> {
        match (self.symbol, self.module, self.location.offset) {
            (Some(symbol), ..) => Cow::Borrowed(&symbol.function),
            (None, Some(module), Some(offset)) => {
                Cow::Owned(format!("{}+{offset:#x}", module.file_name()).into())
            }
            _ => Cow::Owned("[unknown]".into()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    modules: Vec<Module>,
    module_ids: FxHashMap<Module, ModuleId>,
    locations: Vec<Location>,
    location_ids: FxHashMap<Location, LocationId>,
    /// Stack `n` is `nodes[n - 1]`: its callers and its innermost location.
    nodes: Vec<(StackId, LocationId)>,
    node_ids: FxHashMap<(StackId, LocationId), StackId>,
    joins: FxHashMap<(StackId, StackId), StackId>,
}

/// How much of a `Stacks` a copy of it has.
#[derive(Clone, Copy, Default)]
pub struct StacksMark([usize; 3]);

/// What a copy lacks.
#[derive(Clone, Default)]
pub struct Additions {
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    pub nodes: Vec<(StackId, LocationId)>,
}

impl Stacks {
    /// What was added since the mark, which moves to the end. No location may have been named since it was added.
    pub fn since(&self, mark: &mut StacksMark) -> Additions {
        let [modules, locations, nodes] = mark.0;
        mark.0 = [self.modules.len(), self.locations.len(), self.nodes.len()];
        Additions {
            modules: self.modules[modules..].to_vec(),
            locations: self.locations[locations..].to_vec(),
            nodes: self.nodes[nodes..].to_vec(),
        }
    }

    /// Brings a copy up to date. Every id then means the same in both.
    pub fn extend(&mut self, Additions { modules, locations, nodes }: Additions) {
        modules.into_iter().for_each(|module| _ = self.add_module(module));
        locations.into_iter().for_each(|location| _ = self.add_location(location));
        nodes.into_iter().for_each(|(callers, location)| _ = self.push(callers, location));
    }

    /// Copies one stack of another table, with its names, and nothing else.
    pub fn import(&mut self, from: &Self, stack: StackId) -> StackId {
        from.path(stack).into_iter().fold(StackId::EMPTY, |callers, id| {
            let location = from.location(id);
            let module = location.module.map(|id| self.add_module(from.module(id).clone()));
            let location = self.add_location(Location { module, ..location.clone() });
            self.push(callers, location)
        })
    }

    /// About how many bytes it holds, without names.
    pub fn size(&self) -> usize {
        32 * (self.nodes.len() + self.joins.len())
            + 320 * (self.locations.len() + self.modules.len())
    }

    pub fn add_module(&mut self, module: Module) -> ModuleId {
        *self.module_ids.entry(module).or_insert_with_key(|module| {
            self.modules.push(module.clone());
            ModuleId(self.modules.len() as u32 - 1)
        })
    }

    pub fn add_location(&mut self, location: Location) -> LocationId {
        *self.location_ids.entry(location).or_insert_with_key(|location| {
            self.locations.push(location.clone());
            LocationId(self.locations.len() as u32 - 1)
        })
    }

    /// The stack in which `callers` has called `location`.
    pub fn push(&mut self, callers: StackId, location: LocationId) -> StackId {
        *self.node_ids.entry((callers, location)).or_insert_with(|| {
            self.nodes.push((callers, location));
            StackId(self.nodes.len() as u32)
        })
    }

    /// Interns a stack given outermost first.
    pub fn add(&mut self, locations: impl IntoIterator<Item = Location>) -> StackId {
        locations.into_iter().fold(StackId::EMPTY, |callers, location| {
            let location = self.add_location(location);
            self.push(callers, location)
        })
    }

    /// `inner` called from `outer`, such as a kernel stack under a user stack.
    pub fn join(&mut self, outer: StackId, inner: StackId) -> StackId {
        if outer == StackId::EMPTY || inner == StackId::EMPTY {
            return outer.max(inner);
        }
        if let Some(&joined) = self.joins.get(&(outer, inner)) {
            return joined;
        }
        let path = self.path(inner);
        let joined = path.into_iter().fold(outer, |callers, at| self.push(callers, at));
        self.joins.insert((outer, inner), joined);
        joined
    }

    pub fn set_symbols(&mut self, id: LocationId, symbols: Vec<Symbol>) {
        self.locations[id.0 as usize].symbols = symbols;
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.0 as usize]
    }

    /// In the order of their ids, which count from 0.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// In the order of their ids, which count from 0.
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// In the order of their ids, which count from 1. Callers come before callees.
    pub fn nodes(&self) -> &[(StackId, LocationId)] {
        &self.nodes
    }

    /// A stack's callers and innermost location, unless it is empty.
    pub fn split(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        Some(self.nodes[stack.0.checked_sub(1)? as usize])
    }

    /// A stack's locations, innermost first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(self.split(stack), |&(callers, _)| self.split(callers))
            .map(|node| node.1)
    }

    /// A stack's locations, outermost first.
    pub fn path(&self, stack: StackId) -> Vec<LocationId> {
        let mut path: Vec<_> = self.walk(stack).collect();
        path.reverse();
        path
    }

    /// A location's frames, outermost first. There is always at least one.
    pub fn frames_at(&self, id: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        let location = self.location(id);
        let module = location.module.map(|id| self.module(id));
        (0..location.symbols.len().max(1)).map(move |depth| Frame {
            location,
            module,
            symbol: location.symbols.get(depth),
            inlined: depth > 0,
        })
    }

    /// A stack's frames, outermost first.
    pub fn frames(&self, stack: StackId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.path(stack).into_iter().flat_map(|id| self.frames_at(id))
    }

    /// Why the stack is not whole, if it is not.
    pub fn gap(&self, stack: StackId) -> Option<Gap> {
        self.walk(stack).find_map(|id| self.location(id).gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(stacks: &mut Stacks, names: &[&str]) -> StackId {
        stacks.add(names.iter().map(|&name| Location::named(Space::User, name.into())))
    }

    #[test]
    fn a_joined_stack_is_the_stack_of_all_its_frames() {
        let mut stacks = Stacks::default();
        let (outer, inner) = (stack(&mut stacks, &["main", "f"]), stack(&mut stacks, &["g", "h"]));
        assert_eq!(stacks.join(outer, inner), stack(&mut stacks, &["main", "f", "g", "h"]));
        assert_eq!(stacks.join(StackId::EMPTY, inner), inner);
    }

    #[test]
    fn an_imported_stack_brings_its_own_modules_and_no_others() {
        let (mut from, mut to) = (Stacks::default(), Stacks::default());
        let [_, wanted] = ["/other", "/wanted"].map(|path| {
            let module = Some(from.add_module(Module { path: path.into(), build_id: None }));
            from.add([1, 2].map(|at| Location { module, offset: Some(at), ..Location::default() }))
        });
        let imported = to.import(&from, wanted);
        let names: Vec<_> = to.frames(imported).map(|f| f.function().to_string()).collect();
        assert_eq!(names, ["wanted+0x1", "wanted+0x2"]);
        assert_eq!((to.modules().len(), to.nodes().len()), (1, 2));
    }

    #[test]
    fn naming_a_location_keeps_its_id() {
        let mut stacks = Stacks::default();
        let module = stacks.add_module(Module { path: "/lib/libx.so".into(), build_id: None });
        let raw = Location { module: Some(module), offset: Some(0x10), ..Location::default() };
        let id = stacks.add([raw.clone()]);
        let names = |stacks: &Stacks| {
            stacks.frames(id).map(|f| f.function().to_string()).collect::<Vec<_>>()
        };
        assert_eq!(names(&stacks), ["libx.so+0x10"]);
        let symbols =
            ["outer", "inlined"].map(|name| Symbol { function: name.into(), ..Symbol::default() });
        stacks.set_symbols(LocationId(0), symbols.to_vec());
        assert_eq!(names(&stacks), ["outer", "inlined"]);
        assert_eq!(stacks.add([raw]), id);
    }
}
