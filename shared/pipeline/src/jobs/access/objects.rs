//! Matches Glue's tables and columns with the source's. Glue names each table's lake, whose manifest knows the rest.

use std::collections::BTreeMap;

use serde::Deserialize;
use tidegate_aws::Aws;
use tidegate_core::{Error, Result};
use tidegate_governance::{AccessError, Governed, Resource};
use tidegate_store::{ListedTable, glue_tables};

use crate::config::Config;
use crate::options::BlobAddress;
use crate::stores;

/// The lake's own columns that hold none of a row's values.
const BOOKKEEPING: [&str; 8] =
    ["__op", "__seq", "__epoch", "__commit_time", "__commit_position", "__commit_index", "__unchanged", "__changed_at"];

#[derive(Deserialize)]
struct Manifest {
    source: Source,
    schemas: BTreeMap<String, Schema>,
}

#[derive(Deserialize)]
struct Source {
    kind: String,
    database: Option<String>,
}

#[derive(Deserialize)]
struct Schema {
    columns: Vec<Column>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    /// Absent from what pg-cdc wrote.
    source_name: Option<String>,
    delta_name: Option<String>,
    base_name: Option<String>,
}

/// All that tidegate has made in `database`, and the first failure to read one of their lakes.
pub async fn governed(config: &Config, aws: &Aws, database: &str) -> Result<(Vec<Governed>, Option<Error>)> {
    let tables =
        glue_tables(aws, database).await?.ok_or_else(|| AccessError::NoCatalog(format!("glue://{database}")))?;
    let mut lakes = BTreeMap::<_, Vec<_>>::new();
    for table in &tables {
        if let (Some(lake), Some(key)) = (&table.lake, &table.source_table) {
            lakes.entry(lake).or_default().push((table, key));
        }
    }
    let (mut objects, mut unreadable) = (Vec::new(), None);
    for (lake, tables) in lakes {
        match manifest(config, lake).await {
            Ok(manifest) => {
                for (table, key) in tables {
                    objects.push(manifest.governed(table, key)?);
                }
            }
            Err(error) => unreadable = unreadable.or(Some(error)),
        }
    }
    objects.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((objects, unreadable))
}

async fn manifest(config: &Config, lake: &str) -> Result<Manifest> {
    let unknown = |cause: String| AccessError::UnknownLake { lake: lake.to_owned(), cause };
    let Ok(BlobAddress::S3 { bucket, prefix, place }) = BlobAddress::parse(lake, "") else {
        return Err(unknown("it is not on S3".to_owned()).into());
    };
    if place != Default::default() {
        return Err(unknown("its address has parameters".to_owned()).into());
    }
    let place = match config.lake() {
        Some(BlobAddress::S3 { bucket: own, place, .. }) if *own == bucket => place.clone(),
        _ => place,
    };
    let blob = stores::blobs(&BlobAddress::S3 { bucket, prefix, place }).await?.get("manifest.json").await?;
    let blob = blob.ok_or_else(|| unknown("it has no manifest.json".to_owned()))?;
    Ok(serde_json::from_slice(&blob.bytes).map_err(|cause| unknown(format!("in its manifest.json, {cause}")))?)
}

impl Manifest {
    /// A column that is no longer the source's, such as a renamed one in the change log, might hold anything. So might
    /// `__exact`, and a collection's `document`.
    fn governed(&self, listed: &ListedTable, key: &str) -> Result<Governed> {
        let table = Resource::of_printed_table(self.source.database.as_deref(), key)?;
        let has_any_field = self.source.kind == "mongodb";
        let known = self.schemas.get(key).into_iter().flat_map(|schema| &schema.columns);
        let source_names: BTreeMap<_, _> = known.map(|column| (column.name_in(&listed.name), column)).collect();
        let holds = |name: &String| {
            let source_name = source_names.get(name).map(|column| column.source_name.as_ref().unwrap_or(&column.name));
            match source_name.filter(|name| !(has_any_field && *name == "document")) {
                Some(source_name) => table.child(source_name),
                None => table.clone(),
            }
        };
        let columns = listed
            .columns
            .iter()
            .filter(|name| source_names.contains_key(*name) || !BOOKKEEPING.contains(&name.as_str()));
        let columns = columns.map(|name| (name.clone(), holds(name))).collect();
        Ok(Governed { name: listed.name.clone(), table, columns, has_any_field })
    }
}

impl Column {
    fn name_in(&self, object: &str) -> String {
        let other = match object.rsplit_once("__") {
            Some((_, "changes" | "micros")) => &self.delta_name,
            Some((_, "base")) => &self.base_name,
            _ => &None,
        };
        other.as_ref().unwrap_or(&self.name).to_lowercase()
    }
}
