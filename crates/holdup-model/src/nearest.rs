//! Names in sentences: short lists, and what a name that matched nothing could have meant.

const SUGGESTIONS: usize = 5;
/// Below this similarity a name is no suggestion.
const LEAST_ALIKE: f64 = 0.5;

/// The end of a sentence that lists the most similar names, or nothing. `wanted` may be a glob.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let word = wanted.replace(['*', '?'], "").to_lowercase();
    let alike = |part: &str| strsim::normalized_damerau_levenshtein(&word, part);
    let likeness = |name: &str| {
        let name = stem(name).to_lowercase();
        let last = name.rsplit("::").next().unwrap_or_default();
        let start = name.get(..word.len()).filter(|_| wanted.ends_with('*')).unwrap_or_default();
        let whole = alike(&name);
        // A name that contains the word is a better guess than its length makes it look.
        let inside = if name.contains(&word) { 0.75 + whole / 4.0 } else { 0.0 };
        whole.max(inside).max(0.95 * alike(last).max(alike(start)))
    };
    let mut ranked: Vec<_> = names.into_iter().map(|name| (likeness(name), name)).collect();
    ranked.retain(|&(likeness, _)| likeness >= LEAST_ALIKE);
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then((a.1.len(), a.1).cmp(&(b.1.len(), b.1))));
    ranked.dedup();
    let names: Vec<_> = ranked.iter().take(SUGGESTIONS).map(|ranked| ranked.1).collect();
    if names.is_empty() {
        String::new()
    } else {
        format!("; the nearest names are {}", names.join(", "))
    }
}

/// A few names for a sentence.
pub fn list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    const LISTED: usize = 5;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(LISTED).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_names_come_best_first() {
        let names = ["vfs_write", "vfs_readv", "vfs_read", "__x64_sys_read", "kfree"];
        assert!(nearest("vfs_raed", names).contains(" are vfs_read, vfs_readv"));
        assert!(nearest("sys_read", names).contains(" are __x64_sys_read"));
        assert!(nearest("vsf_*", names).contains("vfs_write"));
        assert_eq!(nearest("zzzzzz", names), "");
    }
}
