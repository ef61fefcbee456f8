//! What keeps a table out although `tables` names it: its name, its tags, or a tag that it lacks.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::text::did_you_mean;
use crate::{Advice, NameLists, Patterns, TableName};

/// A tag is a word, or `key:value`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exclusions {
    pub patterns: Patterns,
    pub tags: BTreeMap<String, Patterns>,
    /// The tags whose policy is `exclude`.
    pub excluded_tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_tags: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_strict: bool,
    /// Whether the access registry has a say. What it said is not stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_registry: bool,
    #[serde(skip)]
    pub registered: Option<Registered>,
    #[serde(default, skip_serializing_if = "TableLists::is_empty")]
    pub lists: TableLists,
}

/// Debezium's include and exclude lists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableLists {
    /// Or MongoDB's databases.
    pub schemas: NameLists,
    /// As `schema.table`.
    pub tables: NameLists,
    /// The signal table, which is captured whatever the lists say.
    pub signals: Option<String>,
}

impl TableLists {
    pub fn is_empty(&self) -> bool {
        self.schemas.is_empty() && self.tables.is_empty()
    }

    fn allow(&self, table: &TableName) -> bool {
        if self.is_empty() {
            return true;
        }
        let name = table.unquoted();
        self.schemas.allow(&table.schema) && self.tables.allow(&name)
            || self.signals.as_ref().is_some_and(|signals| signals.eq_ignore_ascii_case(&name))
    }
}

/// Each table's tags in the access registry.
#[derive(Clone)]
pub struct Registered {
    look_up: Arc<dyn Fn(&TableName) -> Tags + Send + Sync>,
    /// A table keeps its first answer, so that no override expires in mid-window.
    answers: Arc<Mutex<BTreeMap<TableName, Tags>>>,
}

type Tags = BTreeMap<String, String>;

impl Registered {
    pub fn new(look_up: impl Fn(&TableName) -> Tags + Send + Sync + 'static) -> Self {
        Self { look_up: Arc::new(look_up), answers: Arc::default() }
    }

    pub fn asked(&self) -> Vec<TableName> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
    }

    fn tags_of(&self, table: &TableName) -> Tags {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        answers.entry(table.clone()).or_insert_with(|| (self.look_up)(table)).clone()
    }
}

impl fmt::Debug for Registered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Registered")
    }
}

impl Exclusions {
    /// In a policy, stands for the tables that have no tag.
    pub const UNTAGGED: &str = "untagged";

    /// Whether `tag` is `wanted`, or a value of it.
    pub fn is_tag(tag: &str, wanted: &str) -> bool {
        [Some(tag), tag.split_once(':').map(|(key, _)| key)]
            .into_iter()
            .flatten()
            .any(|it| it.eq_ignore_ascii_case(wanted))
    }

    pub fn tags_of(&self, table: &TableName) -> Vec<String> {
        let configured = self.tags.iter().filter(|(_, patterns)| patterns.matches(table)).map(|(tag, _)| tag.clone());
        let registered = self.registered.iter().flat_map(|registry| registry.tags_of(table));
        configured.chain(registered.map(|(key, value)| format!("{key}:{value}"))).collect()
    }

    /// Why the table is left out, if it is.
    pub fn reason(&self, table: &TableName) -> Option<String> {
        self.refusal(table).or_else(|| self.hold(table))
    }

    /// The same, where the table has been ruled out on purpose.
    pub fn refusal(&self, table: &TableName) -> Option<String> {
        if self.patterns.matches(table) {
            return Some("explicit exclude".to_owned());
        }
        if !self.lists.allow(table) {
            return Some("the include and exclude lists leave it out".to_owned());
        }
        let tags = if self.excluded_tags.is_empty() { Vec::new() } else { self.tags_of(table) };
        let applies = |wanted: &&String| {
            tags.iter().any(|tag| Self::is_tag(tag, wanted)) || tags.is_empty() && *wanted == Self::UNTAGGED
        };
        self.excluded_tags.iter().find(applies).map(|tag| format!("policy:{tag}"))
    }

    /// Why the table is held back until the configuration is clearer about it, if it is.
    pub fn hold(&self, table: &TableName) -> Option<String> {
        let lack = || self.is_strict.then(|| self.lack(table)).flatten();
        self.misreading(table).or_else(|| Some(format!("strict mode holds it back: {}", lack()?)))
    }

    /// The same, where a pattern that keeps tables out was probably meant for it.
    pub fn misreading(&self, table: &TableName) -> Option<String> {
        let is_excluded = |tag: &str| self.excluded_tags.iter().any(|wanted| Self::is_tag(tag, wanted));
        let of_tags = self.tags.iter().filter(|(tag, _)| is_excluded(tag)).map(|(_, patterns)| patterns);
        let (text, glob) = [&self.patterns].into_iter().chain(of_tags).find_map(|it| it.matching_as_regex(table))?;
        Some(format!(
            "it is held back: `{text}` would leave it out as a regular expression, but patterns are globs. Did you \
             mean `{glob}`?"
        ))
    }

    /// The patterns that exclude or tag none of the source's `tables`.
    pub fn idle_patterns<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone) -> Vec<Advice> {
        let describe = |text: &str, purpose: &str| {
            let spelling = |table: &TableName| if text.contains('.') { table.to_string() } else { table.name.clone() };
            let names: Vec<_> = tables.clone().map(spelling).collect();
            let hint = did_you_mean(text, names.iter().map(String::as_str));
            let problem = format!("no table is named {text}, so that pattern {purpose} nothing");
            Advice::new(problem, format!("Correct or remove it.{hint}"))
        };
        let purposes = self.tags.values().map(|patterns| (patterns, "tags")).chain([(&self.patterns, "excludes")]);
        let idle = purposes.flat_map(|(patterns, purpose)| {
            patterns.unmatched(tables.clone()).into_iter().map(move |text| (text, purpose))
        });
        idle.map(|(text, purpose)| describe(text, purpose)).collect()
    }

    /// Names a required tag that the table lacks. In strict mode with none required, it needs any one.
    pub fn lack(&self, table: &TableName) -> Option<String> {
        if self.required_tags.is_empty() {
            return (self.is_strict && self.tags_of(table).is_empty()).then(|| "it has no tag".to_owned());
        }
        let tags = self.tags_of(table);
        let lacking = self.required_tags.iter().find(|wanted| !tags.iter().any(|tag| Self::is_tag(tag, wanted)))?;
        Some(format!("it lacks the required tag `{lacking}`"))
    }
}
