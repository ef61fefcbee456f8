//! The options of one pipeline, checked and typed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::rules::ColumnRules;
use tidegate_core::window::{AuditSettings, FlushLimits, LoadLimits, OnTableError};
use tidegate_core::{Adoption, Exclusions, Patterns, Selection};
use tidegate_events::Properties;
use tidegate_lake::Retention;
use tracing::level_filters::LevelFilter;

use super::events;
use crate::compat::{self, Format};
use crate::connectors::{Context, Database, Needs, TargetConnector, check_may_be_secret, downcast};
use crate::error::ConfigError;
use crate::options::source::with_authorities;
use crate::options::values::{
    adoption, count, duration_from, freshness, iceberg_version, identifier, log_level, on_table_error, partition_drop,
    period, retention, size, snapshot_mode, switch,
};
use crate::options::{
    AwsPlace, BlobAddress, CatalogAddress, CheckpointAddress, Given, Monitoring, Options, Reference, Secret, governance,
};

/// Each is a connection to the source.
const MOST_WORKERS: u64 = 256;
/// It does not grow with the memory, because a smaller function may have to finish the round.
const COMPACT_MEMORY: u64 = 64 << 20;

#[derive(Clone)]
pub struct Config {
    pub id: String,
    pub(super) source: Option<Arc<dyn Database>>,
    pub(super) target: Option<Arc<dyn TargetConnector>>,
    /// The options whose secrets have not been read. Their addresses are absent until then.
    references: BTreeMap<&'static str, Reference>,
    pub(super) options: Options,
    pub checkpoint: CheckpointAddress,
    pub catalog: Option<CatalogAddress>,
    /// `None` if the lake is to have no Iceberg tables of its current rows.
    pub freshness: Option<Duration>,
    pub iceberg_version: u8,
    pub registry: Option<CheckpointAddress>,
    pub taxonomy: Option<BlobAddress>,
    pub format: Arc<dyn Format>,
    /// Where `run` serves the routes of the tool whose format this is.
    pub foreign_address: Option<String>,
    pub overflow: Option<BlobAddress>,
    pub properties: Properties,
    pub selection: Selection,
    /// Their key is absent until `hash_key_secret`, if there is one, has been read.
    pub columns: ColumnRules,
    pub hash_key_secret: Option<Secret>,
    pub window: Option<Duration>,
    pub linger: Duration,
    pub lease: Duration,
    pub flush: FlushLimits,
    pub workers: Option<usize>,
    pub loads: LoadLimits,
    pub on_table_error: OnTableError,
    pub audit: AuditSettings,
    pub retention: Retention,
    /// Of the whole process, if it is known.
    pub memory: Option<u64>,
    pub compact_memory: u64,
    pub adopt: Adoption,
    pub json: bool,
    pub log_level: LevelFilter,
    pub monitoring: Monitoring,
}

impl Config {
    pub(super) fn check(options: &Options) -> Result<Self, ConfigError> {
        let format = compat::format(options)?;
        let tool = format.tool();
        // As a target, file:// names a folder.
        let in_target = |text: &str| if text.starts_with("file://") { Ok(None) } else { Reference::find(text) };
        let references =
            [("source", options.parse("source", Reference::find)?), ("target", options.parse("target", in_target)?)];
        let references: BTreeMap<_, _> =
            references.into_iter().filter_map(|(option, found)| Some((option, found??))).collect();
        let target = if references.contains_key("target") {
            None
        } else {
            options.parse("target", |text| format.target(text))?
        };
        let mut source = if references.contains_key("source") {
            None
        } else {
            let authorities = options.parse("source-ca", |text| Ok(text.to_owned()))?;
            options.parse("source", |text| format.source(&with_authorities(text, authorities.as_deref())))?
        };
        let needs = target.as_ref().map_or(Needs::ROWS, |target| target.needs());
        let properties = events::properties(options, &*format, needs)?;
        source.iter_mut().try_for_each(|source| source.configure(options, &properties))?;
        // A mistake must not wait until a secret shows what the source is.
        #[cfg(feature = "mongo")]
        crate::connectors::sources::mongo::declared_fields(options)?;
        let workers = options.parse("workers", |text| match count(text)? {
            workers @ ..=MOST_WORKERS => Ok(workers as usize),
            _ => Err(format!("the most is {MOST_WORKERS}")),
        })?;
        let kept = |name, days: u64| {
            options.parse(name, retention).map(|given| given.unwrap_or(Some(Duration::from_hours(24 * days))))
        };
        let table_snapshots =
            options.parse_entries("snapshot", |table, mode| Ok((Patterns::new([table]), snapshot_mode(mode)?)))?;
        let monitoring = Monitoring::check(options)?;
        let (columns, hash_key_secret) = governance::column_rules(options)?;
        let memory = options.parse("memory", size)?.or_else(memory_of_lambda);
        let mut config = Self {
            memory,
            columns,
            hash_key_secret,
            id: options.parse("id", identifier)?.unwrap_or_else(|| "tidegate".to_owned()),
            source: source.map(Arc::from),
            target: target.map(Arc::from),
            references,
            options: options.clone(),
            overflow: options.parse("overflow", |text| BlobAddress::parse(text, "a folder or s3://bucket/prefix"))?,
            checkpoint: options.parse("checkpoint", CheckpointAddress::parse)?.unwrap_or_default(),
            catalog: CatalogAddress::of(options)?,
            freshness: options.parse("freshness", freshness)?.unwrap_or(Some(Duration::ZERO)),
            iceberg_version: options.parse("iceberg-version", iceberg_version)?.unwrap_or(2),
            registry: options.parse("registry", CheckpointAddress::parse)?,
            taxonomy: options.parse("taxonomy", |text| BlobAddress::parse(text, "a path or s3://bucket/key"))?,
            selection: Selection {
                tables: Patterns::new(options.list("tables")),
                append_only: Patterns::new(options.list("append-only")),
                exclusions: Exclusions { lists: properties.lists.clone(), ..governance::exclusions(options)? },
                snapshot: options
                    .parse("snapshot", snapshot_mode)?
                    .or(properties.requests.snapshot)
                    .or(tool.map(|tool| tool.snapshot))
                    .unwrap_or_default(),
                table_snapshots,
                named_by: events::named_tables(options)?,
                snapshot_list: properties.requests.snapshots.tables.clone(),
                partition_drops: options.parse_entries("on-partition-drop", |table, it| {
                    Ok((Patterns::new([table]), partition_drop(it)?))
                })?,
            },
            window: options.parse("window", |text| duration_from(text, Duration::from_millis(1)))?,
            linger: options.parse("linger", |text| duration_from(text, Duration::ZERO))?.unwrap_or_default(),
            lease: options
                .parse("lease", |text| duration_from(text, Duration::from_millis(10)))?
                .unwrap_or(Duration::from_secs(30)),
            flush: FlushLimits {
                rows: options.parse("flush-rows", count)?.unwrap_or(5_000_000),
                bytes: options.parse("flush-bytes", size)?.unwrap_or(512 << 20),
                interval: options
                    .parse("flush-interval", |text| duration_from(text, Duration::ZERO))?
                    .unwrap_or(needs.flush_interval),
            },
            workers,
            loads: LoadLimits {
                workers: workers.unwrap_or(1),
                rows_per_second: options.parse("max-rows-per-second", count)?,
                reload_limit: options
                    .parse("reload-limit", |text| if text == "0" { Ok(0) } else { size(text) })?
                    .unwrap_or(100 << 30),
            },
            on_table_error: options.parse("on-table-error", on_table_error)?.unwrap_or_default(),
            audit: AuditSettings {
                period: options.parse("audit", period)?.flatten(),
                repairs: options.parse("repair", switch)?.unwrap_or(false),
            },
            retention: Retention {
                replaced: kept("keep-replaced", 1)?,
                changes: kept("keep-changes", 7)?,
                deleted: kept("keep-deleted", 30)?,
            },
            compact_memory: options
                .parse("compact-memory", size)?
                .unwrap_or(COMPACT_MEMORY.min(memory.unwrap_or(u64::MAX) / 4)),
            adopt: options.parse("adopt", adoption)?.unwrap_or(if tool.is_some() {
                Adoption::Anything
            } else {
                Adoption::Nothing
            }),
            json: options.parse("json", switch)?.unwrap_or(false),
            log_level: options.parse("log-level", log_level)?.unwrap_or(LevelFilter::INFO),
            foreign_address: compat::address(&*format, options, monitoring.listen)?,
            monitoring,
            properties,
            format,
        };
        config.format.check_selection(&mut config.selection)?;
        match config.target.as_deref().and_then(|target| config.misfit_with(target)) {
            Some(reason) => Err(ConfigError::Unsupported(reason.to_owned())),
            None => Ok(config),
        }
    }

    fn misfit_with(&self, target: &dyn TargetConnector) -> Option<&'static str> {
        let keeps_rows = target.needs().keeps_rows;
        let can_load = self.format.tool().is_none_or(|tool| tool.can_load);
        let has_rest_catalog = matches!(self.catalog, Some(CatalogAddress::Rest(_)));
        Some(if has_rest_catalog && !keeps_rows {
            "only a lake in tidegate's own format has Iceberg tables. Give a folder, s3:// or gs:// as --target, or no --catalog"
        } else if has_rest_catalog && self.freshness.is_none() {
            "a REST catalog holds only the Iceberg tables, which --freshness off leaves out. Leave out one of the two"
        } else if self.glue().is_some() && self.iceberg_version > 2 {
            "Athena reads only version 2 of Iceberg, and Glue's views depend on it. Leave out --iceberg-version, or use a REST catalog"
        } else if self.glue().is_some() && !matches!(target.lake(), Some(BlobAddress::S3 { .. })) {
            "Glue can describe only a lake on S3. Give an s3:// --target, or no --catalog"
        } else if !keeps_rows && (self.audit.period.is_some() || self.audit.repairs) {
            "only a lake in tidegate's own format can be compared with its source. Leave out --audit and --repair"
        } else if !keeps_rows && !self.selection.partition_drops.is_empty() {
            "only a lake in tidegate's own format holds a partition's rows. Leave out --on-partition-drop"
        } else if self.properties.has_outbox() && self.on_table_error == OnTableError::Pause {
            "an outbox's rows are deleted, so a paused one's messages would be lost. Leave out --on-table-error"
        } else if !can_load && self.on_table_error == OnTableError::Pause {
            "this format cannot load a table, so a paused one's changes would be lost. Leave out --on-table-error"
        } else {
            return None;
        })
    }

    /// The database, if the catalog is Glue.
    pub fn glue(&self) -> Option<(&str, &AwsPlace)> {
        if let Some(CatalogAddress::Glue { database, place }) = &self.catalog { Some((database, place)) } else { None }
    }

    pub fn reference(&self, option: &str) -> Option<&Reference> {
        self.references.get(option)
    }

    /// Checks everything again, now that the address is known.
    pub fn with_secret(&self, option: &'static str, reference: &Reference, content: &str) -> Result<Self, ConfigError> {
        let origin = format!("the {option} from {}", reference.secret);
        let invalid = |reason| ConfigError::Invalid { origin: origin.clone(), reason };
        let url = reference.complete(content).map_err(invalid)?;
        if option == "target" {
            check_may_be_secret(&url).map_err(invalid)?;
        }
        if Reference::find(&url).map_err(invalid)?.is_some() {
            return Err(invalid("it refers to another secret; name that one instead".into()));
        }
        let mut options = self.options.clone();
        options.values.insert(option, Given { texts: vec![url], origin });
        Self::check(&options)
    }

    pub fn has_addresses_of(&self, other: &Self) -> bool {
        ["source", "target"].iter().all(|option| self.options.list(option) == other.options.list(option))
    }

    fn absent(&self, option: &'static str) -> ConfigError {
        if self.references.contains_key(option) { ConfigError::Unread(option) } else { ConfigError::Missing(option) }
    }

    /// The source then gives whole rows, whatever the pipeline's target would want.
    pub fn without_target(&self) -> Self {
        Self { target: None, ..self.clone() }
    }

    /// For a target of the program's own, which gets whole rows, soon.
    pub fn for_own_target(&self) -> Self {
        let is_given = self.options.values.contains_key("flush-interval");
        let interval = if is_given { self.flush.interval } else { Duration::from_secs(1) };
        Self { flush: FlushLimits { interval, ..self.flush }, ..self.without_target() }
    }

    pub fn source(&self) -> Result<&dyn Database, ConfigError> {
        self.source.as_deref().ok_or_else(|| self.absent("source"))
    }

    pub fn source_as<T: Any>(&self) -> Option<&T> {
        downcast(self.source.as_deref()?)
    }

    pub fn target(&self) -> Result<&dyn TargetConnector, ConfigError> {
        self.target.as_deref().ok_or_else(|| self.absent("target"))
    }

    pub fn target_as<T: Any>(&self) -> Option<&T> {
        downcast(self.target.as_deref()?)
    }

    pub fn lake(&self) -> Option<&BlobAddress> {
        self.target.as_ref()?.lake()
    }

    pub fn context(&self) -> Context<'_> {
        let needs = self.target.as_ref().map_or(Needs::ROWS, |target| target.needs());
        Context {
            pipeline: &self.id,
            selection: &self.selection,
            properties: &self.properties,
            needs,
            overflow: self.overflow.as_ref(),
            memory: self.memory,
            keep_deleted: self.retention.deleted,
            has_deadline: false,
            commits: None,
            // With no target, the source is only being looked at.
            takes_over: !needs.takes_rows,
        }
    }

    /// An option's text, if it has been set.
    pub fn given(&self, option: &str) -> Option<String> {
        self.options.list(option).pop()
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let values = self.options.values.iter().map(|(name, given)| (*name, given));
        let entries = self.options.entries.iter().map(|(name, _, given)| (*name, given));
        values.chain(entries).filter(|(_, given)| given.origin.starts_with("--")).map(|(name, _)| name).collect()
    }
}

fn memory_of_lambda() -> Option<u64> {
    Some(u64::from(std::env::var("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").ok()?.parse::<u32>().ok()?) << 20)
}
