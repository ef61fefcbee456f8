//! Reads the secrets that a configuration refers to, when a command comes to need them.

use std::time::Instant;

use tidegate_core::rules::HashKey;
use tidegate_core::{Class, Result};

use super::checked::Config;
use crate::error::ConfigError;
use crate::options::Secret;
use crate::stores::secrets::{forget, read_by};

pub const SOURCE: &[&str] = &["source"];
pub const SOURCE_AND_TARGET: &[&str] = &["source", "target"];

/// `config`, with the secrets of `options` filled in.
pub async fn reveal(config: &Config, options: &[&'static str], deadline: Option<Instant>) -> Result<Config> {
    let mut config = config.clone();
    for option in options {
        let Some(reference) = config.reference(option).cloned() else { continue };
        config = config.with_secret(option, &reference, &read_by(&reference.secret, deadline).await?)?;
    }
    if let Some(source) = config.source.take() {
        config.source = Some(source.with_files_read().await?.unwrap_or(source));
    }
    Ok(config)
}

/// Only what reads rows needs it. Call it after [`reveal`].
pub async fn with_hash_key(mut config: Config) -> Result<Config> {
    let Some(secret) = &config.hash_key_secret else { return Ok(config) };
    let content = read_by(secret, None).await?;
    let key = Secret::trimmed(&content);
    if key.is_empty() {
        return Err(ConfigError::Invalid {
            origin: format!("the hash_key from {secret}"),
            reason: "it is empty".into(),
        }
        .into());
    }
    config.columns.key = Some(HashKey::new(key.as_bytes()));
    Ok(config)
}

/// Runs `work` with the secrets of `options`, and once more if a login was refused and they have changed since.
pub async fn with_revealed<T, F: Future<Output = Result<T>>>(
    config: &Config,
    options: &[&'static str],
    deadline: Option<Instant>,
    work: impl Fn(Config) -> F,
) -> Result<T> {
    let first = reveal(config, options, deadline).await.inspect_err(|_| forget())?;
    let error = match work(first.clone()).await {
        Ok(done) => return Ok(done),
        Err(error) => error,
    };
    forget();
    if !error.is(Class::RefusedLogin) {
        return Err(error);
    }
    let second = reveal(config, options, deadline).await.inspect_err(|_| forget())?;
    if second.has_addresses_of(&first) {
        return Err(error);
    }
    tracing::info!("the login was refused; trying again with what the secret holds now");
    work(second).await.inspect_err(|_| forget())
}
