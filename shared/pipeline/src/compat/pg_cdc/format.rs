//! `--format pg-cdc`: a lake that pg-cdc's readers can read, from pg-cdc's slot.

use async_trait::async_trait;
use tidegate_compat::pg_cdc::{self, Description};
use tidegate_core::{
    Discovered, Findings, Held, Result, Selection, SnapshotMode, SourceConnector, TableRecord, Target,
};

use crate::compat::format::{Format, Tool, expect};
use crate::connectors::sources::postgres::Postgres;
use crate::connectors::targets::lake::{LakeAt, open_lake};
use crate::connectors::{Context, Database, Needs, TargetConnector, downcast, parse_source, parse_target};
use crate::error::ConfigError;
use crate::options::{BlobAddress, Options, split_list};
use crate::stores;

pub const KEYS: &[&str] = &["slot", "publication", "roles"];
const PURPOSE: &str = "the format pg-cdc is for Postgres to a lake";

pub struct PgCdc {
    slot: String,
    publication: String,
    /// Those that the manifest lists, if it lists any. None named means all.
    roles: Option<Vec<String>>,
}

impl PgCdc {
    pub fn check(options: &Options) -> Result<Self, ConfigError> {
        let text = |key| options.entry("compat", key);
        Ok(Self {
            slot: text("slot").unwrap_or_else(|| "pg_cdc_slot".to_owned()),
            publication: text("publication").unwrap_or_else(|| "pg_cdc_pub".to_owned()),
            roles: text("roles").map(|roles| if roles == "*" { Vec::new() } else { split_list(&roles) }),
        })
    }
}

fn postgres(source: &dyn Database) -> Result<&Postgres, ConfigError> {
    downcast(source).ok_or_else(|| ConfigError::Unsupported(PURPOSE.into()))
}

#[async_trait]
impl Format for PgCdc {
    fn source(&self, url: &str) -> Result<Box<dyn Database>, String> {
        let source = expect::<Postgres>(parse_source(url)?, PURPOSE)?;
        let url = source.url.or_names(&self.slot, &self.publication)?;
        Ok(Box::new(Postgres { url, fills_unchanged: true, start: None, listed_roles: self.roles.clone() }))
    }

    fn target(&self, url: &str) -> Result<Box<dyn TargetConnector>, String> {
        Ok(Box::new(PgCdcLake { lake: *expect(parse_target(url)?, PURPOSE)?, slot: self.slot.clone() }))
    }

    fn tool(&self) -> Option<Tool> {
        Some(Tool { snapshot: SnapshotMode::Initial, address: None, leaves_a_slot: true, can_load: true })
    }

    fn check_selection(&self, selection: &mut Selection) -> Result<(), ConfigError> {
        let mut modes = selection.table_snapshots.iter().map(|(_, mode)| *mode).chain([selection.snapshot]);
        match modes.any(|mode| mode == SnapshotMode::Never) {
            true => {
                Err(ConfigError::Unsupported("pg-cdc's readers need each table's base. Leave --snapshot out".into()))
            }
            false => Ok(()),
        }
    }

    async fn after_init(&self, target: &dyn TargetConnector) -> Result<()> {
        let Some(lake) = target.lake() else { return Ok(()) };
        pg_cdc::export_pending(stores::blobs(lake).await?).await
    }

    /// The slot and the publication go even if it was pg-cdc that made them.
    async fn tear_down(&self, source: &dyn Database, context: Context<'_>) -> Result<Vec<String>> {
        postgres(source)?.source(context).drop_slot_and_publication().await
    }
}

struct PgCdcLake {
    lake: LakeAt,
    slot: String,
}

#[async_trait]
impl TargetConnector for PgCdcLake {
    fn needs(&self) -> Needs {
        self.lake.needs()
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        let blobs = stores::blobs(&self.lake.0).await?;
        let server = postgres(source)?.source(context);
        let (postgres_version, tables) = tokio::try_join!(server.version(), server.discover())?;
        // It lists the tables that its rules exclude, and not those that it cannot capture.
        let is_ruled_out =
            |table: &&Discovered| table.reason == "explicit exclude" || table.reason.starts_with("policy:");
        let description = Description {
            slot: self.slot.clone(),
            postgres_version,
            tags: tables
                .iter()
                .filter(|it| !it.tags.is_empty())
                .map(|it| (it.table.clone(), it.tags.clone()))
                .collect(),
            excluded: tables.iter().filter(is_ruled_out).map(|it| (it.table.clone(), it.reason.clone())).collect(),
            tombstone_retention: context.keep_deleted.map(|kept| format!("{}h", kept.as_secs_f64() / 3600.0)),
        };
        Ok(open_lake(pg_cdc::own_lake(blobs, description), source, context))
    }

    async fn examine(
        &self,
        tables: &[TableRecord],
        context: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        let store = stores::blobs(&self.lake.0).await?;
        if !pg_cdc::awaits_take_over(store.clone()).await? {
            return self.lake.examine(tables, context, findings).await;
        }
        stores::check_writing(&self.lake.0, "target.access", findings).await;
        Ok(Some((store.address(), Held::atomic(None))))
    }

    fn lake(&self) -> Option<&BlobAddress> {
        self.lake.lake()
    }
}
