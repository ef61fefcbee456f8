//! Names and globs for tables.

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::TableName;

const LARGEST_REGEX_BYTES: usize = 64 << 10;

/// Names or globs (`*`, `?`), case-sensitive. One with a dot matches `schema.table`; one without, a table in any schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    glob: WildMatch,
    /// Its other reading, if it is written like the regular expressions that Debezium takes.
    regex: Option<Regex>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Pattern {
    fn new(text: String) -> Self {
        let regex = looks_like_a_regex(&text).then(|| {
            RegexBuilder::new(&format!("^(?:{text})$")).case_insensitive(true).size_limit(LARGEST_REGEX_BYTES).build()
        });
        Self { glob: WildMatch::new(&text), regex: regex.and_then(Result::ok), text }
    }

    fn matches(&self, table: &TableName) -> bool {
        match self.text.contains('.') {
            true => self.glob.matches(&table.unquoted()) || self.glob.matches(&table.to_string()),
            false => self.glob.matches(&table.name),
        }
    }

    /// The glob that was probably meant, or else the table's own name.
    fn glob_for(&self, table: &TableName) -> String {
        let plain = self.text.trim_start_matches('^').trim_end_matches('$');
        let glob = plain.replace(".*", "*").replace(".+", "*").replace('\\', "");
        if Self::new(glob.clone()).matches(table) { glob } else { table.to_string() }
    }
}

/// `audit.*` is a glob for a schema. `public.audit.*` and `audit_.*` are not.
fn looks_like_a_regex(text: &str) -> bool {
    let repeats_any = |(at, _)| {
        let before: &str = &text[..at];
        before.is_empty() || before.contains('.') || before.ends_with(['_', '-'])
    };
    text.contains(['\\', '+', '|', '(', '[', '^', '$']) || text.match_indices(".*").any(repeats_any)
}

impl From<Vec<String>> for Patterns {
    fn from(texts: Vec<String>) -> Self {
        Self::new(texts)
    }
}

impl From<Patterns> for Vec<String> {
    fn from(patterns: Patterns) -> Self {
        patterns.texts()
    }
}

impl Patterns {
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(patterns.into_iter().map(Into::into).map(Pattern::new).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> Vec<String> {
        self.0.iter().map(|pattern| pattern.text.clone()).collect()
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.0.iter().any(|pattern| pattern.matches(table))
    }

    /// Whether a name that is no glob matches it.
    pub fn spells_out(&self, table: &TableName) -> bool {
        self.0.iter().any(|pattern| !pattern.text.contains(['*', '?']) && pattern.matches(table))
    }

    /// A pattern that matches `table` only as a regular expression, and the glob to write instead.
    pub fn matching_as_regex(&self, table: &TableName) -> Option<(&str, String)> {
        let matches = |regex: &Regex| regex.is_match(&table.unquoted()) || regex.is_match(&table.name);
        let pattern = self.0.iter().find(|pattern| pattern.regex.as_ref().is_some_and(matches))?;
        (!self.matches(table)).then(|| (pattern.text.as_str(), pattern.glob_for(table)))
    }

    /// The patterns that match none of `tables`: usually typing mistakes.
    pub fn unmatched<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone) -> Vec<&str> {
        let unmatched = self.0.iter().filter(|pattern| !tables.clone().any(|table| pattern.matches(table)));
        unmatched.map(|pattern| pattern.text.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_without_a_dot_matches_in_any_schema() {
        let patterns = Patterns::new(["orders", "audit.*", "public.dot.ted"]);
        assert!(patterns.matches(&TableName::new("sales", "orders")));
        assert!(patterns.matches(&TableName::new("audit", "log")));
        assert!(patterns.matches(&TableName::new("public", "dot.ted")));
        assert!(!patterns.matches(&TableName::new("public", "Orders")));
        assert!(!patterns.matches(&TableName::new("orders", "lines")));
    }

    #[test]
    fn a_regular_expression_is_answered_with_its_glob_and_a_glob_is_left_alone() {
        let meant = |text: &str| {
            Patterns::new([text]).matching_as_regex(&TableName::new("public", "secret_a")).map(|(_, glob)| glob)
        };
        assert_eq!(meant("public.secret_.*").as_deref(), Some("public.secret_*"));
        assert_eq!(meant(r"^public\.secret_.+$").as_deref(), Some("public.secret_*"));
        assert_eq!(meant("secret_.*").as_deref(), Some("secret_*"));
        assert_eq!(meant("public.(secret_a|b)").as_deref(), Some("public.secret_a"));
        for glob in ["pub.*", "public.secret_*", "public.secret_ab*", "public.(", "public.other_.*"] {
            assert_eq!(meant(glob), None, "{glob}");
        }
    }
}
