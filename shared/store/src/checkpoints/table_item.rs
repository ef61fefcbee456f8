//! A table's record as a DynamoDB item, which holds at most 400 KB. A larger record is compressed.

use std::collections::HashMap;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use tidegate_core::{Result, fault, faults};

/// Leaves room for the item's key.
const MOST_BYTES: usize = 407_000;
/// The body beside a compressed record. A release that reads only bodies then asks for an upgrade.
const BODY_OF_COMPRESSED: &str = r#"{"version":2}"#;

pub type Item = HashMap<String, AttributeValue>;

faults! {
    enum RecordError {
        TooLarge { table: String, bytes: usize } => fault!("checkpoint.record_too_large", Stop,
            "the description of table {table} takes {bytes} bytes even compressed, and a DynamoDB item holds 400 KB",
            "Nothing is lost; leave the table out with --exclude, and give it a pipeline with a SQLite checkpoint").about(table),

        Damaged { store: String, cause: std::io::Error } => fault!("checkpoint.damaged_record", Stop,
            "a table record in {store} is damaged ({cause})", "Nothing was changed; restore it from a backup"),
    }
}

/// The attributes that hold `document`, and their size.
pub fn pack(table: &str, document: &str) -> Result<(Item, usize)> {
    let body = |text: &str| ("body".to_owned(), AttributeValue::S(text.to_owned()));
    if document.len() <= MOST_BYTES {
        return Ok((Item::from([body(document)]), document.len()));
    }
    let compressed = zstd::encode_all(document.as_bytes(), 0).expect("it reads and writes memory");
    let bytes = compressed.len();
    if bytes > MOST_BYTES {
        return Err(RecordError::TooLarge { table: table.to_owned(), bytes }.into());
    }
    Ok((Item::from([body(BODY_OF_COMPRESSED), ("zstd".to_owned(), AttributeValue::B(Blob::new(compressed)))]), bytes))
}

pub fn unpack(item: &Item, store: &str) -> Result<Option<String>> {
    let Some(AttributeValue::B(compressed)) = item.get("zstd") else { return Ok(body(item)) };
    let document = zstd::Decoder::new(compressed.as_ref()).and_then(std::io::read_to_string);
    Ok(Some(document.map_err(|cause| RecordError::Damaged { store: store.to_owned(), cause })?))
}

pub fn body(item: &Item) -> Option<String> {
    item.get("body")?.as_s().ok().cloned()
}
