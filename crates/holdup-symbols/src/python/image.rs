//! Whether a file holds CPython, and where in it the interpreter's parts are.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::Sym64;
use object::read::elf::Sym;
use rustc_hash::FxHashMap;

use super::Layout;
use crate::elf::Elf;

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
const FINAL_RELEASE: u8 = 0xf0;
/// The evaluator is far smaller in any honest file.
const LARGEST_EVALUATOR: u64 = 1 << 20;

pub(crate) enum Image {
    Known(Known),
    /// With what is known of it, such as "Python 3.15".
    Unknown(String),
}

/// The addresses are the file's own.
pub(crate) struct Known {
    pub runtime: u64,
    pub code_type: u64,
    pub layout: Layout,
    /// The compiler splits the function into parts.
    pub evaluator: Vec<Range<u64>>,
}

type Symbols = FxHashMap<String, Range<u64>>;

impl Image {
    pub fn of(elf: &Elf) -> Option<Self> {
        let mut symbols = python_symbols(elf, ".dynsym", ".dynstr").unwrap_or_default();
        // Other programs are spared a reading of their whole symbol table.
        if !symbols.contains_key("Py_GetVersion") && elf.section_addresses(".PyRuntime").is_none() {
            return None;
        }
        symbols.extend(python_symbols(elf, ".symtab", ".strtab").unwrap_or_default());
        let has = |name| symbols.contains_key(name);
        let version = symbols.get("Py_Version").and_then(|at| elf.code::<4>(at.start));
        let minor = match version {
            Some([level, _, minor, 3]) if level == FINAL_RELEASE => minor,
            Some([.., minor, major]) => {
                return Some(Self::Unknown(format!("a preview of Python {major}.{minor}")));
            }
            // These two are told by what each added to the C interface.
            None if has("Py_NewRef") => 10,
            None if has("PyCMethod_New") => 9,
            None if has("Py_GetVersion") => {
                return Some(Self::Unknown("a Python before 3.9".into()));
            }
            None => return Some(Self::Unknown("a Python without symbols".into())),
        };
        let unknown = || Self::Unknown(format!("this build of Python 3.{minor}"));
        Some(Known::of(elf, &symbols, minor).map_or_else(unknown, Self::Known))
    }
}

impl Known {
    fn of(elf: &Elf, symbols: &Symbols, minor: u8) -> Option<Self> {
        // Before 3.13, a build that traces references has a longer header on every object.
        if minor < 13 && symbols.contains_key("_Py_PrintReferences") {
            return None;
        }
        let runtime = symbols.get("_PyRuntime")?.start;
        let word = |index: u64| elf.code(runtime.checked_add(index * 8)?).map(u64::from_le_bytes);
        let layout = Layout::of(minor)?.as_published(word)?;
        let is_part = |name: &str| name.split('.').next() == Some(EVALUATOR);
        let mut evaluator: Vec<_> =
            symbols.iter().filter(|it| is_part(it.0)).map(|it| it.1.clone()).collect();
        let main = symbols.get(EVALUATOR)?;
        // Compilers for arm64 leave it in one piece.
        if elf.section_addresses(".symtab").is_none() && !elf.is_arm64() {
            evaluator.extend(cold_part(elf, main));
        }
        Some(Self { runtime, code_type: symbols.get("PyCode_Type")?.start, layout, evaluator })
    }
}

fn python_symbols(elf: &Elf, table: &str, strings: &str) -> Option<Symbols> {
    let (table, strings) = (elf.section(table).filter(|_| elf.is_64())?, elf.section(strings)?);
    let count = table.len() / size_of::<Sym64<Le>>();
    let (symbols, _) = object::pod::slice_from_bytes::<Sym64<Le>>(&table, count).ok()?;
    let named = |symbol: &Sym64<Le>| {
        let text = strings.get(symbol.st_name(Le) as usize..)?;
        (text.starts_with(b"Py") || text.starts_with(b"_Py")).then_some(())?;
        let name = str::from_utf8(&text[..text.iter().take(64).position(|&it| it == 0)?]).ok()?;
        let start = symbol.st_value(Le);
        Some((name.to_owned(), start..start.checked_add(symbol.st_size(Le))?))
    };
    Some(symbols.iter().filter(|symbol| !symbol.is_undefined(Le)).filter_map(named).collect())
}

/// A stripped file has no symbol for the evaluator's seldom used part. Hundreds of conditional
/// jumps lead into it, whereas bytes that only look like such a jump lead anywhere.
fn cold_part(elf: &Elf, main: &Range<u64>) -> Option<Range<u64>> {
    const WIDEST_GAP: u64 = 2048;
    const FEWEST_JUMPS: usize = 16;
    let mut code = elf.rest_of_segment(main.start)?;
    code.truncate((main.end - main.start).min(LARGEST_EVALUATOR) as usize);
    let target = |(at, bytes): (usize, &[u8])| match *bytes {
        [0x0f, 0x80..=0x8f, a, b, c, d] => {
            let next = main.start.wrapping_add(at as u64 + 6);
            next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
        }
        _ => None,
    };
    let mut targets: Vec<_> =
        code.windows(6).enumerate().filter_map(target).filter(|it| !main.contains(it)).collect();
    targets.sort_unstable();
    targets.dedup();
    let densest = targets.chunk_by(|a, b| b - a <= WIDEST_GAP).max_by_key(|run| run.len())?;
    (densest.len() >= FEWEST_JUMPS).then(|| densest[0]..densest[densest.len() - 1])
}
