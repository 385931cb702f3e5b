//! PATTERN on the command line: what it means, which names it matches, and which it nearly does.

use std::fmt;
use std::str::FromStr;

use wildmatch::WildMatch;

const NEAREST: usize = 5;
/// Below this similarity a name is no suggestion.
const LEAST_ALIKE: f64 = 0.5;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Kernel,
    Module(WildMatch),
    /// Empty for the target's own program.
    File(String),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub place: Place,
    pub glob: String,
    matcher: WildMatch,
    text: String,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, glob) = match (text.split_once(":mod:"), text.split_once(':')) {
            (Some((glob, module)), _) if !glob.contains(':') && !module.contains(':') => {
                // The kernel spells a module's dashes as underscores.
                let module = Place::Module(WildMatch::new(&module.replace('-', "_")));
                (module, if glob.is_empty() { "*" } else { glob })
            }
            (_, Some((_, rest))) if rest.starts_with(':') => {
                return Err(format!("say which program or library it is in: PATH:{text}"));
            }
            (_, Some((path, glob))) => (Place::File(path.into()), glob),
            (_, None) if text.contains('/') => {
                return Err(format!(
                    "say which of its functions: {text}:NAME, or '{text}:*' for all"
                ));
            }
            (_, None) => (Place::Kernel, text),
        };
        if glob.is_empty() {
            return Err("give a function's name, or * for all".into());
        }
        Ok(Self { place, glob: glob.into(), matcher: WildMatch::new(glob), text: text.into() })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A name as its source has it: without the compiler's `.isra.0` and without C++ parameters.
pub fn stem(name: &str) -> &str {
    let Some(close) = name.rfind(')').filter(|&close| !name[close..].contains("::")) else {
        let is_symbol = !name.contains([':', ' ']);
        return name.split('.').next().filter(|s| is_symbol && !s.is_empty()).unwrap_or(name);
    };
    let mut depth = 0;
    let open = name[..=close].bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    &name[..open.unwrap_or(name.len())]
}

/// Whether the compiler made this function from another one.
pub fn is_clone(symbol: &str) -> bool {
    stem(symbol) != symbol
}

impl Pattern {
    pub fn is_glob(&self) -> bool {
        self.glob.contains(['*', '?'])
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matcher.matches(name) || self.matcher.matches(stem(name))
    }

    /// The end of a sentence that lists the most similar names, or nothing.
    pub fn nearest<'a>(&self, names: impl Iterator<Item = &'a str>) -> String {
        let wanted = self.glob.replace(['*', '?'], "").to_lowercase();
        let likeness = |name: &str| {
            let name = stem(name).to_lowercase();
            let alike = |part: &str| strsim::normalized_damerau_levenshtein(&wanted, part);
            let last = name.rsplit("::").next().unwrap_or_default();
            let start = name.get(..wanted.len()).filter(|_| self.is_glob()).unwrap_or_default();
            let whole = alike(&name);
            let inside = if name.contains(&wanted) { 0.75 + whole / 4.0 } else { 0.0 };
            whole.max(inside).max(0.95 * alike(last).max(alike(start)))
        };
        let mut ranked: Vec<_> = names.map(|name| (likeness(name), name)).collect();
        ranked.retain(|&(likeness, _)| likeness >= LEAST_ALIKE);
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then((a.1.len(), a.1).cmp(&(b.1.len(), b.1))));
        ranked.dedup();
        let names: Vec<_> = ranked.iter().take(NEAREST).map(|ranked| ranked.1).collect();
        if names.is_empty() {
            String::new()
        } else {
            format!("; the nearest names are {}", names.join(", "))
        }
    }
}

/// A few names for a sentence.
pub fn list(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(NEAREST).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pattern_says_where_to_look() {
        let parts = |text| (pattern(text).place, pattern(text).glob);
        assert_eq!(parts("vfs_*"), (Place::Kernel, "vfs_*".into()));
        assert_eq!(parts(":mod:dm-crypt"), (Place::Module(WildMatch::new("dm_crypt")), "*".into()));
        assert_eq!(parts("./app:a::mod::f"), (Place::File("./app".into()), "a::mod::f".into()));
        for bad in ["", "shop::add", "./app", "./app:"] {
            assert!(bad.parse::<Pattern>().is_err(), "{bad}");
        }
    }

    #[test]
    fn endings_and_parameters_need_not_be_typed() {
        for (glob, name) in [
            ("find", "find.constprop.0.isra.0"),
            ("find.isra.0", "find.isra.0"),
            ("x:shop::add", "shop::add(int, void (*)(int)) const"),
            ("x:shop::add", "shop::add(int) [clone .isra.0]"),
            ("x:*::operator()", "shop::Less::operator()(int)"),
            ("x:(anonymous namespace)::v", "(anonymous namespace)::v"),
        ] {
            assert!(pattern(glob).matches(name), "{glob} {name}");
        }
        assert!(!pattern("find").matches("find_next"));
    }

    #[test]
    fn near_names_come_best_first() {
        let names = ["vfs_write", "vfs_readv", "vfs_read", "__x64_sys_read", "kfree"];
        let nearest = |text| pattern(text).nearest(names.into_iter());
        assert!(nearest("vfs_raed").starts_with("; the nearest names are vfs_read, vfs_readv"));
        assert!(nearest("sys_read").starts_with("; the nearest names are __x64_sys_read"));
        assert!(nearest("vsf_*").contains("vfs_write"));
        assert_eq!(nearest("zzzzzz"), "");
    }
}
