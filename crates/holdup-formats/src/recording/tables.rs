//! Modules, locations and stacks as records, and back. Each is numbered by its place in the file.

use holdup_model::{Gap, Location, LocationId, Module, ModuleId, Space, StackId, Stacks, Symbol};

use super::tag;
use super::wire::{Decoder, Encoder, Parsed};

/// A gap's number is its place here.
const GAPS: [Option<Gap>; 4] = [None, Some(Gap::Cut), Some(Gap::Broken), Some(Gap::Lost)];
const MAX_INLINED: usize = 128;
const MAX_DEPTH: u16 = 2048;

impl Encoder {
    pub fn module(&mut self, module: &Module) {
        let build_id = module.build_id.as_deref().unwrap_or_default();
        self.tag(tag::MODULE).text(module.path.as_str()).blob(build_id);
    }

    /// The file has `earlier` modules before those of the location's table.
    pub fn location(&mut self, location: &Location, earlier: u32) {
        let gap = GAPS.iter().take_while(|&&gap| gap != location.gap).count();
        if location.guessed {
            self.tag(tag::GUESSED).blob(&[]);
        }
        self.tag(tag::LOCATION).number(location.space == Space::Kernel).number(gap as u64);
        self.maybe(location.module.map(|module| module.0 + earlier)).maybe(location.offset);
        self.symbols(&location.symbols);
    }

    pub fn late_name(&mut self, location: u32, symbols: &[Symbol]) {
        self.tag(tag::LATE_NAME).number(location).symbols(symbols);
    }

    fn symbols(&mut self, symbols: &[Symbol]) {
        let symbols = &symbols[..symbols.len().min(MAX_INLINED)];
        self.number(symbols.len() as u64);
        for Symbol { function, offset, file, line } in symbols {
            self.text(function.as_str()).maybe(*offset).maybe_text(file.as_ref()).maybe(*line);
        }
    }

    pub fn stack(&mut self, callers: u32, location: u32) {
        self.tag(tag::STACK).number(callers).number(location);
    }
}

/// From the file's numbers to the ids of a `Stacks`, which may hold other files' too.
pub(super) struct Tables {
    modules: Vec<ModuleId>,
    locations: Vec<LocationId>,
    /// With their depths.
    stacks: Vec<(StackId, u16)>,
    /// A `GUESSED` record has come, and its location has not.
    pub next_is_guessed: bool,
}

fn defined<T: Copy>(table: &[T], number: u32) -> Parsed<T> {
    table.get(number as usize).copied().ok_or("a record refers to one that has not come")
}

impl Tables {
    pub fn new() -> Self {
        Self {
            modules: Vec::new(),
            locations: Vec::new(),
            stacks: vec![(StackId::EMPTY, 0)],
            next_is_guessed: false,
        }
    }

    pub fn stack(&self, number: u32) -> Parsed<StackId> {
        Ok(defined(&self.stacks, number)?.0)
    }

    pub fn add_module(&mut self, from: &mut Decoder<'_>, stacks: &mut Stacks) -> Parsed<()> {
        let path = from.text()?;
        let build_id = Some(from.blob()?).filter(|id| !id.is_empty()).map(Into::into);
        self.modules.push(stacks.add_module(Module { path, build_id }));
        Ok(())
    }

    pub fn add_location(&mut self, from: &mut Decoder<'_>, stacks: &mut Stacks) -> Parsed<()> {
        let space = if from.number()? == 0 { Space::User } else { Space::Kernel };
        let gap = *GAPS.get(from.small()? as usize).ok_or("a stack's gap is unknown")?;
        let module =
            from.maybe_small()?.map(|number| defined(&self.modules, number)).transpose()?;
        let offset = from.maybe()?;
        let symbols = symbols(from)?;
        let guessed = std::mem::take(&mut self.next_is_guessed);
        let location = Location { space, module, offset, address: None, symbols, gap, guessed };
        self.locations.push(stacks.add_location(location));
        Ok(())
    }

    pub fn add_late_name(&self, from: &mut Decoder<'_>, stacks: &mut Stacks) -> Parsed<()> {
        stacks.set_symbols(defined(&self.locations, from.small()?)?, symbols(from)?);
        Ok(())
    }

    pub fn add_stack(&mut self, from: &mut Decoder<'_>, stacks: &mut Stacks) -> Parsed<()> {
        let (callers, depth) = defined(&self.stacks, from.small()?)?;
        let location = defined(&self.locations, from.small()?)?;
        if depth == MAX_DEPTH {
            return Err("a stack is more than 2048 calls deep");
        }
        self.stacks.push((stacks.push(callers, location), depth + 1));
        Ok(())
    }
}

fn symbols(from: &mut Decoder<'_>) -> Parsed<Vec<Symbol>> {
    let count = from.small()? as usize;
    if count > MAX_INLINED {
        return Err("a location has more than 128 functions");
    }
    let symbol = |_| {
        Ok(Symbol {
            function: from.text()?,
            offset: from.maybe()?,
            file: from.maybe_text()?,
            line: from.maybe_small()?,
        })
    };
    (0..count).map(symbol).collect()
}
