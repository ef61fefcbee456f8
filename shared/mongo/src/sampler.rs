//! Infers a collection's columns from its newest documents, which best foretell the next ones.

use std::collections::HashMap;
use std::sync::Arc;

use bson::doc;
use futures_util::TryStreamExt;
use tidegate_core::{Column, TableName};
use tokio::sync::Mutex;

use crate::deployment::Deployment;
use crate::error::{Doing, MongoResult};
use crate::fields::Census;

const SAMPLE_DOCUMENTS: i32 = 1000;

/// Its clones agree: a collection that has yielded columns is not sampled again.
#[derive(Clone, Default)]
pub struct Sampler(Arc<Mutex<HashMap<TableName, Vec<Column>>>>);

impl Sampler {
    pub async fn columns(&self, deployment: &Deployment, table: &TableName) -> MongoResult<Vec<Column>> {
        let mut inferred = self.0.lock().await;
        let columns = inferred.entry(table.clone()).or_default();
        if columns.is_empty() {
            *columns = sample(deployment, table).await?;
        }
        Ok(columns.clone())
    }
}

async fn sample(deployment: &Deployment, table: &TableName) -> MongoResult<Vec<Column>> {
    let (doing, mut census) = (format!("sampling {table}"), Census::default());
    let command = doc! { "find": &table.name, "sort": { "_id": -1 }, "batchSize": SAMPLE_DOCUMENTS, "singleBatch": true, "limit": SAMPLE_DOCUMENTS };
    let mut cursor = deployment.cursor(&table.schema, command, false, &doing).await?;
    while let Some(batch) = cursor.try_next().await.doing(&doing)? {
        let documents = batch.doc_slices().doing(&doing)?.into_iter();
        documents.filter_map(|document| document.ok()?.as_document()).for_each(|document| census.count(document));
    }
    Ok(census.columns())
}
