//! What a name that matched nothing could have meant.

const SUGGESTIONS: usize = 5;

/// The most similar names first.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    // A name that contains the word is a better guess than its length makes it look.
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(wanted, name)
            + f64::from(u8::from(name.contains(wanted))) / 2.0
    };
    let mut scored: Vec<_> = names.map(|name| (likeness(name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect()
}
