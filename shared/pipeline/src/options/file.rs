//! `tidegate.yml`. Variables are expanded after parsing, so their values stay text whatever they hold.

use std::collections::BTreeSet;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, Visitor};
use serde_norway::Value;
use tidegate_core::text::did_you_mean;

use super::bounds;
use super::given::{Given, OPTIONS, OptionSpec, Options, Shape};
use crate::error::{ConfigError, Error};

impl Options {
    /// The `TIDEGATE_*` variables, over `tidegate.yml` if that is present.
    pub fn from_environment() -> Result<Self, Error> {
        const SEVERAL: &str = "TIDEGATE_OPTIONS";
        let text = std::env::var_os(SEVERAL).unwrap_or_default().into_encoded_bytes();
        let text =
            bounds::checked_text(text).map_err(|reason| ConfigError::Invalid { origin: SEVERAL.into(), reason })?;
        let several = parse(&text, SEVERAL, &|name| std::env::var(name).ok())?;
        // It wins, because a template sets the other variables whether the user wants them or not.
        Ok(Self { finds_default_file: true, ..several.over(Self::from_variables()?) })
    }
}

pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn parse(text: &str, path: &str, variables: Variables<'_>) -> Result<Options, ConfigError> {
    let document = serde_norway::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let entries = document
        .deserialize_any(Document)
        .map_err(|cause| ConfigError::BadFile { path: path.to_owned(), cause: cause.to_string() })?;
    let mut options = Options::new();
    for (spec, value) in spread_tables(entries, path)? {
        let origin = format!("`{}` in {path}", spec.name.replace('-', "_"));
        let invalid = |reason: String| ConfigError::Invalid { origin: origin.clone(), reason };
        let text = |value: &Value| scalar(value).and_then(|text| expand(&text, variables)).map_err(invalid);
        match (&value, spec.shape) {
            (Value::Null, _) => {}
            (Value::Sequence(items), Shape::List) => {
                let texts = items.iter().map(text).collect::<Result<_, _>>()?;
                options.values.insert(spec.name, Given { texts, origin: origin.clone() });
            }
            (Value::Mapping(entries), shape) if shape == Shape::Properties || spec.name == "snapshot" => {
                for (key, value) in entries {
                    let value = match value {
                        Value::Sequence(items) if spec.name == "tags" => {
                            items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(",")
                        }
                        _ => text(value)?,
                    };
                    match (text(key)?, value) {
                        (key, value) if key == "default" && shape != Shape::Properties => {
                            options.insert(spec, &value, origin.clone())?
                        }
                        (key, value) => {
                            options.entries.push((spec.name, key, Given { texts: vec![value], origin: origin.clone() }))
                        }
                    }
                }
            }
            (Value::Sequence(items), Shape::Properties) => {
                items.iter().try_for_each(|item| options.insert(spec, &text(item)?, origin.clone()))?;
            }
            _ => match text(&value)? {
                empty if empty.is_empty() => {}
                text => options.insert(spec, &text, origin.clone())?,
            },
        }
    }
    Ok(options)
}

type Entries = Vec<(&'static OptionSpec, Value)>;

/// `tables` may be a mapping, whose keys are options too.
fn spread_tables(entries: Entries, path: &str) -> Result<Entries, ConfigError> {
    let mut spread = Vec::new();
    for (spec, value) in entries {
        let (Value::Mapping(inner), "tables") = (&value, spec.name) else {
            spread.push((spec, value));
            continue;
        };
        for (key, value) in inner {
            let spec = match key.as_str() {
                Some("include") => Some(spec),
                Some(name @ ("exclude" | "tags" | "policy" | "required_tags" | "strict")) => OptionSpec::find(name),
                _ => None,
            };
            let reason = "its keys can be include, exclude, tags, policy, required_tags and strict".to_owned();
            spread.push((
                spec.ok_or(ConfigError::Invalid { origin: format!("`tables` in {path}"), reason })?,
                value.clone(),
            ));
        }
    }
    Ok(spread)
}

pub fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(switch) => Ok(switch.to_string()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err("it needs a single value here".into()),
    }
}

/// `${NAME}` and `${NAME:-default}`. `$${` stands for `${`.
fn expand(text: &str, variables: Variables<'_>) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            (expanded, rest) = (expanded + before + "${", after);
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or("a ${ in it is not closed; write a plain one as $${")?;
        let value = match reference.split_once(":-") {
            Some((name, default)) => {
                variables(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
            }
            None => {
                variables(reference).ok_or_else(|| format!("it uses the variable {reference}, which is not set"))?
            }
        };
        (expanded, rest) = (expanded + before + &value, after);
    }
    Ok(expanded + rest)
}

/// Reads the top level by hand, because only an error raised while a key is being read gets that key's line.
struct Document;

impl<'de> Visitor<'de> for Document {
    type Value = Entries;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("lines of `key: value`")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    /// The default message would quote the text, which may hold a password.
    fn visit_str<E: serde::de::Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::custom("expected lines of `key: value`, with a space after each colon"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
        while let Some(key) = map.next_key_seed(Key(&mut seen))? {
            match key {
                Some(spec) if matches!(spec.shape, Shape::Value(_)) && spec.name != "snapshot" => {
                    // As written: 1.10 and 007 are not numbers here.
                    let text = map
                        .next_value::<Option<String>>()
                        .map_err(|_| A::Error::custom(format!("`{}` needs a single value", spec.name)))?;
                    entries.push((spec, text.map_or(Value::Null, Value::String)));
                }
                Some(spec) => entries.push((spec, map.next_value()?)),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(entries)
    }
}

/// Yields `None` for an `x-` key, which is a place to keep anchors.
struct Key<'a>(&'a mut BTreeSet<&'static str>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<&'static OptionSpec>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Option<&'static OptionSpec>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of an option")
    }

    fn visit_str<E: serde::de::Error>(self, key: &str) -> Result<Self::Value, E> {
        match OptionSpec::find(key).filter(|spec| spec.name != "config") {
            Some(spec) if self.0.insert(spec.name) => Ok(Some(spec)),
            Some(_) => Err(E::custom(format!("the key `{key}` is given a second time"))),
            None if key.starts_with("x-") => Ok(None),
            None if key.contains([':', '@']) => Err(E::custom("a space is missing after the key's colon")),
            None => {
                let keys: Vec<_> = OPTIONS
                    .iter()
                    .filter(|spec| spec.name != "config")
                    .map(|spec| spec.name.replace('-', "_"))
                    .collect();
                let hint = did_you_mean(key, keys.iter().map(String::as_str));
                let hint = if hint.is_empty() { hint } else { format!(" (d{})", &hint[2..]) };
                Err(E::custom(format!("unknown key `{key}`{hint}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Options, String> {
        let variables = |name: &str| (name == "ODD").then(|| "a: #b, [c".to_owned());
        parse(text, "tidegate.yml", &variables).map_err(|error| error.to_string())
    }

    #[test]
    fn a_variable_stays_text() {
        let options = read("id: 1.10\ntarget: ${ODD}/${UNSET:-x}/$${ODD}\ntables:\n  - ${ODD}").unwrap();
        assert_eq!(options.list("id"), ["1.10"]);
        assert_eq!(options.list("target"), ["a: #b, [c/x/${ODD}"]);
        assert_eq!(options.list("tables"), ["a: #b, [c"]);
    }

    #[test]
    fn a_file_with_nothing_in_it_sets_nothing() {
        for text in ["", "# only a comment\n", "---\n", "\u{feff}", "target:\n"] {
            assert!(read(text).unwrap().values.is_empty(), "{text:?}");
        }
    }

    #[test]
    fn no_error_quotes_a_password() {
        for text in [
            "source:postgres://u:secret@h/d",
            "source:postgres://u:secret@h/d: x",
            "source: [postgres://u:secret@h/d]",
            "- secret",
        ] {
            let error = read(text).err().unwrap();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
