//! The settings in force, as `tidegate.yml` would have them.

use std::collections::BTreeSet;

use humantime::format_duration;
use serde_norway::{Mapping, Value};
use tidegate_core::SnapshotMode;
use tidegate_core::text::without_salt;
use tidegate_core::url::without_secrets;

use super::checked::Config;
use crate::options::{CheckpointAddress, OPTIONS, OptionSpec, Secret, Shape};

const HIDDEN: &str = "***";
const SECRETS: [&str; 3] = ["hash-key", "catalog-token", "catalog-credential"];
/// Parts of the names of those of Debezium's properties that hold secrets.
const SECRET_PROPERTIES: [&str; 7] = ["password", "secret", "token", "user.info", "jaas", "keystore.key", "accesskey"];

impl Config {
    pub fn in_force(&self) -> Value {
        let shown = OPTIONS.iter().filter(|spec| !["config", "json"].contains(&spec.name));
        Value::Mapping(shown.filter_map(|spec| Some((spec.name.replace('-', "_").into(), self.shown(spec)?))).collect())
    }

    fn shown(&self, spec: &OptionSpec) -> Option<Value> {
        let text = |text: &str| Value::from(without_secrets(text).replace("${", "$${"));
        let value = match self.options.values.get(spec.name) {
            Some(given) if SECRETS.contains(&spec.name) && Secret::parse(&given.texts.concat()).is_none() => {
                Some(HIDDEN.into())
            }
            Some(given) if spec.shape == Shape::List => Some(given.texts.iter().map(|item| text(item)).collect()),
            Some(given) => Some(text(&given.texts.concat())),
            None => self.default_of(spec.name).map(|default| text(&default)),
        };
        let mut entries = Mapping::new();
        let mut seen = BTreeSet::new();
        for (_, key, given) in
            self.options.entries.iter().filter(|(option, key, _)| *option == spec.name && seen.insert(key))
        {
            let is_secret =
                spec.name == "set" && SECRET_PROPERTIES.iter().any(|word| key.to_lowercase().contains(word));
            let value = if is_secret { HIDDEN.to_owned() } else { given.texts.concat() };
            // A property may list several URLs.
            let urls: Vec<_> = value.replace(", http", ",http").split(",http").map(without_secrets).collect();
            let mut key = without_salt(key);
            while entries.contains_key(text(&key)) {
                key.push('*');
            }
            entries.insert(text(&key), urls.join(",http").replace("${", "$${").into());
        }
        if entries.is_empty() {
            return value;
        }
        entries.extend(value.map(|value| ("default".into(), value)));
        Some(entries.into())
    }

    /// For the options on which a pipeline's behaviour turns, some of whose defaults depend on others.
    fn default_of(&self, option: &str) -> Option<String> {
        Some(match (option, &self.checkpoint) {
            ("checkpoint", CheckpointAddress::Sqlite(path)) => path.display().to_string(),
            ("id", _) => self.id.clone(),
            ("snapshot", _) => {
                if self.selection.snapshot == SnapshotMode::Never { "never" } else { "initial" }.to_owned()
            }
            ("lease", _) => format_duration(self.lease).to_string(),
            ("flush-rows", _) => self.flush.rows.to_string(),
            ("flush-bytes", _) => self.flush.bytes.to_string(),
            ("flush-interval", _) if self.target.is_some() => format_duration(self.flush.interval).to_string(),
            ("adopt", _) => (self.adopt == tidegate_core::Adoption::Anything).to_string(),
            ("log-level", _) => self.log_level.to_string(),
            _ => return None,
        })
    }
}
