//! Opening the change stream, and looking up the documents that its events lack.

use std::collections::HashMap;

use bson::raw::cstr;
use bson::{Document, RawBsonRef, RawDocumentBuf, doc};
use bytes::Bytes;
use mongodb::raw_batch_cursor::RawBatchCursor;
use tidegate_core::TableName;

use super::{DOING, respelling};
use crate::collections::Scope;
use crate::deployment::{Deployment, first_of, seeing, to_time};
use crate::error::MongoResult;
use crate::event::{Event, collection_in_token, with_field};
use crate::options::UpdateDocument;
use crate::sampler::Sampler;

#[derive(Clone)]
pub struct Watch {
    pub deployment: Deployment,
    pub scope: Scope,
    pub sampler: Sampler,
    pub update_document: UpdateDocument,
    pub wants_pre_images: bool,
    /// Whether any collection keeps post-images. A stream gives those or lookups, never both, so we look up the rest.
    pub has_images: bool,
    /// Each captured collection's name as last listed, by its id.
    pub names: HashMap<u32, TableName>,
    /// An event after this time may be newer than that listing.
    pub listed_at: u64,
}

impl Watch {
    pub async fn open(&self, start: u64) -> MongoResult<RawBatchCursor> {
        let mut options = doc! { "startAtOperationTime": to_time(start) };
        match self.update_document {
            UpdateDocument::None => None,
            UpdateDocument::PostImageOrLookup if !self.has_images => options.insert("fullDocument", "updateLookup"),
            _ => options.insert("fullDocument", "whenAvailable"),
        };
        if self.wants_pre_images {
            options.insert("fullDocumentBeforeChange", "whenAvailable");
        }
        let filter = self.scope.collection_regex().map(|regex| {
            let others = doc! { "operationType": { "$in": ["drop", "rename", "dropDatabase", "invalidate"] } };
            doc! { "$match": { "$or": [{ "ns.coll": { "$regex": regex } }, others] } }
        });
        let stages = filter.into_iter().chain([doc! { "$changeStreamSplitLargeEvent": {} }]);
        let (database, command) = self.scope.watch(options, stages);
        self.deployment.cursor(database, command, true, DOING).await
    }

    /// The name that the event's collection has been given since.
    fn later_name(&self, event: &Event<'_>) -> Option<(&str, &str)> {
        let name = self.names.get(&collection_in_token(event.token)?).filter(|_| event.time <= self.listed_at)?;
        Some((name.schema.as_str(), name.name.as_str())).filter(|name| *name != event.namespace)
    }

    /// The event's document as it is now, by its whole key or by its `_id` alone.
    async fn look_up(&self, event: &Event<'_>, by_id: bool) -> MongoResult<Option<RawDocumentBuf>> {
        let Some(key) = event.key else { return Ok(None) };
        let (database, collection) = self.later_name(event).unwrap_or(event.namespace);
        let fields = Document::try_from(key)?.into_iter().filter(|(name, _)| !by_id || name == "_id");
        let filter: Document = fields.map(|(name, value)| (name, doc! { "$eq": value }.into())).collect();
        let command = doc! { "find": collection, "filter": filter, "limit": 1, "singleBatch": true, "readConcern": seeing(event.time) };
        let reply = self.deployment.ask(database, command, "looking up a changed document").await?;
        Ok(first_of(&reply)?.map(ToOwned::to_owned))
    }

    /// Whether to look for the document of an update that came without one.
    fn looks_up(&self, update: &Event<'_>) -> MongoResult<bool> {
        Ok(match self.update_document {
            // A consumer cannot apply an update to a key that it has never seen.
            UpdateDocument::None => respelling::new_id(update)?.is_some(),
            // The server looks up by the old shard key, which the update may have changed.
            UpdateDocument::PostImageOrLookup => self.has_images || self.deployment.is_sharded,
            UpdateDocument::PostImage => false,
        })
    }

    /// The event with the document that it lacks, if there is one.
    pub async fn complete(&self, event: &Event<'_>, bytes: &[u8]) -> MongoResult<Option<Bytes>> {
        let is_sharded = self.deployment.is_sharded;
        let with_document =
            |document: RawDocumentBuf| with_field(bytes, cstr!("fullDocument"), document.as_ref().into());
        let server_looks_up = self.update_document == UpdateDocument::PostImageOrLookup && !self.has_images;
        match event.operation {
            // The server has looked under the old name, and found nothing or another collection's document.
            "update" if server_looks_up && self.later_name(event).is_some() => {
                let document = self.look_up(event, true).await?;
                let document = document.as_deref().map_or(RawBsonRef::Null, RawBsonRef::Document);
                with_field(bytes, cstr!("fullDocument"), document).map(Some)
            }
            "update" if event.document.is_none() && self.looks_up(event)? => {
                self.look_up(event, true).await?.map(with_document).transpose()
            }
            // A move between shards is a delete and an insert, in either order, and the delete must not win.
            "delete" if is_sharded && event.transaction.is_some() => {
                let Some(moved) = self.look_up(event, true).await? else { return Ok(None) };
                if self.look_up(event, false).await?.is_some() {
                    return Ok(None);
                }
                with_field(&with_document(moved)?, cstr!("operationType"), "replace".into()).map(Some)
            }
            _ => Ok(None),
        }
    }
}
