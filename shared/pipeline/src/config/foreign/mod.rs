//! Other tools' files. Each format is one file here, which turns it into native options and nothing else.

mod document;
mod librarian;
mod nats_connector;
mod pg_cdc;

use self::document::Document;
pub use self::librarian::{Archive, with_librarians_position};
use super::Options;
use super::file::Variables;
use crate::error::ConfigError;

/// The options of each pipeline, and the warnings.
type Translated = (Vec<Options>, Vec<String>);

/// Lays `given` over the file's options. `None` for a native file.
pub fn translate(
    text: &str,
    path: &str,
    given: &Options,
    variables: Variables<'_>,
) -> Result<Option<Translated>, ConfigError> {
    let is_foreign = |line: &str| ["connector:", "storage:", "replication:"].iter().any(|key| line.starts_with(key));
    let document = match Document::parse(text, path) {
        // The native reader says what is wrong with its own files.
        Err(_) if !text.trim_start_matches('\u{feff}').lines().any(is_foreign) => return Ok(None),
        outcome => outcome?,
    };
    let pipelines = if document.has(&["connector"]) {
        nats_connector::translate(&document.root(), given, variables)?
    } else if document.has(&["source", "postgres"]) || document.has(&["storage"]) || document.has(&["replication"]) {
        vec![given.clone().over(pg_cdc::translate(&document.root(), given, variables)?)]
    } else if document.has(&["archiver"]) {
        let cause = "it describes one export. Run `tidegate archiver snapshot` with it".to_owned();
        return Err(ConfigError::BadFile { path: path.to_owned(), cause });
    } else {
        return Ok(None);
    };
    Ok(Some((pipelines, document.warnings())))
}
