//! `nats://`: Debezium's events, in one JetStream stream.

use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{Findings, Held, Result, TableRecord, Target};
use tidegate_events::{Broker, Nats, NatsUrl};

use crate::connectors::events;
use crate::connectors::ports::{Context, Database, Needs, Scheme, TargetConnector};

pub const SCHEME: Scheme<dyn TargetConnector> = Scheme {
    names: &["nats://"],
    form: "nats://",
    has_login: true,
    parse: |text| Ok(Box::new(NatsAt(NatsUrl::parse(text)?))),
};

pub struct NatsAt(pub NatsUrl);

#[async_trait]
impl TargetConnector for NatsAt {
    fn needs(&self) -> Needs {
        Needs::events(Duration::from_secs(1))
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        events::debezium(Nats::new(self.0.clone(), context.topic_prefix()), source, context).await
    }

    async fn examine(
        &self,
        _: &[TableRecord],
        context: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        let nats = Nats::new(self.0.clone(), context.topic_prefix());
        Ok(Some((nats.address(), nats.examine(findings).await?)))
    }
}
