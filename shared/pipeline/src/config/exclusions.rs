//! The options that keep tables out: `exclude`, `tags` and `policy`.

use std::collections::BTreeMap;

use tidegate_core::text::did_you_mean;
use tidegate_core::{Exclusions, Patterns};

use super::options::{Options, split_list};
use crate::error::ConfigError;

pub fn check(options: &Options) -> Result<Exclusions, ConfigError> {
    let tags = options.parse_entries("tags", |tag, tables| Ok((tag.to_owned(), Patterns::new(split_list(tables)))))?;
    // Of two with the same name, the first wins.
    let tags: BTreeMap<_, _> = tags.into_iter().rev().collect();
    let policy = options.parse_entries("policy", |tag, policy| match policy.to_lowercase().as_str() {
        // A misspelt tag would let its tables through.
        "exclude" if tag != Exclusions::UNTAGGED && !tags.contains_key(tag) => {
            Err(format!("no tag is named `{tag}`.{}", did_you_mean(tag, tags.keys().map(String::as_str))))
        }
        choice @ ("include" | "exclude") => Ok((tag.to_owned(), choice == "exclude")),
        _ => Err(format!("the policy for `{tag}` is `{policy}`, which is neither include nor exclude")),
    })?;
    let policy: BTreeMap<_, _> = policy.into_iter().rev().collect();
    let excluded_tags = policy.into_iter().filter_map(|(tag, is_excluded)| is_excluded.then_some(tag)).collect();
    Ok(Exclusions { patterns: Patterns::new(options.list("exclude")), tags, excluded_tags })
}
