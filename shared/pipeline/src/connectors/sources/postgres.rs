//! `postgres://`: a logical replication slot.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use tidegate_core::{Findings, Lsn, Result, SourceConnector};
use tidegate_events::{Autocreate, Properties, ReplicaIdentity as Asked};
use tidegate_lake::{ReadGrants, SourceDescription};
use tidegate_postgres::{
    DebeziumOptions, History, Offset, Offsets, PostgresDoctor, PostgresSource, PostgresUrl, Publishing,
    ReplicaIdentity, SourceOptions,
};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::connectors::offsets::ConnectorOffsets;
use crate::connectors::ports::{Context, Database, Examiner, Past, Scheme};
use crate::error::ConfigError;
use crate::options::Options;
use crate::stores::aws;
use crate::stores::secrets::kept_object;

pub const SCHEME: Scheme<dyn Database> = Scheme {
    names: &["postgres://", "postgresql://"],
    form: "postgres://user:password@host:port/database",
    has_login: true,
    parse: |text| Ok(Box::new(Postgres::new(PostgresUrl::parse(text)?))),
};

#[derive(Clone)]
pub struct Postgres {
    pub url: PostgresUrl,
    /// As in [`SourceOptions`].
    pub fills_unchanged: bool,
    pub start: Option<Lsn>,
    /// The roles whose grants a lake's manifest lists, if it lists any. None named means all.
    pub listed_roles: Option<Vec<String>>,
}

/// Each role's columns, or `None` for all.
type Readers = BTreeMap<String, Option<Vec<String>>>;

impl Postgres {
    fn new(url: PostgresUrl) -> Self {
        Self {
            url: url.with_cloud(Arc::new(AwsLogin)),
            fills_unchanged: false,
            start: None,
            listed_roles: Some(Vec::new()),
        }
    }

    pub fn source(&self, context: Context<'_>) -> PostgresSource {
        let options = SourceOptions {
            pipeline: context.pipeline.to_owned(),
            selection: context.selection.clone(),
            via_partition_root: context.needs.takes_rows || context.properties.via_partition_root,
            follows_renames: context.needs.takes_rows,
            keeps_rows: context.needs.keeps_rows,
            fills_unchanged: self.fills_unchanged,
            start: self.start,
        };
        PostgresSource::new(self.url.clone(), options).for_debezium(self.debezium_options(context))
    }

    fn debezium_options(&self, context: Context<'_>) -> DebeziumOptions {
        let asked = &context.properties.replication;
        let identity = |identity: &Asked| match identity {
            Asked::Default => ReplicaIdentity::Default,
            Asked::Full => ReplicaIdentity::Full,
            Asked::Index(name) => ReplicaIdentity::Index(name.clone()),
        };
        DebeziumOptions {
            replaces_other_plugin: asked.names_other_plugin,
            publishing: asked.autocreate.map(|mode| match mode {
                Autocreate::AllTables => Publishing::AllTables,
                Autocreate::Filtered => Publishing::Filtered,
                Autocreate::NoTables => Publishing::NoTables,
                Autocreate::Disabled => Publishing::Disabled,
            }),
            refuses_failover: asked.failover == Some(false),
            only_loads: context.properties.requests.snapshots.ends_after_load,
            identities: asked.identities.iter().map(|(tables, asked)| (tables.clone(), identity(asked))).collect(),
            offsets: self.url.offsets.clone().filter(|_| context.takes_over),
        }
    }

    /// The database's id, and the readers of each table that has any.
    pub async fn grants(&self, source: &PostgresSource) -> Result<(String, BTreeMap<String, Arc<Readers>>)> {
        let wanted = self.listed_roles.as_deref().unwrap_or_default();
        let (granted, mut by_table) = (source.grants().await?, BTreeMap::new());
        for mut grant in granted.grants {
            grant.readers.retain(|role, _| wanted.is_empty() || wanted.contains(role));
            let readers = Arc::new(grant.readers);
            let tables = grant.tables.iter().filter(|_| !readers.is_empty());
            by_table.extend(tables.map(|table| (table.to_string(), readers.clone())));
        }
        Ok((granted.database_id, by_table))
    }

    fn grant_reader(&self, context: Context<'_>) -> ReadGrants {
        let shared = Arc::new((self.clone(), self.source(context)));
        let read = move || {
            let shared = shared.clone();
            // On a task of its own, so that its login is computed beside the window's and not between them.
            let task = AbortOnDropHandle::new(tokio::spawn(async move { shared.0.grants(&shared.1).await }));
            task.then(async |joined| match joined.map_err(JoinError::try_into_panic) {
                Ok(outcome) => outcome,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is shutting down.
                Err(Err(_)) => std::future::pending().await,
            })
            .boxed()
        };
        Arc::new(read)
    }
}

#[async_trait]
impl Database for Postgres {
    fn configure(&mut self, options: &Options, properties: &Properties) -> Result<(), ConfigError> {
        self.url.offsets = ConnectorOffsets::of(options, properties)?.map(|offsets| Arc::new(offsets) as _);
        options.parse_entries("fields", |_, _| Err::<(), _>("it is for MongoDB's fields".to_owned())).map(drop)
    }

    fn name(&self) -> Option<&str> {
        Some(self.url.database())
    }

    async fn execute(&self, statement: &str, context: Context<'_>) -> Result<()> {
        self.source(context).execute(statement).await
    }

    fn connector(&self, context: Context<'_>) -> Box<dyn SourceConnector> {
        Box::new(self.source(context))
    }

    fn description(&self, context: Context<'_>) -> SourceDescription {
        let read_grants = self.listed_roles.is_some().then(|| self.grant_reader(context));
        SourceDescription { kind: "postgres", database: Some(self.url.database().to_owned()), read_grants }
    }

    async fn examiner(&self, context: Context<'_>) -> Result<Box<dyn Examiner>> {
        Ok(Box::new(PostgresDoctor::connect(self.source(context)).await?))
    }
}

#[async_trait]
impl Examiner for PostgresDoctor {
    async fn examine(self: Box<Self>, past: Option<Past<'_>>, findings: &mut Findings) -> Result<()> {
        let history = past.as_ref().map(|&Past { state, ref resume, ref loaded, adopts, is_running }| History {
            state,
            resume: resume.as_ref(),
            loaded,
            adopts,
            is_running,
        });
        PostgresDoctor::examine(&self, history, findings).await
    }
}

#[async_trait]
impl Offsets for ConnectorOffsets {
    async fn read(&self) -> Result<Offset> {
        let offset = serde_json::from_value(self.fetch().await?.pop().unwrap_or_default());
        offset.map_err(|cause| self.unreadable(format!("the offset is not one of Postgres ({cause})")))
    }
}

/// RDS's login tokens and certificate bundle.
struct AwsLogin;

#[async_trait]
impl tidegate_postgres::Cloud for AwsLogin {
    async fn login_token(&self, server: &str, user: &str) -> Result<String> {
        aws::rds_token(server, user).await
    }

    async fn object(&self, url: &str) -> Result<Option<Arc<[u8]>>> {
        kept_object(url, "sslrootcert").await
    }
}
