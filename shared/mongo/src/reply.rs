//! One reply of a change stream's cursor.

use bson::{RawArray, RawDocument};

use crate::deployment::Deployment;
use crate::error::{MongoError, MongoResult};
use crate::event::time_of_token;

pub struct Reply<'a> {
    cursor: &'a RawDocument,
    events: &'a RawArray,
}

impl<'a> Reply<'a> {
    pub fn read(reply: &'a RawDocument) -> MongoResult<Self> {
        let cursor = reply.get_document("cursor")?;
        Ok(Self { cursor, events: cursor.get_array("nextBatch").or_else(|_| cursor.get_array("firstBatch"))? })
    }

    /// As raw BSON.
    pub fn events(&self) -> impl Iterator<Item = MongoResult<&'a [u8]>> {
        self.events.into_iter().map(|event| {
            Ok(event?.as_document().ok_or(MongoError::Protocol("an event that is no document"))?.as_bytes())
        })
    }

    /// The cluster time that the server has reached.
    pub fn scanned(&self) -> MongoResult<u64> {
        time_of_token(self.cursor.get_document("postBatchResumeToken")?.get_str("_data")?)
    }

    /// The earliest time of which a stream that was opened at `start` may still bring an event.
    pub fn open_from(&self, start: u64, deployment: &Deployment) -> MongoResult<u64> {
        let scanned = self.scanned()?;
        // Another shard may still have an event of that very time.
        let is_complete = self.events.is_empty() && scanned > start && !deployment.is_sharded;
        Ok(scanned + u64::from(is_complete))
    }
}
