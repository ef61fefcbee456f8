//! Another tool's YAML. It notes which keys are asked for, so that the rest can be warned of.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_norway::Value;
use tidegate_core::text::did_you_mean;

use super::address::AwsPlace;
use super::file::scalar;
use super::given::Options;
use super::values::switch;
use crate::error::ConfigError;

type Result<T> = std::result::Result<T, ConfigError>;

pub struct Document {
    path: String,
    value: Value,
    asked: RefCell<BTreeSet<String>>,
}

/// A place in a document. One that is absent, or empty, reads as not set.
pub struct Node<'a> {
    document: &'a Document,
    key: String,
    value: &'a Value,
}

impl Document {
    pub fn parse(text: &str, path: &str) -> Result<Self> {
        let bad = |cause: serde_norway::Error| ConfigError::BadFile { path: path.to_owned(), cause: cause.to_string() };
        let mut value: Value = serde_norway::from_str(text.trim_start_matches('\u{feff}')).map_err(bad)?;
        // One pass leaves the merge keys of what it has merged in.
        loop {
            let before = value.clone();
            value.apply_merge().map_err(bad)?;
            if value == before {
                return Ok(Self { path: path.to_owned(), value, asked: RefCell::default() });
            }
        }
    }

    pub fn has(&self, keys: &[&str]) -> bool {
        keys.iter().try_fold(&self.value, |value, key| value.get(key)).is_some()
    }

    pub fn root(&self) -> Node<'_> {
        Node { document: self, key: String::new(), value: &self.value }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        self.root().find_unasked(&mut warnings);
        warnings
    }
}

impl<'a> Node<'a> {
    fn child(&self, name: &str, value: &'a Value) -> Self {
        let key = if self.key.is_empty() { name.to_owned() } else { format!("{}.{name}", self.key) };
        Self { document: self.document, key, value }
    }

    fn asked(self) -> Self {
        self.document.asked.borrow_mut().insert(self.key.clone());
        self
    }

    pub fn origin(&self) -> String {
        format!("`{}` in {}", self.key, self.document.path)
    }

    pub fn invalid(&self, reason: impl Into<String>) -> ConfigError {
        ConfigError::Invalid { origin: self.origin(), reason: reason.into() }
    }

    pub fn get(&self, name: &str) -> Result<Self> {
        match self.value {
            Value::Mapping(_) | Value::Null => Ok(self.child(name, &self.value[name]).asked()),
            _ => Err(self.invalid("it needs keys beneath it")),
        }
    }

    /// For keys that the tool takes and that have no effect here.
    pub fn pass_over(&self, names: &[&str]) -> Result<()> {
        for name in names {
            let node = self.get(name)?;
            if node.value.is_mapping() {
                node.entries()?;
            }
        }
        Ok(())
    }

    pub fn entries(&self) -> Result<Vec<(String, Self)>> {
        let entry = |(key, value)| {
            let name = scalar(key).map_err(|reason| self.invalid(reason))?;
            Ok((name.clone(), self.child(&name, value).asked()))
        };
        match self.value {
            Value::Mapping(entries) => entries.iter().map(entry).collect(),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.invalid("it needs keys beneath it")),
        }
    }

    /// A single value counts as a list of one.
    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |key, value| Self { document: self.document, key, value };
        match self.value {
            Value::Sequence(items) => Ok(items
                .iter()
                .enumerate()
                .map(|(index, value)| item(format!("{}[{index}]", self.key), value))
                .collect()),
            Value::Null => Ok(Vec::new()),
            Value::Mapping(_) => Err(self.invalid("it needs a list, each item after a dash")),
            value => Ok(vec![item(self.key.clone(), value)]),
        }
    }

    pub fn text(&self) -> Result<Option<String>> {
        let text = (!self.value.is_null()).then(|| scalar(self.value).map_err(|reason| self.invalid(reason)));
        Ok(text.transpose()?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn required(&self) -> Result<String> {
        self.text()?.ok_or_else(|| self.invalid("it must be set"))
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().filter_map(|item| item.text().transpose()).collect()
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> std::result::Result<T, String>) -> Result<Option<T>> {
        self.text()?.map(|text| parse(&text).map_err(|reason| self.invalid(reason))).transpose()
    }

    pub fn switch(&self) -> Result<bool> {
        Ok(self.parse(switch)?.unwrap_or(false))
    }

    /// To these tools, 0 is the same as not set.
    pub fn count(&self) -> Result<Option<u64>> {
        let count = |text: &str| text.replace('_', "").parse().map_err(|_| format!("`{text}` is not a whole number"));
        Ok(self.parse(count)?.filter(|&count| count > 0))
    }

    /// From the `region` and `endpoint` beneath it.
    pub fn aws_place(&self) -> Result<AwsPlace> {
        let (region, endpoint) = (self.get("region")?, self.get("endpoint")?);
        Ok(AwsPlace { region: region.parse(AwsPlace::region)?, endpoint: endpoint.parse(AwsPlace::endpoint)? })
    }

    /// From the `bucket` and `prefix` beneath it.
    pub fn bucket_url(&self, scheme: &str) -> Result<String> {
        let (bucket, prefix) = (self.get("bucket")?.required()?, self.get("prefix")?);
        let prefix = prefix
            .parse(|text| if text.contains('?') { Err("it cannot hold a ?".into()) } else { Ok(text.to_owned()) })?;
        let (place, prefix) = (self.aws_place()?, prefix.unwrap_or_default());
        Ok(format!(
            "{scheme}://{bucket}/{}{}",
            prefix.trim_matches('/'),
            if scheme == "s3" { place.query() } else { String::new() }
        ))
    }

    /// Copies it, if it is set, to an entry of `compat`.
    pub fn copy_to(&self, options: &mut Options, key: &str) -> Result<()> {
        self.text()?.iter().for_each(|text| options.put_entry("compat", key, text, &self.origin()));
        Ok(())
    }

    fn find_unasked(&self, warnings: &mut Vec<String>) {
        let asked = self.document.asked.borrow();
        if self.value.is_sequence() {
            self.items().unwrap_or_default().iter().for_each(|item| item.find_unasked(warnings));
        }
        for (name, value) in self.value.as_mapping().into_iter().flatten() {
            let name = scalar(name).unwrap_or_default();
            let (node, within) = (self.child(&name, value), self.child("", value).key);
            if asked.contains(&node.key) {
                node.find_unasked(warnings);
            } else if name.contains([':', '@']) {
                // The whole line has become a key, and may hold a password.
                warnings
                    .push(format!("a key beneath {} is ignored; a space is missing after its colon", self.origin()));
            } else if !name.starts_with("x-") {
                let siblings =
                    asked.iter().filter_map(|key| key.strip_prefix(&within)).filter(|key| !key.contains('.'));
                warnings.push(format!(
                    "the unknown key {} is ignored.{}",
                    node.origin(),
                    did_you_mean(&name, siblings)
                ));
            }
        }
    }
}
