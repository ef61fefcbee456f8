//! Librarian's checkpoint file.

use base64::prelude::{BASE64_STANDARD, Engine};
use tidegate_core::Lsn;

use crate::error::ConfigError;
use crate::options::Options;
use crate::options::values::identifier;

/// Adds where Librarian stopped, if this is its format and it left a file.
pub fn with_librarians_position(mut options: Options) -> Result<Options, ConfigError> {
    if options.list("format") != ["librarian"] || options.parse_entry("compat", "start", |_| Ok(()))?.is_some() {
        return Ok(options);
    }
    let Some(id) = options.parse("id", identifier)? else { return Ok(options) };
    let path = format!("dev/checkpoints/{id}.checkpoint");
    let text = match std::fs::read_to_string(&path) {
        Ok(text) => text,
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(options),
        Err(cause) => return Err(ConfigError::UnreadableFile { path, cause: cause.to_string() }),
    };
    let origin = format!("`position` in {path}");
    let reason = "it is neither an LSN nor a resume token. Restore that file, or remove it to do without".to_owned();
    let position = position_in(&text).ok_or_else(|| ConfigError::Invalid { origin: origin.clone(), reason })?;
    options.put_entry("compat", "start", &position, &origin);
    Ok(options)
}

fn position_in(checkpoint: &str) -> Option<String> {
    let checkpoint: serde_json::Value = serde_json::from_str(checkpoint.trim_start_matches('\u{feff}')).ok()?;
    let text = String::from_utf8(BASE64_STANDARD.decode(checkpoint["position"].as_str()?).ok()?).ok()?;
    #[cfg(feature = "mongo")]
    if let Some(token) = BASE64_STANDARD.decode(&text).ok().and_then(|bson| tidegate_mongo::token_in(&bson)) {
        return Some(token);
    }
    text.parse::<Lsn>().is_ok().then_some(text)
}
