//! Small helpers for messages.

/// " Did you mean `x`?" for the candidate that `word` most likely misspells, or nothing.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.75 => format!(" Did you mean `{nearest}`?"),
        _ => String::new(),
    }
}

/// Debezium's hash of a column has its salt in the property's name. This is the name as it may be shown.
pub fn without_salt(property: &str) -> String {
    property.split_once(".salt.").map_or_else(|| property.to_owned(), |(start, _)| format!("{start}.salt.***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_word_is_suggested() {
        assert_eq!(did_you_mean("tabels", ["target", "tables"]), " Did you mean `tables`?");
        assert_eq!(did_you_mean("zzz", ["target", "tables"]), "");
    }
}
