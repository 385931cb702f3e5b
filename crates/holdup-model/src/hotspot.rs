//! How a JVM's frames are told from others.

use crate::Frame;

/// The module of every Java method, whether it was interpreted, compiled or inlined.
pub const JAVA_METHODS: &str = "[java]";
/// The module of the other code that a JVM generates.
pub const JVM_STUBS: &str = "[jvm]";

const LIBRARIES: [&str; 8] = [
    "libjvm.so",
    "libjli.so",
    "libjava.so",
    "libnio.so",
    "libnet.so",
    "libzip.so",
    "libjimage.so",
    JVM_STUBS,
];
const PACKAGES: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];

impl Frame<'_> {
    /// Whether it is a part of the JVM or of its class library, or a lambda's generated wrapper.
    pub fn is_the_jdks(&self) -> bool {
        let Some(path) = self.module.map(|module| module.path.as_str()) else { return false };
        match self.symbol.filter(|_| path == JAVA_METHODS).map(|it| it.function.as_str()) {
            Some(method) => {
                PACKAGES.iter().any(|it| method.starts_with(it)) || method.contains("$$Lambda")
            }
            None => LIBRARIES.contains(&path.rsplit('/').next().unwrap_or(path)),
        }
    }
}
