//! What pg-cdc's format needs of the source and the lake. In any other format, each of these does nothing.

use tidegate_core::{Discovered, Result, SourceConnector};
use tidegate_lake::Description;
use tidegate_postgres::PostgresSource;

use crate::config::{Config, Format};
use crate::lake_jobs::LakeJobs;
use crate::{Pipeline, wiring};

fn source(config: &Config) -> Result<Option<PostgresSource>> {
    Ok(config.source()?.postgres().filter(|_| config.format.is_pg_cdc()).map(|url| wiring::postgres(config, url)))
}

pub async fn describe(config: &Config) -> Result<Option<Description>> {
    let (Format::PgCdc { slot, .. }, Some(source)) = (&config.format, source(config)?) else { return Ok(None) };
    let (postgres_version, tables) = tokio::try_join!(source.version(), source.discover())?;
    // It lists the tables that its rules exclude, and not those that it cannot capture.
    let is_ruled_out = |table: &&Discovered| table.reason == "explicit exclude" || table.reason.starts_with("policy:");
    Ok(Some(Description {
        slot: slot.clone(),
        postgres_version,
        tags: tables.iter().filter(|it| !it.tags.is_empty()).map(|it| (it.table.clone(), it.tags.clone())).collect(),
        excluded: tables.iter().filter(is_ruled_out).map(|it| (it.table.clone(), it.reason.clone())).collect(),
        tombstone_retention: config.retention.deleted.map(|kept| format!("{}h", kept.as_secs_f64() / 3600.0)),
    }))
}

pub async fn export_pending(pipeline: &Pipeline) -> Result<()> {
    match pipeline.config.format.is_pg_cdc() && pipeline.plugs.target.is_none() {
        true => tidegate_lake::export_pending(LakeJobs(pipeline).store().await?).await,
        false => Ok(()),
    }
}

/// The slot and the publication go even if it was pg-cdc that made them.
pub async fn tear_down(config: &Config) -> Result<Vec<String>> {
    match source(config)? {
        Some(source) => source.drop_slot_and_publication().await,
        None => Ok(Vec::new()),
    }
}
