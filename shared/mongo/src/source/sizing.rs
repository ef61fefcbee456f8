//! How large a collection is, and where to cut it, without reading it.

use bson::{RawBsonRef, RawDocument, doc};
use futures_util::TryStreamExt;
use tidegate_core::{TableName, TableSize};

use crate::deployment::Deployment;
use crate::error::{Doing, MongoResult};

const DOCUMENTS_PER_CUT: usize = 16;

/// A user who may not read the statistics gets a size of nothing, and so a load in one sequence.
pub async fn size_of(deployment: &Deployment, table: &TableName) -> TableSize {
    let statistics = deployment.ask(&table.schema, doc! { "collStats": &table.name }, "sizing a collection").await;
    let number = |name: &str| match statistics.as_ref().ok()?.get(name).ok()?? {
        RawBsonRef::Int32(number) => Some(number as u64),
        RawBsonRef::Int64(number) => Some(number as u64),
        other => other.as_f64().map(|number| number as u64),
    };
    TableSize { rows: number("count").unwrap_or(0), bytes: number("size").unwrap_or(0) }
}

/// Quantiles of a random sample, which the server sorts as it does the `_id` index.
pub async fn cuts(deployment: &Deployment, table: &TableName, parts: usize) -> MongoResult<Vec<Vec<String>>> {
    let sample = (parts * DOCUMENTS_PER_CUT) as i64;
    let pipeline =
        [doc! { "$sample": { "size": sample } }, doc! { "$group": { "_id": "$_id" } }, doc! { "$sort": { "_id": 1 } }];
    let (command, doing) =
        (doc! { "aggregate": &table.name, "pipeline": &pipeline[..], "cursor": {} }, format!("dividing {table}"));
    let (mut cursor, mut ids) = (deployment.cursor(&table.schema, command, false, &doing).await?, Vec::new());
    while let Some(batch) = cursor.try_next().await.doing(&doing)? {
        let documents =
            batch.doc_slices().doing(&doing)?.into_iter().filter_map(|document| document.ok()?.as_document());
        ids.extend(documents.map(|id: &RawDocument| vec![tidegate_core::value::to_hex(id.as_bytes())]));
    }
    Ok(ids.into_iter().skip(DOCUMENTS_PER_CUT - 1).step_by(DOCUMENTS_PER_CUT).take(parts - 1).collect())
}
