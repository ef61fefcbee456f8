//! `mongodb://`: a change stream.

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tidegate_core::{Findings, Result, SourceConnector};
use tidegate_events::Properties;
use tidegate_lake::SourceDescription;
use tidegate_mongo::{
    DeclaredField, MongoDoctor, MongoOptions, MongoSource, MongoUrl, Offset, Offsets, Start, UpdateDocument,
};

use crate::connectors::offsets::ConnectorOffsets;
use crate::connectors::ports::{Context, Database, Examiner, Past, Scheme};
use crate::error::ConfigError;
use crate::options::Options;
use crate::stores::secrets::kept_object;

pub const SCHEME: Scheme<dyn Database> = Scheme {
    names: &["mongodb://", "mongodb+srv://"],
    form: "mongodb://…",
    has_login: true,
    parse: |text| {
        Ok(Box::new(Mongo {
            url: MongoUrl::parse(text)?,
            fields: Vec::new(),
            delivers_events: false,
            start: Start::Now,
        }))
    },
};

#[derive(Clone)]
pub struct Mongo {
    pub url: MongoUrl,
    fields: Vec<DeclaredField>,
    /// As in [`MongoOptions`].
    pub delivers_events: bool,
    /// For a pipeline that takes another tool's place.
    pub start: Start,
}

pub fn declared_fields(options: &Options) -> Result<Vec<DeclaredField>, ConfigError> {
    options.parse_entries("fields", DeclaredField::parse)
}

impl Mongo {
    fn options(&self, context: Context<'_>) -> MongoOptions {
        let Context { needs, properties, selection, .. } = context;
        let delivers_events = self.delivers_events || properties.native_events;
        MongoOptions {
            tables: selection.tables.clone(),
            exclusions: selection.exclusions.clone(),
            fields: if needs.takes_rows { self.fields.clone() } else { Vec::new() },
            builds_rows: needs.takes_rows,
            delivers_events,
            keeps_rows: needs.keeps_rows,
            update_document: match (properties.whole_documents, properties.post_images_only) {
                (false, _) => UpdateDocument::None,
                (true, false) => UpdateDocument::PostImageOrLookup,
                (true, true) => UpdateDocument::PostImage,
            },
            wants_pre_images: properties.pre_images || delivers_events,
            start: if context.takes_over { self.start.clone() } else { Start::Now },
        }
    }
}

#[async_trait]
impl Database for Mongo {
    fn configure(&mut self, options: &Options, properties: &Properties) -> Result<(), ConfigError> {
        self.fields = declared_fields(options)?;
        let offsets = ConnectorOffsets::of(options, properties)?;
        if offsets.is_some() || properties.replication.connector_name.is_some() || properties.topic_prefix.is_some() {
            self.start = Start::AfterDebezium(offsets.map(|offsets| Arc::new(offsets) as _));
        }
        Ok(())
    }

    async fn with_files_read(&self) -> Result<Option<Arc<dyn Database>>> {
        let Some(file) = self.url.authorities_on_s3() else { return Ok(None) };
        let missing = ConfigError::UnreadableFile { path: file.to_owned(), cause: "there is no such object".into() };
        let mut read = self.clone();
        read.url.set_authorities(kept_object(file, "tlsCAFile").await?.ok_or(missing)?);
        Ok(Some(Arc::new(read)))
    }

    fn name(&self) -> Option<&str> {
        None
    }

    fn connector(&self, context: Context<'_>) -> Box<dyn SourceConnector> {
        Box::new(MongoSource::new(self.url.clone(), self.options(context)))
    }

    fn description(&self, _: Context<'_>) -> SourceDescription {
        SourceDescription { kind: "mongodb", database: None, read_grants: None }
    }

    async fn examiner(&self, context: Context<'_>) -> Result<Box<dyn Examiner>> {
        Ok(Box::new(MongoDoctor::connect(self.url.clone(), self.options(context)).await?))
    }
}

#[async_trait]
impl Offsets for ConnectorOffsets {
    async fn read(&self) -> Result<Vec<Offset>> {
        let offsets: Option<_> = self.fetch().await?.iter().map(offset).collect();
        offsets.ok_or_else(|| self.unreadable("the offset holds no resume token or time of MongoDB's"))
    }
}

fn offset(json: &Value) -> Option<Offset> {
    // Older versions keep the token's hex, and newer ones its whole BSON document.
    let token = |text: &str| match text.starts_with("82") && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Some(text.to_ascii_uppercase()),
        false => tidegate_mongo::token_in(&BASE64_STANDARD.decode(text).ok()?),
    };
    let number = |name: &str| u32::try_from(json[name].as_u64()?).ok();
    let offset = Offset {
        token: match json["resume_token"].as_str() {
            Some(text) => Some(token(text)?),
            None => None,
        },
        time: number("sec").filter(|seconds| *seconds > 0).zip(number("ord")),
        is_in_snapshot: json["initsync"] == true || json["initsync"] == "true",
    };
    (offset.token.is_some() || offset.time.is_some() || offset.is_in_snapshot).then_some(offset)
}

#[async_trait]
impl Examiner for MongoDoctor {
    async fn examine(self: Box<Self>, past: Option<Past<'_>>, findings: &mut Findings) -> Result<()> {
        let resume = past.as_ref().and_then(|past| past.state.zip(past.resume.as_ref()));
        MongoDoctor::examine(*self, resume, findings).await
    }
}
