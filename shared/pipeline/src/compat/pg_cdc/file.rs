//! pg-cdc's `pg-cdc.yml`.

use tidegate_core::url::encode;

use crate::error::ConfigError;
use crate::options::document::Node;
use crate::options::file::Variables;
use crate::options::{AwsPlace, Options};

type Result<T> = std::result::Result<T, ConfigError>;

/// Each makes a copy of its pattern.
const MOST_WILDCARDS: usize = 64;

pub fn translate(root: &Node<'_>, given: &Options, variables: Variables<'_>) -> Result<Options> {
    let mut options = Options::new();
    let (postgres, storage, replication) =
        (root.get("source")?.get("postgres")?, root.get("storage")?, root.get("replication")?);
    options.put("format", ["pg-cdc"], &postgres.origin());
    postgres.pass_over(&["max_conns", "connect_timeout"])?;
    let url = postgres.get("url")?;
    if !given.values.contains_key("source") {
        let expanded = expand(&url.required()?, variables).and_then(|text| as_url(&text));
        options.put("source", [expanded.map_err(|reason| url.invalid(reason))?], &url.origin());
    }
    options.put("target", [target(&storage)?], &storage.origin());

    let (slot, state) = (replication.get("slot")?, root.get("state")?);
    options.put("id", [slot.text()?.unwrap_or_else(|| "pg_cdc_slot".to_owned())], &slot.origin());
    slot.copy_to(&mut options, "slot")?;
    replication.get("publication")?.copy_to(&mut options, "publication")?;
    state.pass_over(&["type"])?;
    let path = state.get("path")?;
    options.put("checkpoint", [path.text()?.unwrap_or_else(|| ".pgcdc/state.db".to_owned())], &path.origin());

    let (seconds, rows) = (root.get("flush")?.get("interval_sec")?, root.get("flush")?.get("max_rows")?);
    options.put("flush-interval", [format!("{}s", seconds.count()?.unwrap_or(10))], &seconds.origin());
    options.put("flush-rows", [rows.count()?.unwrap_or(1000).to_string()], &rows.origin());

    select(&postgres.get("schemas")?, &root.get("tables")?, &mut options)?;
    profiles(&root.get("profiles")?, &mut options)?;
    catalog(&root.get("catalog")?, &storage, &mut options)?;
    Ok(options)
}

fn target(storage: &Node<'_>) -> Result<String> {
    storage.pass_over(&["path", "bucket", "prefix", "region", "endpoint", "credentials_file", "partition_by_tag"])?;
    let kind = storage.get("type")?;
    match kind.text()?.unwrap_or_default().to_lowercase().as_str() {
        "" | "filesystem" => Ok(format!("file://{}", storage.get("path")?.required()?)),
        "s3" => storage.bucket_url("s3"),
        "gcs" => storage.bucket_url("gs"),
        other => Err(kind.invalid(format!("`{other}` is none of filesystem, s3 and gcs"))),
    }
}

fn select(schemas: &Node<'_>, tables: &Node<'_>, options: &mut Options) -> Result<()> {
    let names = Some(schemas.texts()?).filter(|names| !names.is_empty()).unwrap_or_else(|| vec!["public".to_owned()]);
    options.put("tables", names.iter().map(|schema| format!("{schema}.*")), &schemas.origin());
    let exclude = tables.get("exclude")?;
    options.put("exclude", patterns(&exclude)?, &exclude.origin());
    for (tag, tagged) in tables.get("tags")?.entries()? {
        options.put_entry("tags", &tag, &patterns(&tagged)?.join(","), &tagged.origin());
    }
    for (tag, policy) in tables.get("policy")?.entries()? {
        options.put_entry("policy", &tag, &policy.required()?, &policy.origin());
    }
    Ok(())
}

/// Its globs always match `schema.table`. One without a dot does so only if a wildcard covers the dot, and is spelt
/// out here for each way in which that can happen.
fn patterns(list: &Node<'_>) -> Result<Vec<String>> {
    let mut patterns = Vec::new();
    for text in list.texts()? {
        if text.contains(['[', '\\', ',']) {
            return Err(list.invalid(format!(
                "`{text}` holds one of [ \\ and a comma. Write it with * and ?, or list the tables"
            )));
        }
        let covering =
            |(at, wildcard)| format!("{}{}{}", &text[..at], if wildcard == "*" { "*.*" } else { "." }, &text[at + 1..]);
        match text.contains('.') {
            true => patterns.push(text.clone()),
            false if text.matches(['*', '?']).count() > MOST_WILDCARDS => {
                return Err(
                    list.invalid(format!("a pattern has over {MOST_WILDCARDS} wildcards. Write it as schema.table"))
                );
            }
            false => patterns.extend(text.match_indices(['*', '?']).map(covering)),
        }
    }
    Ok(patterns)
}

fn profiles(profiles: &Node<'_>, options: &mut Options) -> Result<()> {
    profiles.pass_over(&["aliases", "sync_interval"])?;
    let (source, roles) = (profiles.get("source")?, profiles.get("roles")?.texts()?.join(","));
    match source.text()?.as_deref() {
        None => {}
        Some("pg_acl") => {
            options.put_entry("compat", "roles", if roles.is_empty() { "*" } else { &roles }, &source.origin())
        }
        Some(other) => return Err(source.invalid(format!("`{other}` is not pg_acl"))),
    }
    Ok(())
}

fn catalog(catalog: &Node<'_>, storage: &Node<'_>, options: &mut Options) -> Result<()> {
    let (kind, database, place) = (catalog.get("type")?, catalog.get("database")?, catalog.aws_place()?);
    match kind.text()?.map(|kind| kind.to_lowercase()).as_deref() {
        None => {}
        Some("glue") => {
            let place = AwsPlace { region: place.region.or(storage.aws_place()?.region), ..place };
            options.put("catalog", [format!("glue://{}{}", database.required()?, place.query())], &database.origin());
        }
        Some(other) => return Err(kind.invalid(format!("`{other}` is not glue"))),
    }
    Ok(())
}

/// `$NAME` and `${NAME}`.
fn expand(text: &str, variables: Variables<'_>) -> std::result::Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
        let (name, after) = braced.unwrap_or(after.split_at(end));
        let value = if name.is_empty() { Some("$".to_owned()) } else { variables(name) };
        // What follows a bare $ may be the rest of a password.
        let is_surely_a_name = braced.is_some() || !before.contains(':');
        let unset = || match is_surely_a_name {
            true => format!("it uses the variable {name}, which is not set"),
            false => "it uses a variable that is not set. In a password, write $ as %24".to_owned(),
        };
        (expanded, rest) = (expanded + before + &value.ok_or_else(unset)?, after);
    }
    Ok(expanded + rest)
}

/// Its driver also takes `host=… user='…'`.
fn as_url(text: &str) -> std::result::Result<String, String> {
    if text.contains("://") {
        return Ok(text.to_owned());
    }
    let (mut parameters, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').ok_or("write it as postgres://user:password@host:port/database")?;
        let (after, mut value) = (after.trim_start(), String::new());
        let (is_quoted, mut characters) =
            after.strip_prefix('\'').map_or((false, after.chars()), |inner| (true, inner.chars()));
        while let Some(next) = characters.next().filter(|c| if is_quoted { *c != '\'' } else { !c.is_whitespace() }) {
            value.extend(if next == '\\' { characters.next() } else { Some(next) });
        }
        parameters.push(format!("{}={}", key.trim(), encode(&value)));
        rest = characters.as_str().trim_start();
    }
    Ok(format!("postgres://?{}", parameters.join("&")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn keywords_become_a_url() {
        let url = super::as_url(r"host=db password = 'a \'b' dbname=app");
        assert_eq!(url.as_deref(), Ok("postgres://?host=db&password=a%20%27b&dbname=app"));
    }
}
