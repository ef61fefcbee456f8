//! Which collections there are, and which of them a pipeline watches.

use bson::{Bson, Document, RawDocument, doc};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tidegate_core::{Exclusions, Patterns, TableName};

use crate::deployment::{Deployment, first_of};
use crate::error::{Doing, MongoResult};

const DOING: &str = "listing the collections";

/// What a pipeline watches. The checkpoint keeps it, to tell which collections the stream has carried all along.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub database: Option<String>,
    pub collection: Option<String>,
    pub patterns: Vec<String>,
    #[serde(default)]
    pub exclusions: Exclusions,
}

impl Scope {
    pub fn matcher(&self) -> impl Fn(&TableName) -> bool + Send + Sync + use<> {
        let (scope, patterns) = (self.clone(), Patterns::new(&self.patterns));
        move |table| {
            !table.name.starts_with("system.")
                && !is_temporary(&table.name)
                && scope.database.as_ref().is_none_or(|database| *database == table.schema)
                && scope.collection.as_ref().is_none_or(|collection| *collection == table.name)
                && (patterns.is_empty() || patterns.matches(table))
                && scope.exclusions.reason(table).is_none()
        }
    }

    /// The database and the command that open a change stream over it, whatever its patterns and exclusions.
    pub fn watch(&self, mut options: Document, stages: impl IntoIterator<Item = Document>) -> (&str, Document) {
        if self.database.is_none() {
            options.insert("allChangesForCluster", true);
        }
        let pipeline: Vec<_> = [doc! { "$changeStream": options }].into_iter().chain(stages).collect();
        let command = doc! {
            "aggregate": self.collection.as_ref().map_or(Bson::Int32(1), Into::into),
            "pipeline": pipeline,
            "cursor": { "batchSize": 0 },
        };
        (self.database.as_deref().unwrap_or("admin"), command)
    }

    /// Lets the server leave out most of what [`matcher`](Self::matcher) would.
    pub fn collection_regex(&self) -> Option<String> {
        let alternative = |pattern: &String| {
            let collection = match pattern.split_once('.') {
                // A star may cover the dot, and quotes move it.
                Some((database, _)) if database.contains(['*', '?']) || pattern.contains('"') => return None,
                Some((_, collection)) => collection,
                None => pattern,
            };
            let part = |c: char| match c {
                '*' => ".*".to_owned(),
                '?' => ".".to_owned(),
                _ => format!("\\x{{{:x}}}", u32::from(c)),
            };
            Some(collection.chars().map(part).collect::<String>())
        };
        let alternatives: Vec<_> = self.patterns.iter().map(alternative).collect::<Option<_>>()?;
        (!alternatives.is_empty()).then(|| format!("(?s)^(?:{})$", alternatives.join("|")))
    }
}

/// Whether the server gives such names to the collections that it fills and then renames or drops.
///
/// Only the name tells, because an event does not say that its collection is temporary.
fn is_temporary(name: &str) -> bool {
    // Five random characters, and what it is for.
    let purpose = name.strip_prefix("tmp").and_then(|rest| rest.split_at_checked(5)).map(|(_, purpose)| purpose);
    let is_copy = |purpose: &str| {
        [".renameCollection", ".rename", ".create"].contains(&purpose) || purpose.starts_with(".convertToCapped.")
    };
    purpose.is_some_and(is_copy)
        || ["tmp.agg_out.", "tmp.mr."].iter().any(|start| name.starts_with(start))
        || name.starts_with("enxcol_.") && name.ends_with(".ecoc.compact")
}

/// A name as mongosh takes it.
pub fn quoted(name: &str) -> String {
    serde_json::json!(name).to_string()
}

pub struct Collection {
    pub name: TableName,
    /// From its UUID, so it differs after a drop and a create.
    pub id: u32,
    pub has_images: bool,
    pub is_capped: bool,
    /// Why it cannot be captured.
    pub obstacle: Option<&'static str>,
}

impl Collection {
    /// `None` for one of the server's own.
    fn read(database: &str, entry: &RawDocument) -> MongoResult<Option<Self>> {
        let name = entry.get_str("name")?;
        let options = entry.get_document("options").ok();
        let is_set = |options: Option<&RawDocument>, flag| options.is_some_and(|it| it.get_bool(flag).unwrap_or(false));
        if name.starts_with("system.") || is_temporary(name) && is_set(options, "temp") {
            return Ok(None);
        }
        let obstacle = match entry.get_str("type")? {
            "collection" => is_temporary(name).then_some("it is named like one of MongoDB's temporary collections"),
            _ => Some("views and time series have no change stream"),
        };
        let uuid = entry.get_document("info").and_then(|info| info.get_binary("uuid")).ok();
        let images = options.and_then(|options| options.get_document("changeStreamPreAndPostImages").ok());
        Ok(Some(Self {
            name: TableName::new(database, name),
            id: uuid.and_then(|uuid| uuid.bytes.first_chunk().copied()).map_or(0, u32::from_be_bytes),
            has_images: is_set(images, "enabled"),
            is_capped: is_set(options, "capped"),
            obstacle,
        }))
    }
}

/// The id of the collection that has this name now.
pub async fn id_of(deployment: &Deployment, table: &TableName) -> MongoResult<Option<u32>> {
    let command = doc! { "listCollections": 1, "filter": { "name": &table.name } };
    let reply = deployment.ask(&table.schema, command, DOING).await?;
    let Some(entry) = first_of(&reply)? else { return Ok(None) };
    Ok(Collection::read(&table.schema, entry)?.map(|collection| collection.id))
}

/// Every collection in the scope's database, or in all of them.
pub async fn list(deployment: &Deployment, scope: &Scope) -> MongoResult<Vec<Collection>> {
    let databases = match &scope.database {
        Some(database) => vec![database.clone()],
        None => deployment.client.list_database_names().await.doing(DOING)?,
    };
    let filter = scope.collection.as_ref().map_or_else(Document::new, |name| doc! { "name": name });
    let mut found = Vec::new();
    for database in databases.iter().filter(|name| !["admin", "config", "local"].contains(&name.as_str())) {
        let mut cursor =
            deployment.cursor(database, doc! { "listCollections": 1, "filter": &filter }, false, DOING).await?;
        while let Some(batch) = cursor.try_next().await.doing(DOING)? {
            for entry in batch.doc_slices().doing(DOING)? {
                if let Some(entry) = entry?.as_document() {
                    found.extend(Collection::read(database, entry)?);
                }
            }
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}
