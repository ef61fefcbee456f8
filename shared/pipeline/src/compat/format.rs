//! What `--format` decides. tidegate's own formats take every default here.

use std::any::Any;

use async_trait::async_trait;
use tidegate_core::{Result, Selection, SnapshotMode};

use crate::connectors::{Context, Database, TargetConnector, parse_source, parse_target};
use crate::error::ConfigError;

#[async_trait]
pub trait Format: Any + Send + Sync {
    /// The source, with the names and the start that this format's tool would use.
    fn source(&self, url: &str) -> Result<Box<dyn Database>, String> {
        parse_source(url)
    }

    fn target(&self, url: &str) -> Result<Box<dyn TargetConnector>, String> {
        parse_target(url)
    }

    /// What stands in for another tool takes its slot over, and has no use for Debezium's properties.
    fn tool(&self) -> Option<Tool> {
        None
    }

    fn check_selection(&self, _selection: &mut Selection) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Called when `init` has caught up.
    async fn after_init(&self, _target: &dyn TargetConnector) -> Result<()> {
        Ok(())
    }

    /// Removes what its tool may have made on the source, and lists that.
    async fn tear_down(&self, _source: &dyn Database, _context: Context<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// The habits of a tool that tidegate replaces.
#[derive(Clone, Copy)]
pub struct Tool {
    pub snapshot: SnapshotMode,
    /// Where it serves HTTP.
    pub address: Option<&'static str>,
    /// Whether `teardown` has work to do even if no window has run.
    pub leaves_a_slot: bool,
    /// Whether it has a message for a row that is merely there.
    pub can_load: bool,
}

pub struct Debezium;

impl Format for Debezium {}

/// MongoDB's own events.
pub struct ChangeEvent;

impl ChangeEvent {
    const PURPOSE: &str = "the format change-event is for MongoDB to a broker or stdout";
}

impl Format for ChangeEvent {
    fn source(&self, url: &str) -> Result<Box<dyn Database>, String> {
        let source = parse_source(url)?;
        if url.starts_with("mongodb") { Ok(source) } else { Err(Self::PURPOSE.into()) }
    }

    fn target(&self, url: &str) -> Result<Box<dyn TargetConnector>, String> {
        let target = parse_target(url)?;
        if target.needs().takes_rows { Err(Self::PURPOSE.into()) } else { Ok(target) }
    }
}

/// `connector` as the one kind that a format is made for.
pub fn expect<T: Any>(connector: Box<dyn Any>, purpose: &str) -> Result<Box<T>, String> {
    connector.downcast().map_err(|_| purpose.to_owned())
}
