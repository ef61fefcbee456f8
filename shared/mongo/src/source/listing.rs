//! Listing the collections to capture, and telling for each whether the stream holds all of it.

use std::sync::Arc;

use tidegate_core::limits::check_table_count;
use tidegate_core::{
    Capture, CapturedTable, Error, History, Numbering, Result, Selection, SkippedTable, SourceState, TableSchema,
};

use super::{MongoOptions, MongoSource, State};
use crate::collections::{self, Collection};
use crate::continuity::OplogEntry;
use crate::error::MongoResult;
use crate::{arrivals, fields, images};

impl MongoSource {
    pub(super) async fn list(&mut self, state: &mut State, remembered: &[Arc<TableSchema>]) -> Result<Capture> {
        // Both come first, so that the listing is later than they are.
        let arrivals = self.arrivals.take();
        let now = self.read_clock().await?;
        let mut capture = Capture::default();
        let listed = self.selected(&mut capture).await?;
        let arrived = arrivals::record(&arrivals, &listed, &mut state.arrivals);
        self.has_images = listed.iter().any(|collection| collection.has_images);
        capture.warnings.extend(images::warnings(&self.options, &listed));

        let was_selected = state.scope.matcher();
        for collection in listed {
            let history = if arrived.contains(&collection.id) {
                History::Missed
            } else if !was_selected(&collection.name) || state.scope.exclusions.uses_registry {
                History::Unknown
            } else if !state.is_new && self.is_clone(&collection, remembered).await? {
                History::Missed
            } else {
                History::Logged { needs_first_load: state.follows_a_gap }
            };
            capture.tables.push(CapturedTable {
                membership: state.arrivals.get(&collection.id).map(u64::to_string).unwrap_or_default(),
                schema: self.schema_of(collection, remembered).await?,
                history,
                storage: SourceState::Null,
                numbering: Numbering::default(),
                partitions: Vec::new(),
                warnings: Vec::new(),
                obstacle: None,
            });
        }
        self.schemas = capture.tables.iter().map(|table| table.schema.clone()).collect();
        self.listed_at = now;
        self.record_scope(state).await?;
        Ok(capture)
    }

    async fn selected(&self, Capture { skipped, warnings, .. }: &mut Capture) -> Result<Vec<Collection>> {
        let mut listed = collections::list(self.deployment(), &self.scope).await?;
        let MongoOptions { tables, exclusions, .. } = self.options.clone();
        warnings.extend(exclusions.idle_patterns(listed.iter().map(|it| &it.name)).iter().map(ToString::to_string));
        let selection = Selection { tables, exclusions, ..Selection::default() };
        skipped.extend(listed.iter().filter_map(|collection| selection.held_back(&collection.name)));
        listed.retain(|collection| selection.includes(&collection.name));
        check_table_count(listed.len())?;
        skipped.extend(listed.iter().filter_map(|it| Some(SkippedTable::new(&it.name, it.obstacle?))));
        listed.retain(|collection| collection.obstacle.is_none());
        Ok(listed)
    }

    async fn is_clone(&self, collection: &Collection, remembered: &[Arc<TableSchema>]) -> Result<bool> {
        if !collection.is_capped || remembered.iter().any(|schema| schema.id == collection.id) {
            return Ok(false);
        }
        let is_in_the_stream =
            arrivals::is_in_the_stream(self.deployment(), &self.scope, collection, self.listed_at).await;
        Ok(!is_in_the_stream.map_err(|error| Error::from(error).about(&collection.name))?)
    }

    /// Columns are inferred once, so that they do not come and go with the sample.
    async fn schema_of(&self, collection: Collection, remembered: &[Arc<TableSchema>]) -> Result<Arc<TableSchema>> {
        let earlier = remembered.iter().filter(|schema| schema.name == collection.name);
        let inferred = earlier.map(|schema| fields::inferred_columns(schema)).find(|columns| !columns.is_empty());
        let columns = match inferred {
            Some(columns) => columns.to_vec(),
            None if self.options.builds_rows => {
                let sampled = self.sampler.columns(self.deployment(), &collection.name).await;
                sampled.map_err(|error| Error::from(error).about(&collection.name))?
            }
            None => Vec::new(),
        };
        Ok(fields::schema(collection.name, collection.id, &columns, &self.options.fields))
    }

    async fn record_scope(&mut self, state: &mut State) -> MongoResult<()> {
        let has_changed = serde_json::json!(state.scope) != serde_json::json!(self.scope);
        if has_changed {
            state.scope = self.scope.clone();
            state.scope_since = self.listed_at + 1;
        }
        if has_changed || state.oplog_entry.is_none() && !self.deployment().is_sharded {
            state.oplog_entry = OplogEntry::newest(self.deployment()).await?;
        }
        state.is_new = false;
        // What the registry allowed before is not on record.
        self.selected_since = if self.scope.exclusions.uses_registry { u64::MAX } else { state.scope_since };
        Ok(())
    }
}
