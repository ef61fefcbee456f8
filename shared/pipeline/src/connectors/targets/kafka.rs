//! `kafka://`: Debezium's events, in transactions.

use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{Findings, Held, Result, TableRecord, Target};
use tidegate_events::{Broker, Kafka, KafkaUrl};

use crate::connectors::events;
use crate::connectors::ports::{Context, Database, Needs, Scheme, TargetConnector};

pub const SCHEME: Scheme<dyn TargetConnector> = Scheme {
    names: &["kafka://"],
    form: "kafka://",
    has_login: true,
    parse: |text| Ok(Box::new(KafkaAt(KafkaUrl::parse(text)?))),
};

pub struct KafkaAt(pub KafkaUrl);

impl KafkaAt {
    fn broker(&self, context: Context<'_>) -> Result<Kafka> {
        Ok(Kafka::new(self.0.with_properties(&context.properties.topics)?, context.pipeline))
    }
}

#[async_trait]
impl TargetConnector for KafkaAt {
    /// Its events stay unseen until their commit.
    fn needs(&self) -> Needs {
        Needs::events(Duration::from_millis(100))
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        events::debezium(self.broker(context)?, source, context).await
    }

    async fn examine(
        &self,
        tables: &[TableRecord],
        context: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        // A routed event's topic and key are not known from its table.
        let tables = if context.properties.routes() { &[] } else { tables };
        let topics = tables.iter().filter_map(|table| Some((table.destination.clone()?, !table.schema.key.is_empty())));
        let kafka = self.broker(context)?;
        let address = kafka.address();
        let sends_truncates = context.properties.sends_truncates();
        let held = kafka.examine(context.pipeline, topics.collect(), sends_truncates, findings).await?;
        Ok(held.map(|held| (address, held)))
    }
}
