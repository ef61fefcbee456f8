//! What the connectors of brokers share.

use tidegate_core::{Result, Target};
use tidegate_events::{Broker, EventTarget};

use super::ports::{Context, Database};
use crate::stores;

/// `broker` with its overflow store, waiting for a format.
pub async fn with_overflow(broker: impl Broker + 'static, context: Context<'_>) -> Result<EventTarget> {
    let overflow = match context.overflow {
        Some(address) => Some(stores::blobs(address).await?),
        None => None,
    };
    Ok(EventTarget { broker: Box::new(broker), overflow, open_glue: Some(stores::aws::glue_schemas) })
}

pub async fn debezium(
    broker: impl Broker + 'static,
    source: &dyn Database,
    context: Context<'_>,
) -> Result<Box<dyn Target>> {
    let database = source.name().unwrap_or_default();
    with_overflow(broker, context).await?.debezium(context.topic_prefix(), database, context.properties.clone())
}
