//! A change event, read in one pass and left in its bytes.

use bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use bytes::Bytes;
use tidegate_core::{Position, TableName};

use crate::deployment::to_log;
use crate::error::{MongoError, MongoResult};

pub const END_OF_TOKEN: &str = "04";

#[derive(Default)]
pub struct Event<'a> {
    pub token: &'a str,
    pub operation: &'a str,
    pub time: u64,
    /// Milliseconds since 1970.
    pub wall_time: i64,
    pub namespace: (&'a str, &'a str),
    pub renamed_to: Option<TableName>,
    pub key: Option<&'a RawDocument>,
    pub document: Option<&'a RawDocument>,
    pub updated_fields: Option<&'a RawDocument>,
    /// The session and number of its transaction.
    pub transaction: Option<(&'a RawDocument, i64)>,
}

impl<'a> Event<'a> {
    pub fn read(bytes: &'a [u8]) -> MongoResult<Self> {
        let (mut event, mut session, mut number) = (Self::default(), None, None);
        let namespace =
            |ns: &'a RawDocument| (ns.get_str("db").unwrap_or_default(), ns.get_str("coll").unwrap_or_default());
        for member in RawDocument::from_bytes(bytes)? {
            let (name, value) = member?;
            match (name.as_str(), value) {
                ("_id", RawBsonRef::Document(id)) => event.token = id.get_str("_data")?,
                ("operationType", RawBsonRef::String(operation)) => event.operation = operation,
                ("clusterTime", RawBsonRef::Timestamp(time)) => event.time = to_log(time),
                ("wallTime", RawBsonRef::DateTime(time)) => event.wall_time = time.timestamp_millis(),
                ("ns", RawBsonRef::Document(ns)) => event.namespace = namespace(ns),
                ("to", RawBsonRef::Document(ns)) => {
                    event.renamed_to = Some(namespace(ns)).map(|(db, name)| TableName::new(db, name))
                }
                ("documentKey", RawBsonRef::Document(key)) => event.key = Some(key),
                ("fullDocument", RawBsonRef::Document(document)) => event.document = Some(document),
                ("updateDescription", RawBsonRef::Document(update)) => {
                    event.updated_fields = update.get_document("updatedFields").ok()
                }
                ("lsid", RawBsonRef::Document(id)) => session = Some(id),
                ("txnNumber", RawBsonRef::Int64(count)) => number = Some(count),
                _ => {}
            }
        }
        event.transaction = session.zip(number);
        if event.token.is_empty() || event.time == 0 {
            Err(MongoError::Protocol("an event with no token or time"))
        } else {
            Ok(event)
        }
    }
}

/// The cluster time with which a resume token starts: the tag 0x82, then 64 bits.
pub fn time_of_token(token: &str) -> MongoResult<u64> {
    let time = token.strip_prefix("82").and_then(|rest| u64::from_str_radix(rest.get(..16)?, 16).ok());
    time.ok_or(MongoError::Protocol("a resume token of an unknown form"))
}

/// The id of the event's collection, as a listing has it. Its UUID follows `false` (0x6E) and the tag of 16 such bytes.
pub fn collection_in_token(token: &str) -> Option<u32> {
    let (_, uuid) = token.get(18..)?.split_once("6E5A1004")?;
    u32::from_str_radix(uuid.get(..8)?, 16).ok()
}

/// Where reading goes on for one who has had the event with this token.
pub fn position_after(token: &str, generation: u32) -> MongoResult<Position> {
    let log = time_of_token(token).map_err(|_| MongoError::BadToken)?;
    Ok(Position { token: Some(format!("{token}+").into()), ..Position::between_transactions(generation, log) })
}

/// The `_data` of a resume token that has been kept as BSON.
pub fn token_in(bson: &[u8]) -> Option<String> {
    let token = RawDocument::from_bytes(bson).ok()?.get_str("_data").ok()?;
    time_of_token(token).ok().map(|_| token.to_owned())
}

/// `event` with `name` set to `value`, in its old place or else last.
pub fn with_field(event: &[u8], name: &bson::raw::CStr, value: RawBsonRef<'_>) -> MongoResult<Bytes> {
    let (mut changed, mut value) = (RawDocumentBuf::new(), Some(value));
    for member in RawDocument::from_bytes(event)? {
        let (other, old) = member?;
        changed.append(other, value.take_if(|_| other == name).unwrap_or(old));
    }
    value.into_iter().for_each(|value| changed.append(name, value));
    Ok(changed.into_bytes().into())
}

/// Puts an event over 16 MB together again.
#[derive(Default)]
pub struct Fragments(Option<RawDocumentBuf>);

impl Fragments {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns each event once it is whole.
    pub fn accept(&mut self, bytes: Bytes) -> MongoResult<Option<Bytes>> {
        let fragment = RawDocument::from_bytes(&bytes)?;
        let Some(split) = fragment.get("splitEvent")?.and_then(RawBsonRef::as_document) else { return Ok(Some(bytes)) };
        if split.get_i32("fragment")? == 1 {
            // A replay looks the document up anew and may split differently, so the event gets the token that it would
            // have whole: the first fragment's, without the number 0 (0x29) before its end mark (0x04).
            let token = fragment.get_document("_id")?.get_str("_data")?.strip_suffix("2904");
            let token = token.ok_or(MongoError::Protocol("a fragment's token of an unknown form"))?;
            self.0 = Some(bson::rawdoc! { "_id": { "_data": format!("{token}{END_OF_TOKEN}") } });
        }
        let whole = self.0.as_mut().ok_or(MongoError::Protocol("a fragment out of order"))?;
        for member in fragment {
            let (name, value) = member?;
            if !["_id", "splitEvent"].contains(&name.as_str()) {
                whole.append(name, value);
            }
        }
        let is_last = split.get_i32("fragment")? == split.get_i32("of")?;
        Ok(self.0.take_if(|_| is_last).map(|whole| whole.into_bytes().into()))
    }
}
