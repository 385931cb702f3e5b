//! How CPython shows in a stack.

use crate::Frame;

/// The module of the frames of Python code.
pub const MODULE: &str = "[python]";

/// Whether a path is that of `python3.12`, `libpython3.12.so.1.0` or the like.
pub fn is_interpreter_file(path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or_default();
    let version = file.strip_prefix("lib").unwrap_or(file).strip_prefix("python");
    version.is_some_and(|rest| rest.chars().next().is_none_or(|first| first.is_ascii_digit()))
}

impl Frame<'_> {
    pub fn is_python(&self) -> bool {
        self.location.gap.is_none() && self.module.is_some_and(|it| it.path.as_str() == MODULE)
    }

    /// Whether it is native code of the interpreter, or of a module that comes with it.
    pub fn is_python_interpreter(&self) -> bool {
        let path = self.module.map_or("", |module| module.path.as_str());
        is_interpreter_file(path) || path.contains("/lib-dynload/")
    }

    /// Whether it is Python code of the standard library.
    pub fn is_python_library(&self) -> bool {
        let file = self.symbol.and_then(|it| it.file.as_ref()).map_or("", |file| file.as_str());
        let is_installed = file.contains("/lib/python3.") || file.contains("/lib64/python3.");
        self.is_python()
            && (file.starts_with("<frozen ") || is_installed && !file.contains("-packages/"))
    }
}
