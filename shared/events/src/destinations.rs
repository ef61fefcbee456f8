//! Topic and subject names: Debezium's, except that two tables never share one.

use std::collections::HashMap;

use tidegate_core::stored::digest;
use tidegate_core::{TableName, TableSchema, Topics};

use crate::connect::LONGEST_TOPIC;
use crate::transforms::Chain;

pub struct Destinations {
    prefix: String,
    delimiter: String,
    chain: Chain,
    has_warned: bool,
    by_table: HashMap<TableName, String>,
    /// Kafka takes names that differ only in `.` and `_` for the same.
    taken: HashMap<String, TableName>,
}

impl Destinations {
    pub fn new(prefix: &str, delimiter: &str, chain: Chain) -> Self {
        Self {
            prefix: prefix.to_owned(),
            delimiter: delimiter.to_owned(),
            chain,
            has_warned: false,
            by_table: HashMap::new(),
            taken: HashMap::new(),
        }
    }
}

impl Topics for Destinations {
    fn keep(&mut self, table: &TableName, name: &str) {
        let start = legal(&format!("{}{}a", self.prefix, self.delimiter));
        if !name.starts_with(&start[..start.len() - 1]) && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "{table} keeps its topic {name}. Another topic.prefix or topic.delimiter holds only for new tables"
            );
        }
        self.taken.insert(name.replace('.', "_"), table.clone());
        self.by_table.insert(table.clone(), name.to_owned());
    }

    fn choose(&mut self, table: &TableName) -> String {
        if let Some(name) = self.by_table.get(table) {
            return name.clone();
        }
        let mut name = legal(&[self.prefix.as_str(), &table.schema, &table.name].join(&self.delimiter));
        if name.len() > LONGEST_TOPIC || self.taken.contains_key(&name.replace('.', "_")) {
            name = format!("{name:.240}_{:.8}", digest(table.to_string().as_bytes()));
        }
        self.keep(table, &name);
        name
    }

    fn is_outbox(&mut self, table: &TableSchema) -> bool {
        self.chain.has_outbox() && {
            let topic = self.choose(&table.name);
            self.chain.is_outbox(table, topic)
        }
    }
}

/// Debezium replaces each UTF-16 unit. A dot that would leave a subject with an empty token goes too.
fn legal(name: &str) -> String {
    let mut legal = String::new();
    for (at, character) in name.char_indices() {
        match character {
            '.' if !legal.ends_with('.') && at + 1 < name.len() => legal.push('.'),
            'a'..='z' | 'A'..='Z' | '0'..='9' | '-' => legal.push(character),
            _ => legal.push_str(&"_".repeat(character.len_utf16())),
        }
    }
    legal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_token_of_a_subject_is_empty_or_a_wildcard() {
        assert_eq!(Destinations::new("tg", ".", Chain::default()).choose(&TableName::new(".a", "> *.")), "tg._a.____");
    }
}
