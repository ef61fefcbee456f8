//! A look at the catalog: bringing our publications in step with the selection, and listing what they carry.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::{Capture, CapturedTable, History, SkippedTable, TableSchema};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::types::Type;

use super::history::Chronicle;
use super::{Link, PostgresSource, Storage};
use crate::catalog::Listed;
use crate::error::PostgresResult;
use crate::look::Look;
use crate::publication::{self, Carried, Publication, Published, Reconciler, Refusal, Survey};
use crate::state::{Server, State};
use crate::transactions::{Snapshot, wait_for_writers};

const LONGEST_WAIT_FOR_WRITERS: Duration = Duration::from_secs(1);
/// How a look fails when a table that it has listed is dropped, renamed, replaced or made unlogged before it is done.
const OVERTAKEN_BY_DDL: [&str; 6] = ["XX000", "42P01", "3F000", "22023", "42704", "42710"];
const RETRIES_UNDER_DDL: usize = 4;

/// Whether a slot may already be decoding the transactions that are open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    BeforeSlot,
    WithSlot,
}

impl PostgresSource {
    /// Whether tidegate keeps these in step with the selection. A standby can alter nothing.
    pub(crate) fn manages(&self, publications: &[Publication], server: &Server) -> bool {
        match publications {
            [] => self.would_create_own_publication(),
            _ => !server.is_standby && publications.iter().all(|publication| self.names.owns(publication)),
        }
    }

    pub(super) async fn publish(
        &mut self,
        remembered: &[Arc<TableSchema>],
        stage: Stage,
    ) -> PostgresResult<(Capture, Look)> {
        for _ in 0..RETRIES_UNDER_DDL {
            match self.look(remembered, stage).await {
                Err(error) if OVERTAKEN_BY_DDL.iter().any(|code| error.has_code(code)) => tracing::debug!("{error}"),
                outcome => return outcome,
            }
        }
        self.look(remembered, stage).await
    }

    async fn look(&mut self, remembered: &[Arc<TableSchema>], stage: Stage) -> PostgresResult<(Capture, Look)> {
        let (Link { sql, server, .. }, options) = (self.link(), &self.options);
        let before = Snapshot::take(sql).await?;
        let survey = Survey::take(sql, &options.selection, &self.names, remembered, server.version);
        let (publications, mut survey) = tokio::try_join!(publication::read(sql, &self.names), survey)?;
        let publications = self.state().check_publications(&publications)?;
        let identities = self.set_identities(&survey).await?;
        if identities.any {
            survey = Survey::take(sql, &options.selection, &self.names, remembered, server.version).await?;
        }
        let remembered: HashMap<_, _> = remembered.iter().map(|schema| (schema.id, &**schema)).collect();
        if self.state().prefers_primary_keys {
            prefer_primary_keys(&mut survey, &remembered);
        }
        let is_managed = self.manages(&publications, server);
        let may_drop_joiners = stage == Stage::WithSlot && server.lacks_publication_fix().is_some();
        let mut capture = Capture { warnings: identities.warnings, ..Capture::default() };
        capture.warnings.extend(self.warning_of_replaced_slot().map(|advice| advice.to_string()));
        let reconciler = Reconciler {
            sql,
            survey: &survey,
            via_root: options.via_partition_root,
            names_partitions: !options.follows_renames,
            shuts_out_writers: may_drop_joiners,
        };
        if is_managed {
            (capture.skipped, capture.has_postponed) = reconciler.reconcile(&publications).await?;
            capture.skipped.extend(survey.skipped());
        }
        let mut carried = Carried::read(sql, &publications, &survey).await?;
        if !is_managed {
            let joiners = self.joiners(sql, server, &publications, &survey, &carried).await?;
            if let Some(publication) = publications.first().filter(|_| !joiners.is_empty()) {
                capture.has_postponed = reconciler.add(publication, &joiners).await?;
                carried = Carried::read(sql, &publications, &survey).await?;
            }
        }
        carried.prefers_primary_keys = self.state().prefers_primary_keys;
        let look = Look::new(&before, Snapshot::take(sql).await?, &options.selection);
        let chronicle = Chronicle {
            state: self.state(),
            now: &look,
            uses_registry: options.selection.exclusions.uses_registry,
            may_drop_joiners: may_drop_joiners && !is_managed,
        };
        if chronicle.may_drop_joiners {
            self.refuse_beside_writers(&mut carried, |it| chronicle.has_just_joined(it)).await?;
        }

        let published = survey.listed.iter().filter_map(|table| carried.tables.get(&table.oid));
        capture.tables = published.map(|it| self.captured(it, &chronicle, &survey, &carried)).collect();
        self.list_the_rest(&mut capture, &survey, &carried, is_managed);
        capture.state_can_wait = self.state().last_look.as_ref().is_some_and(|last| last.selection == look.selection);
        // A table that is still waiting to join must be new to the next look too.
        let is_joining = carried.refused.values().any(|refusal| matches!(refusal, Refusal::OpenWriters));
        capture.has_postponed |= is_joining;
        let look = match self.state().last_look.clone().filter(|_| is_joining) {
            Some(last) if capture.state_can_wait => last,
            Some(last) => Look { selection: String::new(), ..last },
            None => look,
        };
        self.carried = Arc::new(carried);
        Ok((capture, look))
    }

    /// A stream that decodes such a writer's transaction drops the table's later changes. Once the writers have ended,
    /// the table's load comes after their commits, and a new stream after the load.
    async fn refuse_beside_writers(
        &self,
        carried: &mut Carried,
        is_joining: impl Fn(&Published) -> bool,
    ) -> PostgresResult<()> {
        let give_up_at = Instant::now() + LONGEST_WAIT_FOR_WRITERS;
        let joining: Vec<_> = carried.tables.values().filter(|it| is_joining(it)).map(|it| it.table.oid).collect();
        for oid in joining {
            let writers = wait_for_writers(&self.link().sql, Some(oid), "waiting for a new table's writers");
            // Each table gets at least the time that asking takes.
            let limit = give_up_at.max(Instant::now() + LONGEST_WAIT_FOR_WRITERS / 10);
            if timeout_at(limit, writers).await.ok().transpose()?.is_none() {
                carried.tables.remove(&oid);
                carried.refused.insert(oid, Refusal::OpenWriters);
            }
        }
        Ok(())
    }

    fn captured(&self, it: &Published, chronicle: &Chronicle<'_>, survey: &Survey, carried: &Carried) -> CapturedTable {
        let mut ways: BTreeSet<_> = it.routes.iter().map(|route| route.name.as_str()).collect();
        if self.state().last_look.is_none() && self.state().newest_table != u32::MAX {
            // Version 0.1 may have made its record.
            ways.extend(it.routes.iter().map(|route| route.first_format_name.as_str()));
        }
        let history = match chronicle.history_of(it) {
            // A load repeats nothing in a target that keeps rows, and settles the table's columns.
            History::Logged { .. } if self.options.follows_renames => History::Unknown,
            history => history,
        };
        CapturedTable {
            schema: it.schema.clone(),
            membership: Vec::from_iter(ways).join(" "),
            history,
            storage: Storage::of(it),
            numbering: it.table.numbering(),
            partitions: it.table.partitions.iter().map(|partition| partition.id).collect(),
            warnings: it.warnings(survey, |oid| carried.tables.contains_key(&oid)),
            obstacle: survey.obstacle(&it.table, Some(it)).map(Into::into),
        }
    }

    fn list_the_rest(&self, capture: &mut Capture, survey: &Survey, carried: &Carried, is_managed: bool) {
        let (selection, skipped) = (&self.options.selection, &mut capture.skipped);
        skipped.extend(carried.refusals(survey).map(|(it, why)| SkippedTable::new(&it.name, why.reason(&it.name))));
        if !is_managed {
            skipped.extend(carried.absent(survey).map(|it| SkippedTable::new(&it.name, self.why_absent(survey, it))));
        }
        skipped
            .extend(self.misspelt_tables(survey).iter().map(|name| SkippedTable::new(name, "there is no such table")));
        let tables = survey.listed.iter().filter(|table| table.ancestors.is_empty());
        skipped.extend(tables.filter_map(|table| selection.held_back(&table.name)));
        let names: BTreeSet<_> = skipped.iter().map(|skipped| &skipped.table).collect();
        let existing = survey.listed.iter().filter(|table| names.contains(&table.name.to_string()));
        let named: BTreeSet<_> = existing.map(|table| table.oid).collect();
        let is_skipped = |table: &&Listed| table.ancestors.iter().chain([&table.oid]).any(|oid| named.contains(oid));
        let skipped_ids = survey.listed.iter().filter(is_skipped).map(|table| table.oid);
        capture.skipped_ids = skipped_ids.filter(|oid| !carried.tables.contains_key(oid)).collect();
        let idle = selection.exclusions.idle_patterns(survey.listed.iter().map(|table| &table.name));
        capture.warnings.extend(idle.iter().map(ToString::to_string));
    }

    /// For a table that someone else's publication does not carry.
    pub(crate) fn why_absent(&self, survey: &Survey, table: &Listed) -> String {
        match survey.unlogged_whole(table) {
            None => format!("it is not in publication \"{}\", which tidegate does not manage", self.names.main),
            Some(part) => Refusal::Unlogged(part.clone()).reason(&table.name),
        }
    }

    /// Version 0.1 kept no transaction id of its set-up. The slot knows one from before the last window.
    pub(super) async fn date_set_up(&self, state: &mut State) -> PostgresResult<()> {
        let query = "SELECT to_json(catalog_xmin::text::int8) FROM pg_replication_slots WHERE slot_name = $1";
        let sql = &self.link().sql;
        let oldest_needed: Option<u32> = sql.value(query, &[(&state.slot, Type::TEXT)], "reading the slot").await?;
        let now = Snapshot::take(sql).await?;
        state.at_set_up = Some(oldest_needed.map_or(now.clone(), |id| now.before(id)));
        Ok(())
    }
}

/// A table whose events have been keyed by its replica identity stays so, or they would move to other partitions.
pub(super) fn prefer_primary_keys(survey: &mut Survey, remembered: &HashMap<u32, &TableSchema>) {
    for table in survey.described.values_mut() {
        let earlier = remembered.get(&table.oid).map(|it| it.key_columns().map(|column| column.number).collect());
        let identity = table.identity_index().filter(|index| !index.is_primary).map(|index| index.columns.clone());
        table.prefers_primary_key = identity.is_none() || earlier != identity;
    }
}
