//! The options that add to the source's URL. A template can set them without taking that URL apart.

use tidegate_core::url::with_parameter;

use super::given::{Given, Options};
use super::secret::Secret;
use crate::error::ConfigError;

/// Turns `source-secret` into the source itself, or into `password_from` on its URL.
pub fn with_source_secret(mut options: Options) -> Result<Options, ConfigError> {
    let checked = |text: &str| match Secret::parse(text) {
        Some(_) => Ok(text.to_owned()),
        None => Err("write it as secretsmanager://name or file://path".to_owned()),
    };
    let Some(secret) = options.parse("source-secret", checked)? else { return Ok(options) };
    let given = options.values.remove("source-secret");
    let url = options.values.remove("source").filter(|source| Secret::parse(&source.texts.concat()).is_none());
    let source = url.map(|Given { texts, origin }| Given {
        texts: vec![with_parameter(&texts.concat(), "password_from", &secret)],
        origin,
    });
    options.values.extend(source.or(given).map(|source| ("source", source)));
    Ok(options)
}

/// `url`, set to verify its server against the authorities in `file`.
pub fn with_authorities(url: &str, file: Option<&str>) -> String {
    match file {
        None => url.to_owned(),
        Some(file) if url.starts_with("mongodb") => with_parameter(url, "tlsCAFile", file),
        Some(file) => with_parameter(&with_parameter(url, "sslrootcert", file), "sslmode", "verify-full"),
    }
}
