//! Other names for the slot and the publication, where a connector's own are taken by what we cannot use.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::Publishing;
use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::publication::{self, Names, joined};
use crate::source::{PostgresSource, default_name};

#[derive(Deserialize)]
struct FoundSlot {
    name: String,
    is_of_other_plugin: bool,
}

impl PostgresSource {
    /// A copy, not yet open, with the names that hold on this server.
    pub(crate) async fn with_present_names(&self, sql: &Sql) -> PostgresResult<Self> {
        let mut source = Self::new((*self.url).clone(), self.options.clone()).for_debezium(self.debezium.clone());
        let shares_publication = matches!(self.debezium.publishing, Some(Publishing::AllTables | Publishing::Filtered));
        if !self.debezium.names_a_connector() {
            return Ok(source);
        }
        if self.debezium.only_loads {
            // Debezium uses neither slot nor publication for that, so any with the file's names are another connector's.
            source.names.slot = default_name(&self.options.pipeline);
            if self.would_create_own_publication() {
                source.names.main = source.names.slot.clone();
            }
            return Ok(source);
        }
        let (given, beside) = (source.names.slot.clone(), beside(&source.names.slot));
        let query = "
            SELECT slot_name AS name, plugin <> 'pgoutput' AS is_of_other_plugin FROM pg_replication_slots
            WHERE slot_name IN ($1, $2) AND database = current_database()";
        let slots: Vec<FoundSlot> =
            sql.rows(query, &[(&given, Type::TEXT), (&beside, Type::TEXT)], "reading the slot").await?;
        let exists = |name: &str| slots.iter().any(|slot| slot.name == name);
        let has_other_plugin = slots.iter().any(|slot| slot.name == given && slot.is_of_other_plugin);
        // After a crossing, the file may well be changed to name pgoutput.
        let has_crossed = exists(&beside) && (has_other_plugin || !exists(&given));
        if has_crossed || self.debezium.replaces_other_plugin && (has_other_plugin || exists(&beside)) {
            source.names.slot = beside;
            source.replaced_slot = has_other_plugin.then_some(given);
        }
        if shares_publication {
            // Connectors can share a publication of all tables. Ours holds one pipeline's tables alone.
            let Names { slot, main } = &source.names;
            let apart = Names { slot: slot.clone(), main: joined(main, slot) };
            let (under_given, under_own) =
                tokio::try_join!(publication::read(sql, &source.names), publication::read(sql, &apart))?;
            let is_taken = under_given.iter().any(|it| source.names.is_another_pipelines(it)) && !exists(slot);
            if is_taken || under_own.iter().any(|it| apart.owns(it)) {
                source.names = apart;
            }
        }
        Ok(source)
    }
}

/// The slot that we make in place of one of another plugin.
pub(super) fn beside(slot: &str) -> String {
    joined(slot, "tidegate")
}
