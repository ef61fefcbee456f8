//! `stdout`: Debezium's events, as lines of JSON.

use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{Findings, Held, Result, TableRecord, Target};
use tidegate_events::{Broker, Stdout};

use crate::connectors::events;
use crate::connectors::ports::{Context, Database, Needs, Scheme, TargetConnector};

pub const SCHEME: Scheme<dyn TargetConnector> =
    Scheme { names: &["stdout"], form: "stdout", has_login: false, parse: |_| Ok(Box::new(StandardOutput)) };

pub struct StandardOutput;

#[async_trait]
impl TargetConnector for StandardOutput {
    fn needs(&self) -> Needs {
        Needs::events(Duration::from_secs(1))
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        events::debezium(Stdout::default(), source, context).await
    }

    async fn examine(
        &self,
        _: &[TableRecord],
        _: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        let message = "stdout is at least once: a killed window's events are printed again";
        findings.warn("target.delivery", message, "For exactly once, use a lake, Kafka or NATS");
        Ok(Some((Stdout::default().address(), Held::AT_LEAST_ONCE)))
    }
}
