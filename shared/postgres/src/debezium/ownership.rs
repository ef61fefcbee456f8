//! Whose a slot is. A connector's file takes over Debezium's without asking, so it must know one of tidegate's.

use tidegate_core::Adoption;

use super::Publishing;
use super::names::beside;
use crate::connection::Sql;
use crate::error::{PostgresError, PostgresResult};
use crate::publication;
use crate::source::{PostgresSource, default_name};

impl PostgresSource {
    /// For a slot that exists, and that the checkpoint does not know.
    pub(crate) async fn check_may_adopt(&self, sql: &Sql, adopt: Adoption) -> PostgresResult<()> {
        let slot = self.names.slot.clone();
        match adopt {
            Adoption::Nothing => Err(PostgresError::SlotOfAnotherPipeline(slot)),
            Adoption::Foreign if self.debezium.only_loads => Err(PostgresError::SlotOfAnotherPipeline(slot)),
            Adoption::Foreign if publication::is_marked(sql, &self.names).await? => {
                Err(PostgresError::SlotOfEarlierRun(slot))
            }
            Adoption::Foreign | Adoption::Anything => Ok(()),
        }
    }

    /// Where the slot is read with someone else's publication, nothing else would show that it is ours now.
    pub(crate) async fn mark_slot(&self) -> PostgresResult<()> {
        let may_create = self.debezium.publishing.is_some_and(|mode| mode != Publishing::Disabled);
        if !may_create || self.server().is_standby || publication::is_marked(self.sql(), &self.names).await? {
            return Ok(());
        }
        match publication::create_mark(self.sql(), &self.names).await {
            Err(refusal @ PostgresError::Server { .. }) => {
                let slot = &self.names.slot;
                tracing::warn!("another connector's file that names slot \"{slot}\" would take it over: {refusal}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// A file gives its pipeline the same id whatever its `slot.name`, so a trial can find production's checkpoint.
    pub(crate) fn check_slot_is_named(&self, recorded: &str) -> PostgresResult<()> {
        let Some(given) = self.url.slot.clone().filter(|_| self.debezium.names_a_connector()) else { return Ok(()) };
        match [&given, &beside(&given), &default_name(&self.options.pipeline)].iter().any(|name| *name == recorded) {
            true => Ok(()),
            false => Err(PostgresError::OtherSlot { recorded: recorded.to_owned(), given }),
        }
    }
}
