//! Kafka Connect's references to values that are kept elsewhere: `${env:NAME}`, `${file:PATH:KEY}`, `${dir:PATH:FILE}`.

use std::path::Path;

use tidegate_core::text::without_salt;

use super::file::{Config, read_properties};
use crate::options::bounds;
use crate::options::file::Variables;

/// Also trims each value but a password, as Connect does. One that cannot be resolved is left out.
pub fn resolve(config: &mut Config, variables: Variables<'_>, problems: &mut Vec<String>) {
    config.retain(|name, value| {
        let resolved = expand(value, |reference| look_up(reference, variables));
        let keeps_spaces = name.ends_with("password") || name.ends_with(".static.value");
        match resolved {
            Ok(resolved) => *value = if keeps_spaces { resolved } else { resolved.trim().to_owned() },
            Err(reason) => {
                problems.push(format!("{}: {reason}", without_salt(name)));
                return false;
            }
        }
        !value.is_empty() || may_be_empty(name)
    });
}

/// Any other property that is empty is not set.
fn may_be_empty(name: &str) -> bool {
    name.starts_with("transforms.")
        && ["prefix", "replacement", "value", "delimiter"].iter().any(|it| name.ends_with(it))
        || name.ends_with(".endpoint.identification.algorithm")
}

/// Replaces each `${…}` for which `look_up` has a value.
pub fn expand(text: &str, look_up: impl Fn(&str) -> Result<Option<String>, String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        expanded += before;
        expanded += &look_up(reference)?.unwrap_or_else(|| format!("${{{reference}}}"));
        rest = after;
    }
    Ok(expanded + rest)
}

/// `None` for what names no provider, such as a regular expression's `${group}`.
fn look_up(reference: &str, variables: Variables<'_>) -> Result<Option<String>, String> {
    let Some((provider, place)) = reference.split_once(':') else { return Ok(None) };
    let (path, key) = place.rsplit_once(':').unwrap_or(("", place));
    let value = match provider {
        "env" => variables(key).ok_or_else(|| format!("it uses the variable {key}, which is not set"))?,
        "file" => {
            read_properties(&read(Path::new(path))?)?.remove(key).ok_or_else(|| format!("{path} has no key {key}"))?
        }
        "dir" | "directory" => read(&Path::new(path).join(key))?,
        _ => {
            return Err(format!(
                "it uses the provider `{provider:.40}`, and tidegate has only env, file and dir. Use one of those, or give \
                 the value with --source or --set"
            ));
        }
    };
    Ok(Some(value))
}

fn read(path: &Path) -> Result<String, String> {
    let text = bounds::read(path).and_then(|bytes| String::from_utf8(bytes).map_err(std::io::Error::other));
    let text = text.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
