//! Reading the source beside its pipeline: for a load's workers, and for `verify`.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{
    ChangeStream, Observer, Position, Result, Source, SourceState, StreamRequest, TableReader, TableRecord, TableSchema,
};

use super::{MongoSource, State};
use crate::collections;
use crate::deployment::Deployment;

/// A source that is never acknowledged changes nothing, so this is one, with the pipeline's own scope and columns.
pub struct MongoObserver(MongoSource);

impl MongoObserver {
    pub async fn new(of: &MongoSource, stored: &SourceState, remembered: &[Arc<TableSchema>]) -> Result<Self> {
        let mut source = MongoSource { schemas: remembered.to_vec(), ..of.clone() };
        if source.deployment.is_none() {
            source.deployment = Some(Deployment::connect(&source.url).await?);
            source.verify(&mut stored.clone(), &Position::default()).await?;
            source.scope = State::read(stored)?.scope;
            let listed = collections::list(source.deployment(), &source.scope).await?;
            source.schemas.retain(|schema| listed.iter().any(|collection| collection.name == schema.name));
        }
        Ok(Self(source))
    }
}

#[async_trait]
impl Observer for MongoObserver {
    fn tables(&self) -> Vec<Arc<TableSchema>> {
        self.0.schemas.clone()
    }

    async fn reader(&self, _: Option<&TableRecord>) -> Result<Box<dyn TableReader>> {
        self.0.clone().reader(0).await
    }

    async fn log_end(&self) -> Result<u64> {
        self.0.clone().log_end().await
    }

    async fn peek(&self, from: &Position, end: u64) -> Result<Option<Box<dyn ChangeStream>>> {
        let request = StreamRequest::at(from);
        if from.log < end { self.0.clone().stream(request).await.map(Some) } else { Ok(None) }
    }
}
