//! Where a new pipeline starts, if that is not now.

use tidegate_core::{Position, Result};

use super::MongoSource;
use crate::debezium::Offsets;
use crate::error::MongoError;
use crate::event::position_after;
use crate::options::Start;

impl MongoSource {
    pub(super) async fn given_start(
        &mut self,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<Option<Position>> {
        let delivered = delivered.map(|delivered| Position { generation, ..delivered.clone() });
        let token = match self.options.start.clone() {
            Start::Now => None,
            Start::AfterDebezium(offsets) if generation != 1 => {
                if offsets.is_some() {
                    tracing::warn!(
                        "--offsets is ignored, because this pipeline has run before, or takes the place of one"
                    );
                }
                None
            }
            Start::AfterDebezium(None) => {
                tracing::warn!(
                    "this pipeline is new, and starts from now. If it replaces a Debezium connector, the changes since \
                     that stopped get no events. To go on from its position instead, start with another --id, and \
                     give --offsets Kafka Connect's address"
                );
                None
            }
            // After a kill in mid-set-up, the target holds only the start.
            Start::AfterDebezium(Some(offsets)) => {
                return Ok(self.after_debezium(&*offsets, generation).await?.max(delivered));
            }
            _ if delivered.is_some() => return Ok(delivered),
            Start::After(token) => token,
            Start::AfterStored(tokens) => tokens.newest(self.deployment()).await?,
        };
        Ok(token.map(|token| position_after(&token, generation)).transpose()?)
    }

    async fn after_debezium(&mut self, offsets: &dyn Offsets, generation: u32) -> Result<Option<Position>> {
        let offsets = offsets.read().await?;
        let positions: Vec<_> = offsets.iter().map(|offset| offset.position(generation)).collect::<Result<_>>()?;
        let earliest = positions.into_iter().min().flatten();
        if offsets.iter().any(|offset| offset.is_in_snapshot) {
            tracing::info!("Debezium had not finished its snapshot, so that starts again");
            return Ok(earliest);
        }
        let start = earliest.ok_or(MongoError::BadToken)?;
        // Now, while other offsets can still be given: the server says so if its oplog no longer reaches that far.
        self.watch_settings().open(start.log).await?;
        tracing::info!("going on from Debezium's offsets");
        self.takes_over = true;
        Ok(Some(start))
    }
}
