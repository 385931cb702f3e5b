//! Finding the symbols of the kernel that a perf.data was recorded on, and of no other.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, ensure};
use holdup_formats::perf_data::{KernelImage, SymbolFinder};
use holdup_model::KernelSymbols;

/// From the file that the user names, else from the running kernel if it is the same build.
pub fn finder(given: Option<&Path>) -> Result<SymbolFinder> {
    let read = |path: &Path| -> Result<_> {
        let text =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let has_symbols = !KernelSymbols::parse(text.clone()).is_empty();
        ensure!(has_symbols, "{} has no addresses; copy /proc/kallsyms as root", path.display());
        Ok(text)
    };
    let given = given.map(read).transpose()?;
    // The kernel is slow to list its symbols, so it does that while the file is being read.
    let read_running = || fs::read_to_string("/proc/kallsyms").ok().map(KernelSymbols::parse);
    let ahead = Mutex::new(
        given.is_none().then(|| thread::Builder::new().spawn(read_running).ok()).flatten(),
    );
    Ok(Arc::new(move |image| {
        let running = || match ahead.lock().ok()?.take() {
            Some(reading) => reading.join().ok()?,
            None => read_running(),
        };
        let symbols =
            given.clone().map(KernelSymbols::parse).or_else(|| is_running(image).then(running)?);
        symbols.and_then(|symbols| moved(symbols, image)).unwrap_or_default()
    }))
}

fn is_running(image: &KernelImage) -> bool {
    let notes = || fs::read("/sys/kernel/notes").ok();
    match image.build_id.as_deref().filter(|id| !id.is_empty()).zip(notes()) {
        Some((id, notes)) => notes.windows(id.len()).any(|window| window == id),
        None => rustix::system::uname().release().to_bytes() == image.release.as_bytes(),
    }
}

/// Another boot loads the kernel elsewhere as a whole, and its modules each at a place of their own.
fn moved(
    symbols: KernelSymbols,
    KernelImage { anchor: (name, recorded), .. }: &KernelImage,
) -> Option<KernelSymbols> {
    let now = symbols.iter().find(|symbol| symbol.name == name)?.address;
    if now == *recorded {
        return Some(symbols);
    }
    let mut text = String::new();
    for symbol in symbols.iter().filter(|symbol| symbol.module.is_none() && *recorded != 0) {
        let address = symbol.address.wrapping_sub(now).wrapping_add(*recorded);
        let _ = writeln!(
            text,
            "{address:x} {} {}",
            if symbol.is_function { 't' } else { 'd' },
            symbol.name
        );
    }
    Some(KernelSymbols::parse(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_boots_symbols_are_moved_and_its_modules_dropped() {
        let symbols =
            KernelSymbols::parse("1000 T _text\n1000 T f\n1100 t g\n1200 t m\t[mod]\n".into());
        let image = KernelImage {
            release: String::new(),
            build_id: None,
            anchor: ("_text".into(), 0x9000),
        };
        let symbols = moved(symbols, &image).unwrap();
        let names =
            [0x1100, 0x9001, 0x9201].map(|address| symbols.lookup(address).map(|found| found.name));
        assert_eq!(names, [None, Some("f"), Some("g")]);
    }
}
