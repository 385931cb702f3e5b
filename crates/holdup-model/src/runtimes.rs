//! The modules that an interpreter's frames are given, and how its files are known.

use crate::Frame;

/// The module of the frames of Python code.
pub const PYTHON_CODE: &str = "[python]";
/// The module of every Java method, whether it was interpreted, compiled or inlined.
pub const JAVA_METHODS: &str = "[java]";
/// The module of the other code that a JVM generates.
pub const JVM_STUBS: &str = "[jvm]";

/// Whether a path is that of `python3.12`, `libpython3.12.so.1.0` or the like.
pub fn is_python_interpreter(path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or_default();
    let version = file.strip_prefix("lib").unwrap_or(file).strip_prefix("python");
    version.is_some_and(|rest| rest.chars().next().is_none_or(|first| first.is_ascii_digit()))
}

impl Frame<'_> {
    pub fn is_python(&self) -> bool {
        self.module.is_some_and(|module| module.path.as_str() == PYTHON_CODE)
    }
}
