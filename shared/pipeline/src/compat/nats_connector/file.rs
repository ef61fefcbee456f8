//! mongodb-nats-connector's `connector.yaml` and variables: a pipeline for each collection.

use tidegate_core::stored::digest;

use crate::error::ConfigError;
use crate::options::Options;
use crate::options::document::Node;
use crate::options::file::Variables;
use crate::options::values::identifier;

/// A pipeline's name is the given `id`, then its database and collection. An `id` that ends in those selects it.
pub fn translate(root: &Node<'_>, given: &Options, variables: Variables<'_>) -> Result<Vec<Options>, ConfigError> {
    let connector = root.get("connector")?;
    let (shared, listed) = (shared_options(&connector, given, variables)?, connector.get("collections")?);
    let id = given.parse("id", identifier)?.unwrap_or_else(|| "tidegate".to_owned());
    let mut collections = Vec::<(String, String, Options)>::new();
    let mut token_keepers = std::collections::BTreeSet::new();
    for entry in listed.items()? {
        let (name, stream, options) = collection(&entry)?;
        if collections.iter().any(|(other, other_stream, _)| (other, other_stream) == (&name, &stream)) {
            return Err(entry.invalid("it repeats an earlier entry"));
        }
        let tokens_database = entry.get("tokensDbName")?.text()?.unwrap_or_else(|| "resume-tokens".to_owned());
        let tokens = entry.get("tokensCollName")?.text()?.or(entry.get("collName")?.text()?);
        if !token_keepers.insert((name.clone(), tokens_database, tokens)) {
            return Err(
                entry.invalid("it would resume from an earlier entry's tokens. Give it a tokensCollName of its own")
            );
        }
        collections.push((name, stream, options));
    }
    let mut pipelines = Vec::new();
    for (index, (name, stream, options)) in collections.iter().enumerate() {
        let mut options = given.clone().over(options.clone().over(shared.clone()));
        if collections.iter().filter(|(_, other, _)| other == stream).count() > 1 {
            options.put_entry("compat", "shares_stream", "true", &listed.origin());
        }
        let is_repeated = collections[..index].iter().any(|(other, ..)| other == name);
        let suffix = id_suffix(&if is_repeated { format!("{name}.{stream}") } else { name.clone() });
        if id.ends_with(&suffix) {
            return Ok(vec![options]);
        }
        options.put("id", [format!("{id}{suffix}")], "--id");
        pipelines.push(options);
    }
    if pipelines.is_empty() { Err(listed.invalid("it must list at least one collection")) } else { Ok(pipelines) }
}

fn shared_options(connector: &Node<'_>, given: &Options, variables: Variables<'_>) -> Result<Options, ConfigError> {
    let setting = |section, key, variable: &str| {
        let node = connector.get(section)?.get(key)?;
        let from_variable = variables(variable).filter(|text| !text.is_empty()).map(|text| (text, variable.to_owned()));
        Ok::<_, ConfigError>(from_variable.or(node.text()?.map(|text| (text, node.origin()))))
    };
    let (mut options, origin) = (Options::new(), connector.origin());
    options.put("format", ["nats-connector"], &origin);
    options.put("log-format", ["json"], &origin);
    match setting("mongo", "uri", "MONGO_URI")? {
        Some((uri, origin)) => options.put("source", [uri], &origin),
        None if given.values.contains_key("source") => {}
        None => return Err(connector.get("mongo")?.get("uri")?.invalid("it, or MONGO_URI, must be set")),
    }
    let (url, url_origin) = setting("nats", "url", "NATS_URL")?.unwrap_or(("127.0.0.1:4222".to_owned(), origin));
    options.put("target", [nats_url(&url)], &url_origin);
    if let Some((level, origin)) = setting("log", "level", "LOG_LEVEL")? {
        options.put("log-level", [level], &origin);
    }
    if let Some((address, origin)) = setting("server", "addr", "SERVER_ADDR")? {
        options.put_entry("compat", "address", &address, &origin);
    }
    Ok(options)
}

/// Returns its name and its stream too.
fn collection(entry: &Node<'_>) -> Result<(String, String, Options), ConfigError> {
    let mut options = Options::new();
    let (database, collection) = (entry.get("dbName")?.required()?, entry.get("collName")?.required()?);
    for (key, setting) in [
        ("dbName", "database"),
        ("collName", "collection"),
        ("tokensDbName", "tokens.database"),
        ("tokensCollName", "tokens.collection"),
    ] {
        entry.get(key)?.copy_to(&mut options, setting)?;
    }
    let images = entry.get("changeStreamPreAndPostImages")?;
    options.put_entry("compat", "images", &images.switch()?.to_string(), &images.origin());
    if entry.get("tokensCollCapped")?.switch()? & entry.get("tokensCollSizeInBytes")?.text()?.is_some() {
        entry.get("tokensCollSizeInBytes")?.copy_to(&mut options, "tokens.capped_bytes")?;
    }
    let named = entry.get("streamName")?;
    let stream = named.text()?.unwrap_or_else(|| collection.to_uppercase());
    options.put_entry("compat", "stream", &stream, &named.origin());
    Ok((format!("{database}.{collection}"), stream, options))
}

fn id_suffix(name: &str) -> String {
    match identifier(name) {
        Ok(name) if name.len() <= 60 => format!(".{name}"),
        _ => format!(".{:.40}-{:.8}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), digest(name.as_bytes())),
    }
}

/// Go's client takes a list of URLs, with or without their schemes. Here they share the first one's login.
fn nats_url(text: &str) -> String {
    let mut servers = Vec::new();
    for (index, url) in text.split(',').map(str::trim).enumerate() {
        let server = match url.split_once("://") {
            Some(("nats" | "tls", server)) => server,
            Some(_) => return text.to_owned(),
            None => url,
        };
        let server = if index == 0 { server } else { server.rsplit('@').next().unwrap_or(server) };
        servers.push(server.trim_end_matches('/'));
    }
    format!("nats://{}{}", servers.join(","), if text.starts_with("tls://") { "?tls=true" } else { "" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_of_urls_becomes_one() {
        assert_eq!(super::nats_url("tls://me:pw@a:1/, tls://me:pw@b:2,c"), "nats://me:pw@a:1,b:2,c?tls=true");
    }
}
