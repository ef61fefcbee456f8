//! An `_id` that changes its spelling.
//!
//! MongoDB holds 4, 4.0 and the decimal 4.00 equal, at any depth of an `_id`, so a replacement or a pipeline update may
//! turn one into another. The event has the old spelling as its key, and later events have the new one. Targets tell
//! keys apart by their text, so to them this is a change of key: a delete and an insert.

use bson::raw::cstr;
use bson::{RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};
use bytes::Bytes;
use tidegate_core::value::Dialect;

use crate::error::{MongoError, MongoResult};
use crate::event::{END_OF_TOKEN, Event, with_field};

const ID: &str = "_id";

/// The `_id` that the event leaves its document with, if a target would take that for another key.
pub fn new_id(event: &Event<'_>) -> MongoResult<Option<RawBson>> {
    let (Some(key), "replace" | "update") = (event.key, event.operation) else { return Ok(None) };
    let Some(old) = key.get(ID)? else { return Ok(None) };
    let new = match (event.updated_fields, event.document) {
        // Its document may have been looked up, and show a later spelling.
        (Some(fields), _) if touches_id(fields) => Some(updated(old, ID, fields)?),
        (None, Some(document)) => document.get(ID)?.filter(|new| !is_same(*new, old)).map(RawBson::from),
        _ => None,
    };
    let text = |id: RawBsonRef<'_>| Dialect::RELAXED.render(id);
    Ok(new.filter(|new| text(new.as_raw_bson_ref()) != text(old)))
}

/// Spares the usual keys their rendering. Doubles would not do: 0.0 equals -0.0.
fn is_same(a: RawBsonRef<'_>, b: RawBsonRef<'_>) -> bool {
    !matches!(a, RawBsonRef::Double(_)) && a == b
}

fn touches_id(fields: &RawDocument) -> bool {
    let is_in_id = |path: &str| path.split('.').next() == Some(ID);
    fields.iter_elements().flatten().any(|field| is_in_id(field.key().as_str()))
}

/// `value`, which lies at `path`, after an update that set `fields`.
fn updated(value: RawBsonRef<'_>, path: &str, fields: &RawDocument) -> MongoResult<RawBson> {
    Ok(match (fields.get(path)?, value) {
        (Some(new), _) => new.into(),
        (None, RawBsonRef::Document(members)) => {
            let mut document = RawDocumentBuf::new();
            for member in members {
                let (name, value) = member?;
                document.append(name, updated(value, &format!("{path}.{}", name.as_str()), fields)?);
            }
            document.into()
        }
        (None, RawBsonRef::Array(elements)) => {
            let mut array = RawArrayBuf::new();
            for (index, element) in elements.into_iter().enumerate() {
                array.push(updated(element?, &format!("{path}.{index}"), fields)?);
            }
            array.into()
        }
        (None, _) => value.into(),
    })
}

/// The delete of the old key and the insert of the new. With no document to insert, the second stays an update.
pub fn split(event: &Event<'_>, bytes: &[u8], id: &RawBson) -> MongoResult<[Bytes; 2]> {
    // Without its end mark, a token sorts before its own event and after every earlier one.
    let token = event.token.strip_suffix(END_OF_TOKEN).ok_or(MongoError::Protocol("a token of an unknown form"))?;
    let token = rawdoc! { "_data": token };
    let key = event.key.ok_or(MongoError::Protocol("an event with no key"))?;
    let key = with_field(key.as_bytes(), cstr!("_id"), id.as_raw_bson_ref())?;

    let delete = with_field(bytes, cstr!("_id"), token.as_ref().into())?;
    let delete = recast(&delete, "delete", ["fullDocument", "updateDescription"])?;
    let rekeyed = with_field(bytes, cstr!("documentKey"), RawDocument::from_bytes(&key)?.into())?;
    let insert = match event.document {
        Some(_) => recast(&rekeyed, "insert", ["fullDocumentBeforeChange", "updateDescription"])?,
        None => rekeyed,
    };
    Ok([delete, insert])
}

fn recast(event: &[u8], operation: &str, without: [&str; 2]) -> MongoResult<Bytes> {
    let mut kept = RawDocumentBuf::new();
    for member in RawDocument::from_bytes(event)? {
        let (name, value) = member?;
        if !without.contains(&name.as_str()) {
            kept.append(name, value);
        }
    }
    with_field(kept.as_bytes(), cstr!("operationType"), operation.into())
}
