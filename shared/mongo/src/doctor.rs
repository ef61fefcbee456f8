//! `tidegate doctor` for MongoDB. It only reads.

use std::time::Duration;

use bson::doc;
use futures_util::TryStreamExt;
use tidegate_core::{Findings, Patterns, Position, Result, Selection, Source, SourceState};

use crate::collections::{self, quoted};
use crate::deployment::{Deployment, to_time};
use crate::error::{Doing, MongoError, MongoResult};
use crate::images;
use crate::oplog::Oplog;
use crate::options::MongoOptions;
use crate::source::MongoSource;
use crate::url::MongoUrl;

const DOING: &str = "examining the deployment";
const HOUR: u32 = 3600;
/// Enough to notice a stopped pipeline and mend it.
const ENOUGH_OPLOG: u32 = 24 * HOUR;

pub struct MongoDoctor {
    url: MongoUrl,
    options: MongoOptions,
    deployment: Deployment,
}

impl MongoDoctor {
    pub async fn connect(url: MongoUrl, options: MongoOptions) -> Result<Self> {
        Ok(Self { deployment: Deployment::connect(&url).await?, url, options })
    }

    /// `resume` is the checkpoint's state and where the next window would start, once set-up has ended.
    pub async fn examine(self, resume: Option<(&SourceState, &Position)>, findings: &mut Findings) -> Result<()> {
        findings.pass("source.connection", format!("MongoDB \"{}\" at {}", self.deployment.name, self.url));
        let outcome = self.check_all(resume, findings).await;
        drop(tokio::time::timeout(Duration::from_secs(1), self.deployment.client.shutdown()).await);
        outcome
    }

    async fn check_all(&self, resume: Option<(&SourceState, &Position)>, findings: &mut Findings) -> Result<()> {
        if let Some((state, position)) = resume {
            let mut source = MongoSource::new(self.url.clone(), self.options.clone());
            source.deployment = Some(self.deployment.clone());
            if findings.require("source.log", source.verify(&mut state.clone(), position).await).is_none() {
                return Ok(());
            }
        }
        let resume = resume.map(|(_, position)| position.log.saturating_sub(1));
        match self.open_stream(resume.unwrap_or(self.deployment.now().await?)).await {
            Err(MongoError::NotAuthorized(_)) => {
                findings.block("source.privileges", "this user may not watch for changes", self.grant_to_read());
                return Ok(());
            }
            Ok(()) if resume.is_some() => findings.pass("source.log", "the oplog reaches back to the checkpoint"),
            outcome => _ = findings.require("source.log", outcome),
        }
        self.check_collections(findings).await?;
        match self.check_oplog(resume, findings).await {
            Ok(()) => {}
            Err(_) if self.deployment.is_sharded => findings.warn(
                "source.oplog",
                "a router does not show how long its shards' oplogs are",
                "Run rs.printReplicationInfo() on each shard, and see that it covers a day",
            ),
            Err(MongoError::NotAuthorized(_)) => findings.warn(
                "source.oplog",
                "this user may not see how long the oplog is",
                self.grant(r#"{role: "read", db: "local"}"#),
            ),
            Err(error) => findings.explain(tidegate_core::Severity::Warning, "source.oplog", error),
        }
        Ok(())
    }

    /// The server finds lost history only once it reads.
    async fn open_stream(&self, start: u64) -> MongoResult<()> {
        let scope = self.options.scope(&self.url);
        let options = doc! { "startAtOperationTime": to_time(start) };
        let (database, command) = scope.watch(options, [doc! { "$changeStreamSplitLargeEvent": {} }]);
        let mut cursor = self.deployment.cursor(database, command, true, DOING).await?;
        for _ in 0..2 {
            cursor.try_next().await.doing(DOING)?;
        }
        Ok(())
    }

    fn grant_to_read(&self) -> String {
        self.grant(&match &self.url.database {
            Some(database) => format!(r#"{{role: "read", db: {}}}"#, quoted(database)),
            None => r#"{role: "readAnyDatabase", db: "admin"}"#.to_owned(),
        })
    }

    fn grant(&self, role: &str) -> String {
        let (connection, login) = (&self.url.connection, self.url.connection.credential.as_ref());
        let Some(user) = login.and_then(|login| login.username.as_deref()) else {
            return format!("Put a user that has the role {role} in --source");
        };
        let home = login.and_then(|login| login.source.as_deref()).or(connection.default_database.as_deref());
        format!("db.getSiblingDB({}).grantRolesToUser({}, [{role}])", quoted(home.unwrap_or("admin")), quoted(user))
    }

    async fn check_collections(&self, findings: &mut Findings) -> MongoResult<()> {
        const CHECK: &str = "source.tables";
        let scope = self.options.scope(&self.url);
        let mut listed = match collections::list(&self.deployment, &scope).await {
            Err(MongoError::NotAuthorized(_)) => {
                findings.block("source.privileges", "this user may not list the collections", self.grant_to_read());
                return Ok(());
            }
            listed => listed?,
        };
        for name in Patterns::new(&scope.patterns).unmatched(listed.iter().map(|collection| &collection.name)) {
            findings.warn(
                CHECK,
                format!("{name} matches no collection yet"),
                "Correct --tables; see `tidegate discover`",
            );
        }
        let MongoOptions { tables, exclusions, .. } = self.options.clone();
        let selection = Selection { tables, exclusions, ..Selection::default() };
        selection.check_patterns(listed.iter().map(|collection| &collection.name), findings);
        listed.retain(|collection| selection.includes(&collection.name));
        for collection in &listed {
            let name = &collection.name;
            if let Some(obstacle) = collection.obstacle {
                findings.warn(CHECK, format!("{name} is left out: {obstacle}"), "Leave it out of --tables");
            } else if let Some(lack) = images::lack(&self.options, collection) {
                findings.warn("source.images", lack, images::command_to_keep(name));
            }
        }
        match listed.iter().filter(|collection| collection.obstacle.is_none()).count() {
            0 => findings.warn(CHECK, "there is no collection to capture yet", "Check the database in --source"),
            count => findings.pass(CHECK, format!("collections that would be captured: {count}")),
        }
        Ok(())
    }

    async fn check_oplog(&self, resume: Option<u64>, findings: &mut Findings) -> MongoResult<()> {
        let Oplog { oldest, now, kept } = Oplog::measure(&self.deployment).await?;
        let message = format!("at its present rate the oplog holds {:.1} hours", kept / f64::from(HOUR));
        if kept < f64::from(ENOUGH_OPLOG) {
            let fix = "db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 48}) // on each member";
            findings.warn("source.oplog", format!("{message}; a longer stop needs a resync"), fix);
        } else {
            findings.pass("source.oplog", message);
        }
        let behind =
            resume.map(to_time).filter(|resume| resume.time >= oldest).map(|resume| now.saturating_sub(resume.time));
        if let Some(behind) = behind.filter(|behind| f64::from(*behind) > kept / 2.0) {
            let message = format!("the checkpoint is {behind} s old, which is over half of what the oplog holds");
            findings.warn("source.oplog", message, "Run `tidegate drain` now, and more often");
        }
        Ok(())
    }
}
