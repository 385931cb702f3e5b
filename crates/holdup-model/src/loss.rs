//! What a report lacks. Every source counts it and every report shows it.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// Events that were dropped, as far as the source counts them.
    pub events: u64,
    /// Whatever else the reader must know to trust the report, as whole sentences.
    pub notes: Vec<String>,
}

impl Loss {
    /// Adds a sentence, once. Foreign text in it must come through `Name`'s `Display`.
    pub fn note(&mut self, sentence: impl Into<String>) {
        let sentence = sentence.into();
        if !self.notes.contains(&sentence) {
            self.notes.push(sentence);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        other.notes.into_iter().for_each(|note| self.note(note));
    }
}
