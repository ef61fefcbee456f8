//! What a pipeline asks of its MongoDB source.

use std::sync::Arc;

use tidegate_core::{Exclusions, Patterns};

use crate::collections::Scope;
use crate::debezium::Offsets;
use crate::fields::DeclaredField;
use crate::token_collection::TokenCollection;
use crate::url::MongoUrl;

#[derive(Clone, Debug)]
pub struct MongoOptions {
    pub tables: Patterns,
    pub exclusions: Exclusions,
    pub fields: Vec<DeclaredField>,
    /// Whether a change's row holds its document. Otherwise the target reads the server's event.
    pub builds_rows: bool,
    /// Whether that event is itself what the target delivers.
    pub delivers_events: bool,
    /// Whether the target is a lake, which loads a collection again whenever the stream asks.
    pub keeps_rows: bool,
    pub update_document: UpdateDocument,
    pub wants_pre_images: bool,
    pub start: Start,
}

impl MongoOptions {
    pub(crate) fn scope(&self, url: &MongoUrl) -> Scope {
        Scope {
            database: url.database.clone(),
            collection: url.collection.clone(),
            patterns: self.tables.texts(),
            exclusions: self.exclusions.clone(),
        }
    }
}

/// Where a new pipeline begins.
#[derive(Clone, Debug)]
pub enum Start {
    Now,
    /// After what the target holds; failing that, after this token; failing that, now.
    After(Option<String>),
    /// The same, with the newest token of this collection.
    AfterStored(TokenCollection),
    /// After what the target holds; failing that, after these offsets. With none, now.
    AfterDebezium(Option<Arc<dyn Offsets>>),
}

/// Which document an update comes with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateDocument {
    None,
    /// Its post-image if there is one, or else the document as it is when the event is read.
    PostImageOrLookup,
    PostImage,
}
