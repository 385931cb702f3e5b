//! PATTERN on the command line: what it means, and which names it matches.

use std::fmt;
use std::str::FromStr;

use holdup_model::stem;
use wildmatch::WildMatch;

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

/// Whether the compiler made this function from another one.
pub fn is_clone(symbol: &str) -> bool {
    stem(symbol) != symbol
}

impl Pattern {
    pub fn is_glob(&self) -> bool {
        self.glob.contains(['*', '?'])
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_whole(name) || self.matches_whole(stem(name))
    }

    pub fn matches_whole(&self, name: &str) -> bool {
        self.matcher.matches(name)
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
}
