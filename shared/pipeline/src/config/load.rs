//! Finding the configuration file, and laying it beneath the options that were given.

use std::path::PathBuf;

use tidegate_core::Result;

use super::checked::Config;
use crate::compat;
use crate::compat::librarian::{Archive, with_librarians_position};
use crate::error::ConfigError;
use crate::options::document::Document;
use crate::options::source::with_source_secret;
use crate::options::values::identifier;
use crate::options::{BlobAddress, Options, file};
use crate::stores::read_yaml;

/// Another tool's file may describe several pipelines, and have things to warn of.
pub async fn load(options: Options) -> Result<(Vec<Config>, Vec<String>)> {
    let variables = |name: &str| std::env::var(name).ok();
    let (pipelines, mut warnings) = match read(&options).await? {
        None => (vec![options], Vec::new()),
        Some((path, text)) => match compat::translate(&text, &path, &options, &variables)? {
            Some(translated) => translated,
            None => (vec![options.over(file::parse(&text, &path, &variables)?)], Vec::new()),
        },
    };
    let check = |options| Config::check(&with_source_secret(with_librarians_position(options)?)?);
    let configs: Vec<_> = pipelines.into_iter().map(check).collect::<Result<_, _>>()?;
    warnings.extend(configs.iter().flat_map(|config| config.properties.warnings.clone()));
    Ok((configs, warnings))
}

pub async fn load_archive(given: Options) -> Result<(Config, Archive)> {
    let (path, text) = read(&given).await?.ok_or(ConfigError::Missing("config"))?;
    let archive = Archive::translate(&Document::parse(&text, &path)?, given)?;
    Ok((Config::check(&archive.options)?, archive))
}

/// The file that `options` names, or a default one: its name and its text.
async fn read(options: &Options) -> Result<Option<(String, String)>> {
    // One deployment serves many pipelines by keeping a file for each.
    let id = options.parse("id", identifier)?.unwrap_or_else(|| "tidegate".to_owned());
    let named =
        options.parse("config", |text| BlobAddress::parse(&text.replace("{id}", &id), "a path or s3://bucket/key"))?;
    match named.or_else(|| default_file(options).map(BlobAddress::Folder)) {
        Some(address) => read_yaml(address, "config").await.map(Some),
        None => Ok(None),
    }
}

/// Another tool's file is looked for only if nothing else names a source.
fn default_file(options: &Options) -> Option<PathBuf> {
    let present = |name: &str| Some(PathBuf::from(name)).filter(|path| path.exists());
    let foreign = || {
        let named = std::env::var_os("CONFIG_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        named.or_else(|| present("connector.yaml")).or_else(|| present("pg-cdc.yml"))
    };
    let found = present("tidegate.yml").or_else(|| foreign().filter(|_| !options.values.contains_key("source")));
    found.filter(|_| options.finds_default_file)
}
