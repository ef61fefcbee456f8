//! The collection in which mongodb-nats-connector keeps resume tokens, and what else it sets up.
//!
//! Collections of one name in two databases share it by default. A token holds its collection's UUID, which tells
//! them apart.

use bson::oid::ObjectId;
use bson::{Document, RawDocumentBuf, doc};
use mongodb::error::ErrorKind;
use tidegate_core::{Result, TableName};

use crate::deployment::{Deployment, first_of};
use crate::error::{Doing, MongoError, MongoResult};
use crate::url::MongoUrl;

const NAMESPACE_EXISTS: i32 = 48;

#[derive(Clone, Debug)]
pub struct TokenCollection {
    pub name: TableName,
    pub capped_bytes: Option<i64>,
    pub watched: TableName,
    pub enables_images: bool,
}

impl TokenCollection {
    pub(crate) async fn create_missing(&self, deployment: &Deployment) -> MongoResult<()> {
        let capped = self.capped_bytes.map(|size| doc! { "capped": true, "size": size });
        for (name, options) in [(&self.watched, None), (&self.name, capped)] {
            if describe(deployment, name).await?.is_some() {
                continue;
            }
            let mut command = doc! { "create": &name.name };
            command.extend(options.unwrap_or_default());
            match deployment.client.database(&name.schema).run_command(command).await {
                Err(error) if matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == NAMESPACE_EXISTS) =>
                    {}
                outcome => drop(outcome.doing(&format!("creating {name}")).map_err(about_writing)?),
            }
        }
        let has_images = |entry: RawDocumentBuf| {
            let images = entry.get_document("options").and_then(|all| all.get_document("changeStreamPreAndPostImages"));
            images.and_then(|images| images.get_bool("enabled")).unwrap_or(false)
        };
        if self.enables_images && !describe(deployment, &self.watched).await?.is_some_and(has_images) {
            let command = doc! { "collMod": &self.watched.name, "changeStreamPreAndPostImages": { "enabled": true } };
            if let Err(error) = deployment.client.database(&self.watched.schema).run_command(command).await {
                tracing::warn!("{} has no pre- and post-images, because collMod failed: {}", self.watched, error.kind);
            }
        }
        Ok(())
    }

    pub(crate) async fn newest(&self, deployment: &Deployment) -> MongoResult<Option<String>> {
        let order = if self.capped_bytes.is_some() {
            doc! { "$natural": -1 }
        } else {
            doc! { "_id": -1 }
        };
        // A collection that was dropped and created again has no token of its own.
        for filter in self.own_tokens(deployment).await?.into_iter().chain([Document::new()]) {
            let tokens = self.collection(deployment);
            let found = tokens.find_one(filter).sort(order.clone()).await.doing(&format!("reading {}", self.name))?;
            if let Some(found) = found {
                return Ok(Some(found.get_str("value").map_err(|_| MongoError::BadToken)?.to_owned()));
            }
        }
        Ok(None)
    }

    async fn own_tokens(&self, deployment: &Deployment) -> MongoResult<Option<Document>> {
        let uuid = |entry: RawDocumentBuf| {
            Some(faster_hex::hex_string_upper(entry.get_document("info").ok()?.get_binary("uuid").ok()?.bytes))
        };
        Ok(describe(deployment, &self.watched).await?.and_then(uuid).map(|uuid| doc! { "value": { "$regex": uuid } }))
    }

    fn collection(&self, deployment: &Deployment) -> mongodb::Collection<Document> {
        deployment.client.database(&self.name.schema).collection(&self.name.name)
    }
}

/// Connects when it first has a token to write.
pub struct TokenWriter {
    url: MongoUrl,
    tokens: TokenCollection,
    /// With the filter for the tokens that a new one replaces.
    link: Option<(Deployment, Option<Document>)>,
}

impl TokenWriter {
    pub fn new(url: MongoUrl, tokens: TokenCollection) -> Self {
        Self { url, tokens, link: None }
    }

    pub async fn write(&mut self, token: &str) -> Result<()> {
        let (deployment, older) = match &mut self.link {
            Some(link) => link,
            unlinked => {
                let deployment = Deployment::connect(&self.url).await?;
                let own = self.tokens.own_tokens(&deployment).await?;
                unlinked.insert((deployment, own.filter(|_| self.tokens.capped_bytes.is_none())))
            }
        };
        let (collection, id) = (self.tokens.collection(deployment), ObjectId::new());
        let doing = format!("storing a resume token in {}", self.tokens.name);
        collection.insert_one(doc! { "_id": id, "value": token }).await.doing(&doing).map_err(about_writing)?;
        if let Some(older) = older {
            let filter = doc! { "$and": [older.clone(), { "_id": { "$ne": id }, "value": { "$lte": token } }] };
            // The connector's own user need not be allowed to delete.
            if let Err(error) = collection.delete_many(filter).await {
                tracing::debug!("the older tokens stay in {}: {}", self.tokens.name, error.kind);
            }
        }
        Ok(())
    }
}

async fn describe(deployment: &Deployment, name: &TableName) -> MongoResult<Option<RawDocumentBuf>> {
    let command = doc! { "listCollections": 1, "filter": { "name": &name.name } };
    let reply = deployment.ask(&name.schema, command, &format!("looking for {name}")).await?;
    Ok(first_of(&reply)?.map(ToOwned::to_owned))
}

fn about_writing(error: MongoError) -> MongoError {
    if let MongoError::NotAuthorized(doing) = error { MongoError::MayNotWrite(doing) } else { error }
}
