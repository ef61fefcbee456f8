//! The [`Mirror`] port for the lake: what the source's catalog says of each table, and loads in ranges.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use chrono::Utc;
use tidegate_core::{
    CatalogUpdate, Holding, Mirror, Patterns, Present, RangeTarget, Repairer, Result, Standing, TableName, TableSchema,
};

use super::origin::warn_of_stale_roles;
use super::{Lake, Ranges};
use crate::catalog::{self, CurrentTables};
use crate::commit::{Load, TableLog};

impl Lake {
    pub(super) fn log_of(&self, name: &TableName) -> Option<&TableLog> {
        let drafted = self.writes.draft.as_ref().and_then(|draft| draft.get(&name.to_string()));
        drafted.or_else(|| self.writes.committed(&self.ledger, name)).map(|table| &table.log)
    }

    fn next_rename(
        &self,
        present: &[Arc<TableSchema>],
        archives: &Patterns,
        generation: u32,
    ) -> Option<(TableName, TableName)> {
        let mut unknown =
            present.iter().filter(|it| !it.holds_documents() && self.log_of(&it.name).is_none()).peekable();
        let known = unknown.peek().map(|_| self.tables())?;
        let was = |table: &TableSchema, log: &TableLog| {
            log.standing != Standing::Dropped && log.layout.has_source(generation, table.id)
        };
        unknown.find_map(|table| {
            let from = known.iter().find(|name| self.log_of(name).is_some_and(|log| was(table, log)))?;
            (archives.matches(&table.name) || !archives.matches(from)).then(|| (from.clone(), table.name.clone()))
        })
    }

    /// Makes no commit necessary if nothing differs.
    pub(super) fn set_log(&mut self, name: &TableName, log: TableLog) {
        if self.log_of(name) != Some(&log) {
            self.writes.drafted(&self.ledger, name).table.log = log;
        }
    }
}

#[async_trait]
impl Mirror for Lake {
    fn tables(&self) -> Vec<TableName> {
        let drafted = self.writes.draft.iter().flat_map(|draft| draft.tables().map(|(_, table)| &table.name));
        let names: BTreeSet<_> = self.ledger.record.tables.values().map(|table| &table.name).chain(drafted).collect();
        names.into_iter().filter(|name| self.log_of(name).is_some()).cloned().collect()
    }

    fn follow(&mut self, table: &Present<'_>, standing: Standing) -> bool {
        if let Some(error) = self.unread_grants.take() {
            warn_of_stale_roles(error);
        }
        let mut log = self.log_of(&table.schema.name).cloned().unwrap_or_default();
        let mut layout = log.layout.clone();
        let fits = layout.follow(table);
        let is_running = log.load.is_some_and(|load| standing == Standing::Loading(load.number));
        // A load's files must all have the ids that its Iceberg table will have.
        let fits = fits && !(is_running && layout.conversions() != log.layout.conversions());
        let must_fit = match (&standing, &log.standing) {
            (Standing::Current | Standing::Repairing, _) if log.is_frozen() => return false,
            (Standing::Repairing, _) if log.lacks_rows => return false,
            (Standing::Repairing, _) => true,
            (Standing::Current, Standing::Current) => true,
            // Its drop is in the log, as a truncate.
            (Standing::Current, Standing::Dropped) if table.schema.holds_documents() => true,
            (Standing::Current, _) => return false,
            _ => is_running,
        };
        if must_fit && (!fits || log.broken_after.is_some()) {
            return false;
        }
        // While a load is awaited, readers keep the columns that go with the old rows.
        let is_awaited = matches!(standing, Standing::Loading(_)) && !is_running && !log.layout.is_new();
        if fits && !is_awaited {
            log.layout = layout;
        }
        log.lacks_rows |= matches!(standing, Standing::Loading(_));
        log.shown_until.take_if(|_| standing != Standing::Repairing);
        (log.load, log.standing, log.dropped_at) = (log.load.filter(|_| is_running), standing, None);
        self.set_log(&table.schema.name, log);
        true
    }

    fn holding(&self, table: &Present<'_>) -> Holding {
        let Some(log) = self.log_of(&table.schema.name) else { return Holding::Nothing };
        let base = self.writes.committed(&self.ledger, &table.schema.name).and_then(|it| it.base.as_ref());
        let has_rows = match base {
            Some(base) => log.head.rows > 0 || base.files.iter().any(|file| file.rows > 0),
            // Changes can arrive before any window has seen their table, and then its first load is still to come.
            None => {
                log.head.rows > 0 && !log.lacks_rows && table.schema.columns.iter().any(|it| log.layout.has_seen(it))
            }
        };
        match has_rows {
            false => Holding::Nothing,
            true if !log.is_frozen() && log.layout.clone().follow(table) => Holding::Rows,
            true => Holding::Misfits,
        }
    }

    async fn follow_renames(
        &mut self,
        present: &[Arc<TableSchema>],
        archives: &Patterns,
        generation: u32,
    ) -> Result<()> {
        // Another layout's readers find a table's folder by its name.
        if self.ledger.record.extension.is_some() {
            return Ok(());
        }
        // One rename may free the name for the next.
        while let Some((from, to)) = self.next_rename(present, archives, generation) {
            self.writes.stage_all(&self.ledger).await?;
            self.writes.draft(&self.ledger).rename(&self.ledger, &from, &to);
        }
        Ok(())
    }

    fn has_logged(&self, table: &TableName, column: &str) -> bool {
        self.log_of(table).is_some_and(|log| log.layout.has_logged(column))
    }

    fn set_aside(&mut self, table: &TableName, standing: Standing, expires: bool) {
        let Some(mut log) = self.log_of(table).cloned() else { return };
        if log.standing != Standing::Dropped {
            // Only now, so that an archive stays when its name is tidied out of the settings later.
            log.dropped_at = (standing == Standing::Dropped).then(Utc::now);
            (log.standing, log.load, log.shown_until) = (standing, None, None);
        }
        log.dropped_at.take_if(|_| !expires);
        self.set_log(table, log);
    }

    fn is_divided(&self, table: &TableName, load: u64) -> bool {
        self.log_of(table).and_then(|log| log.load).is_some_and(|head| head.number == load && head.is_divided)
    }

    async fn divide(&mut self, table: &Present<'_>, load: u64, cuts: Vec<Vec<String>>) -> Result<()> {
        self.writes.stage_delta(&self.ledger, &table.schema.name).await?;
        self.writes.drafted(&self.ledger, &table.schema.name).start_load(table, load, Some(&cuts));
        Ok(())
    }

    async fn finish_divided(&mut self, table: &TableName) -> Result<()> {
        self.refresh().await?;
        let load = self.writes.committed(&self.ledger, table).and_then(|table| table.loading.as_ref());
        let exact_values = load.map_or(0, Load::exact_values);
        self.writes.draft(&self.ledger).exact_values.fetch_add(exact_values, Ordering::Relaxed);
        self.writes.drafted(&self.ledger, table).finish_load();
        Ok(())
    }

    fn ranges(&self) -> Arc<dyn RangeTarget> {
        Arc::new(Ranges::new(self.store.clone()))
    }

    fn repairer(&mut self) -> Option<&mut dyn Repairer> {
        Some(self)
    }

    fn catalog_update(&self) -> Option<CatalogUpdate> {
        Some(catalog::describe(&self.ledger.record, &self.ledger.store.address(), &CurrentTables::default()))
    }
}
