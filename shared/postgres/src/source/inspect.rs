//! Looking at the server without changing it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::{Discovered, Fault, Gauge, LogFigures, Lsn, Position, Result, TableName};
use tokio_postgres::types::Type;

use super::PostgresSource;
use super::capture::prefer_primary_keys;
use crate::catalog::{Listed, Table};
use crate::connection::{Connector, Sql};
use crate::error::PostgresResult;
use crate::publication::{self, Carried, Choice, NOT_OWNED, Refusal, Survey, is_member, rows_elsewhere};
use crate::slot;
use crate::state::Server;
use crate::wal::flushed_lsn;

#[derive(Debug, Serialize, Deserialize)]
pub struct SlotStatus {
    pub slot: String,
    pub active: bool,
    pub invalidated: bool,
    pub confirmed_lsn: Option<String>,
    pub lag_bytes: Option<u64>,
    pub retained_wal_bytes: Option<u64>,
}

impl PostgresSource {
    pub(super) async fn survey_tables(&self) -> Result<Vec<Discovered>> {
        let sql = self.plain_connection().await?;
        self.with_present_names(&sql).await?.survey_through(sql).await
    }

    async fn survey_through(&self, sql: Sql) -> Result<Vec<Discovered>> {
        let (server, selection) = (Server::read(&sql).await?, &self.options.selection);
        let mut survey = Survey::take(&sql, selection, &self.names, &[], server.version).await?;
        if self.options.writes_debezium_events() {
            prefer_primary_keys(&mut survey, &HashMap::new());
        }
        let publications = publication::read(&sql, &self.names).await?;
        let foreign = match self.manages(&publications, &server) {
            true => None,
            false => Some(Carried::read(&sql, &publications, &survey).await?),
        };
        let mut absent: HashSet<_> = foreign.iter().flat_map(|it| it.absent(&survey)).map(|table| table.oid).collect();
        if let Some(carried) = &foreign {
            for table in self.joiners(&sql, &server, &publications, &survey, carried).await? {
                absent.remove(&table.oid);
            }
        }
        let is_captured = |oid| match &foreign {
            Some(carried) => carried.tables.contains_key(&oid),
            None => matches!(survey.choice(oid), Some(Choice::Capture | Choice::AppendOnly)),
        };
        let refusal = |listed: &Listed| match &foreign {
            Some(carried) => carried.refused.get(&listed.oid).cloned(),
            None => self.refusal_under_own_publication(&survey, listed),
        };
        let exclusions = &selection.exclusions;
        exclusions.idle_patterns(survey.listed.iter().map(|it| &it.name)).iter().for_each(|it| tracing::warn!("{it}"));
        let exclusion = |listed: &Listed| {
            let of_parent = |oid: &u32| exclusions.reason(&survey.listed.iter().find(|table| table.oid == *oid)?.name);
            let of_tool = |tool| format!("a work table of {tool}; name it in --tables to capture it");
            let reason = exclusions.reason(&listed.name).or_else(|| listed.ancestors.iter().find_map(of_parent));
            let of_extension = |name| format!("a table of the extension {name}; name it in --tables to capture it");
            let of_extension = survey.of_extensions.get(&listed.oid).map(of_extension);
            reason.or_else(|| selection.work_table(&listed.name).map(of_tool)).or(of_extension)
        };
        let line = |listed: &Listed| {
            let table = survey.described.get(&listed.oid);
            let generated = table.into_iter().flat_map(|table| &table.attributes).filter(|a| a.is_generated);
            let generated: Vec<_> = generated.map(|attribute| attribute.name.as_str()).collect();
            let generated =
                (!generated.is_empty()).then(|| format!("without generated columns {}", generated.join(", ")));
            let elsewhere = table.and_then(|table| rows_elsewhere(&survey, table, is_captured)).map(|it| it.problem);
            let published = foreign.as_ref().and_then(|carried| carried.tables.get(&listed.oid));
            let held = table.and_then(|table| survey.obstacle(table, published));
            let held = held.map(|error| format!("its rows cannot be read for now: {}", error.to_error()));
            let is_unpublishable = foreign.is_none() && !listed.is_owned && !is_member(&publications, listed);
            let note = generated.into_iter().chain(elsewhere).chain(held).collect::<Vec<_>>().join("; ");
            let (status, reason) = match survey.choice(listed.oid) {
                _ if let Some(refusal) = refusal(listed) => ("exclude", refusal.reason(&listed.name)),
                _ if absent.contains(&listed.oid) => ("exclude", self.why_absent(&survey, listed)),
                None if table.is_some() => return None,
                None => ("exclude", exclusion(listed).unwrap_or_else(|| "not matched by --tables".to_owned())),
                Some(Choice::Capture | Choice::AppendOnly) if is_unpublishable => ("exclude", NOT_OWNED.to_owned()),
                Some(Choice::AppendOnly) => ("append_only", note),
                Some(_) if foreign.is_some() => ("include", note),
                Some(Choice::Skip(reason)) => ("exclude", reason.to_string()),
                Some(Choice::Capture) => ("include", note),
            };
            let key = table.into_iter().flat_map(Table::key_attributes).map(|a| a.name.clone()).collect();
            let has_own_name = |_: &&Table| !self.options.via_partition_root || foreign.is_some();
            let parts = table.into_iter().flat_map(|table| survey.leaves_of(table).filter(has_own_name).chain([table]));
            let schemas = parts.map(|part| part.schema(&survey.types, |_| true)).collect();
            Some(Discovered { key, schemas, ..Discovered::new(&listed.name, status, reason, exclusions) })
        };
        Ok(survey.listed.iter().filter_map(line).collect())
    }

    /// What a window would refuse once it has published the chosen tables.
    pub(crate) fn refusal_under_own_publication(&self, survey: &Survey, table: &Listed) -> Option<Refusal> {
        let is_chosen = |oid: &u32| matches!(survey.choice(*oid), Some(Choice::Capture | Choice::AppendOnly));
        let arrives_by_name = match self.options.via_partition_root {
            true => is_chosen(&table.oid),
            false => !table.is_partitioned && table.ancestors.iter().any(is_chosen),
        };
        let part = survey.unlogged_part(survey.described.get(&table.oid).filter(|_| arrives_by_name)?.oid)?;
        Some(Refusal::Unlogged(part.clone()))
    }

    pub async fn slot_status(&self) -> Result<Option<SlotStatus>> {
        let sql = self.plain_connection().await?;
        let name = self.with_present_names(&sql).await?.names.slot;
        let (slot, end) = (slot::read(&sql, &name).await?, flushed_lsn(&sql).await?);
        let behind = |lsn: Option<Lsn>| lsn.map(|lsn| end.0.saturating_sub(lsn.0));
        Ok(slot.map(|slot| SlotStatus {
            slot: name,
            active: slot.holder.is_some(),
            invalidated: slot.is_lost(),
            confirmed_lsn: slot.confirmed.map(|lsn| lsn.to_string()),
            lag_bytes: behind(slot.confirmed),
            retained_wal_bytes: behind(slot.restart),
        }))
    }

    pub(super) async fn gauge_slot(&self, resume: Option<&Position>) -> Result<Gauge> {
        let sql = self.any_connection().await?;
        let name = match self.link {
            Some(_) => self.names.slot.clone(),
            None => self.with_present_names(&sql).await?.names.slot,
        };
        let (slot, end) = tokio::try_join!(slot::read(&sql, &name), flushed_lsn(&sql))?;
        let figures = LogFigures {
            lag_bytes: resume.and_then(|resume| end.0.checked_sub(resume.log)),
            retained_wal_bytes: Some(slot.and_then(|slot| slot.restart).map_or(0, |lsn| end.0.saturating_sub(lsn.0))),
            oplog_seconds_left: None,
        };
        Ok(Gauge { end: end.0, figures })
    }

    pub(super) async fn has_column(&self, table: &TableName, column: &str) -> PostgresResult<bool> {
        let query = "
            SELECT to_json(EXISTS (
                SELECT FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname = $1::name AND relname = $2::name AND attname = $3::name AND attnum > 0))";
        let names = [(&table.schema as _, Type::TEXT), (&table.name as _, Type::TEXT), (&column as _, Type::TEXT)];
        self.any_connection().await?.value(query, &names, "reading the catalog").await
    }

    async fn any_connection(&self) -> PostgresResult<Arc<Sql>> {
        match &self.link {
            Some(link) => Ok(link.sql.clone()),
            None => self.plain_connection().await.map(Arc::new),
        }
    }

    pub(crate) async fn plain_connection(&self) -> PostgresResult<Sql> {
        Connector::new(self.url.clone(), "tidegate".to_owned()).await?.sql().await
    }
}
