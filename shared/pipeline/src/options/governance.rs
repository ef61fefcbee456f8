//! The options that keep tables and columns in.

use std::collections::BTreeMap;

use tidegate_core::rules::{ColumnRule, ColumnRules, HashKey};
use tidegate_core::text::did_you_mean;
use tidegate_core::{Exclusions, Patterns};

use super::given::{Options, split_list};
use super::secret::{Secret, TextOrSecret};
use super::values::switch;
use crate::error::ConfigError;

pub fn exclusions(options: &Options) -> Result<Exclusions, ConfigError> {
    let tags = options.parse_entries("tags", |tag, tables| Ok((tag.to_owned(), Patterns::new(split_list(tables)))))?;
    // Of two with the same name, the first wins.
    let tags: BTreeMap<_, _> = tags.into_iter().rev().collect();
    let has_registry = options.values.contains_key("registry");
    let is_known = |wanted: &str| {
        wanted == Exclusions::UNTAGGED
            || tags.keys().any(|tag| Exclusions::is_tag(tag, wanted))
            || has_registry && wanted.contains(':')
    };
    let policy = options.parse_entries("policy", |tag, policy| match policy.to_lowercase().as_str() {
        // A misspelt tag would let its tables through.
        "exclude" if !is_known(tag) => {
            Err(format!("no tag is named `{tag}`.{}", did_you_mean(tag, tags.keys().map(String::as_str))))
        }
        choice @ ("include" | "exclude") => Ok((tag.to_owned(), choice == "exclude")),
        _ => Err(format!("the policy for `{tag}` is `{policy}`, which is neither include nor exclude")),
    })?;
    let policy: BTreeMap<_, _> = policy.into_iter().rev().collect();
    let excluded_tags: Vec<_> =
        policy.into_iter().filter_map(|(tag, is_excluded)| is_excluded.then_some(tag)).collect();
    let (required_tags, is_strict) = (options.list("required-tags"), options.parse("strict", switch)?.unwrap_or(false));
    Ok(Exclusions {
        lists: Default::default(),
        patterns: Patterns::new(options.list("exclude")),
        uses_registry: has_registry && (is_strict || !required_tags.is_empty() || !excluded_tags.is_empty()),
        tags,
        excluded_tags,
        required_tags,
        is_strict,
        registered: None,
    })
}

/// The rules, with their key or else the secret that holds it.
pub fn column_rules(options: &Options) -> Result<(ColumnRules, Option<Secret>), ConfigError> {
    let mut rules = ColumnRules::new(options.parse_entries("columns", ColumnRule::parse)?);
    match options.parse("hash-key", TextOrSecret::parse)? {
        Some(TextOrSecret::Secret(secret)) => return Ok((rules, Some(secret))),
        Some(TextOrSecret::Text(text)) => rules.key = Some(HashKey::new(text.as_bytes())),
        None => {}
    }
    Ok((rules, None))
}
