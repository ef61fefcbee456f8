//! Creating the slot and the publications, and removing them.

use tidegate_core::{Adoption, ErrorKind, Fault, LogStart, Lsn, Position, Removal, Result, SourceState};

use super::start::Start;
use super::{Link, PostgresSource, Stage};
use crate::connection::{identifier, literal};
use crate::error::{Gap, PostgresError, PostgresResult, gap};
use crate::publication::{self, Carried, Names, Survey, is_member};
use crate::reader::SlotSnapshot;
use crate::slot::{self, Lifetime};
use crate::state::State;
use crate::transactions::Snapshot;

impl PostgresSource {
    pub(super) async fn plan_set_up(&mut self, adopt: Adoption) -> Result<SourceState> {
        let Link { sql, server, identity, .. } = self.link();
        let existing = slot::read(sql, &self.names.slot).await?;
        if existing.as_ref().is_some_and(|slot| slot.is_usable) {
            self.check_may_adopt(sql, adopt).await?;
        }
        match &existing {
            Some(slot) if !slot.is_usable => return Err(PostgresError::SlotUnusable(self.names.slot.clone()).into()),
            Some(_) if publication::read(sql, &self.names).await?.is_empty() => {
                return Err(PostgresError::AdoptedWithoutPublication(self.names.main.clone()).into());
            }
            None if server.is_standby && publication::read(sql, &self.names).await?.is_empty() => {
                return Err(PostgresError::NoPublicationOnStandby(identifier(&self.names.main)).into());
            }
            None if !self.would_create_own_publication() && publication::read(sql, &self.names).await?.is_empty() => {
                self.check_publication_may_be_missing()?;
            }
            _ => {}
        }
        let survey = Survey::take(sql, &self.options.selection, &self.names, &[], server.version).await?;
        let misspelt = self.misspelt_tables(&survey);
        if survey.described.is_empty() && !misspelt.is_empty() {
            return Err(PostgresError::NothingSelected(misspelt.join(",")).into());
        }
        self.check_privileges(&survey).await?;
        let state = State {
            system: identity.system.clone(),
            timeline: identity.timeline,
            database: server.database.clone(),
            database_oid: server.database_oid,
            slot: self.names.slot.clone(),
            publication: self.names.main.clone(),
            adopted: existing.is_some(),
            follows_a_gap: false,
            publications: Vec::new(),
            newest_table: u32::MAX,
            at_set_up: Some(Snapshot::take(sql).await?),
            prefers_primary_keys: self.options.writes_debezium_events(),
            last_look: None,
            last_read: None,
            server_started_at: None,
            partly_sent: None,
            left_behind: Vec::new(),
        };
        Ok(state.stored())
    }

    /// A table that the role may not publish or read waits on its own. If that is so of all, nothing is created.
    async fn check_privileges(&self, survey: &Survey) -> PostgresResult<()> {
        let (sql, selection, role) = (&self.link().sql, &self.options.selection, identifier(&self.url.user));
        let publications = publication::read(sql, &self.names).await?;
        let obstacles: Vec<_> = if self.manages(&publications, &self.link().server) {
            let (own, foreign): (Vec<_>, Vec<_>) =
                survey.chosen().partition(|it| it.is_owned || is_member(&publications, it));
            if own.is_empty() && !foreign.is_empty() {
                let tables = foreign.iter().take(10).map(|table| table.name.to_string()).collect::<Vec<_>>().join(", ");
                return Err(PostgresError::MayNotPublish { role, tables, publication: identifier(&self.names.main) });
            }
            let own = own.iter().filter_map(|table| survey.described.get(&table.oid));
            own.map(|table| survey.obstacle(table, None).filter(|_| selection.loads(&table.name, false))).collect()
        } else {
            let carried = Carried::read(sql, &publications, survey).await?;
            let published = survey.listed.iter().filter_map(|table| carried.tables.get(&table.oid));
            published
                .map(|it| survey.obstacle(&it.table, Some(it)).filter(|_| selection.loads(&it.table.name, false)))
                .collect()
        };
        let lasting = obstacles.into_iter().map(|it| it.filter(|error| error.kind() == ErrorKind::Stop));
        lasting.collect::<Option<Vec<_>>>().into_iter().flatten().next().map_or(Ok(()), Err)
    }

    pub(super) async fn create_missing(
        &mut self,
        stored: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<LogStart> {
        let mut state = State::read(stored)?;
        let (sql, name) = (self.link().sql.clone(), self.names.slot.clone());
        state.check_same_database(&self.link().identity, &self.link().server)?;
        state.check_same_names(&self.names)?;
        // A publication must be older than the slot, or decoding fails for ever on the changes between.
        let existing = slot::read_when_free(&sql, &name).await?;
        let given_start = self.options.start.filter(|_| generation == 1);
        // A later generation follows a resync, or a pipeline that has gone further than Debezium.
        let follows_debezium = generation == 1;
        if !follows_debezium && self.debezium.offsets.is_some() {
            tracing::warn!("--offsets is ignored, because this pipeline has run before, or takes the place of one");
        }
        let is_crossing = follows_debezium && self.replaced_slot.is_some();
        if existing.is_none() {
            if follows_debezium && !is_crossing && self.debezium.offsets.is_some() {
                return Err(PostgresError::NoSlotForOffsets(name).into());
            }
            if let Some(start) = given_start {
                return Err(PostgresError::NoSlotToGoOnFrom { slot: name, start }.into());
            }
            self.create_missing_publications().await?;
        }
        state.publications = publication::read(&sql, &self.names).await?;
        if state.publications.first().is_none_or(|main| main.name != self.names.main) {
            return Err(gap(Gap::PublicationGone(self.names.main.clone())));
        }
        state.follows_a_gap = delivered.is_some() && !state.adopted && !is_crossing;
        // A crossing ends in a later window, by which time the old slot may be gone.
        state.adopted |= is_crossing;
        *stored = state.stored();
        self.state = Some(state.clone());

        let confirmed = match existing {
            Some(slot) => slot.confirmed.filter(|_| slot.is_usable).ok_or(PostgresError::SlotUnusable(name))?,
            None => self.create_slot().await?,
        };
        // A slot that has just been made was not adopted, whatever stood here when the set-up began.
        if !is_crossing && (!state.adopted || self.slot_snapshot.is_some()) {
            let position = Position::between_transactions(generation, confirmed.0);
            return Ok(LogStart { position, has_backlog: self.slot_snapshot.is_none(), takes_over: false });
        }
        self.slot_snapshot = None;
        let start = match given_start {
            Some(given) => Start::afresh(given.max(confirmed)),
            None if follows_debezium => self.start_after_debezium(&state, confirmed).await?,
            None => Start::afresh(confirmed),
        };
        if is_crossing || start.takes_over && self.debezium.names_a_connector() {
            state.left_behind = self.tables_left_behind(&state.publications).await?;
        }
        *stored = State { partly_sent: start.partly_sent, ..state }.stored();
        let delivered = delivered.map(|delivered| Position { generation, ..delivered.clone() });
        let position = Position::between_transactions(generation, start.at.0).max(delivered.unwrap_or_default());
        Ok(LogStart { position, has_backlog: true, takes_over: start.takes_over })
    }

    async fn create_slot(&mut self) -> PostgresResult<Lsn> {
        let (name, wants_failover) = (self.names.slot.clone(), !self.debezium.refuses_failover);
        let (capture, _) = self.publish(&[], Stage::BeforeSlot).await?;
        let covered = capture.tables.into_iter().map(|table| table.schema.id).collect();
        let link = self.link_mut();
        let lifetime =
            Lifetime::Lasting { failover: wants_failover && link.server.version >= 17 && !link.server.is_standby };
        let snapshot = slot::create(link.replication().await?, &name, lifetime).await?;
        tracing::info!(
            "created slot \"{name}\". It keeps WAL on the server until it is drained; to drop it, run `tidegate \
             teardown`, or SELECT pg_drop_replication_slot({})",
            literal(&name)
        );
        let start = snapshot.at;
        self.has_made_slot = true;
        self.slot_snapshot = Some(SlotSnapshot { snapshot, covered });
        Ok(start)
    }

    pub(super) async fn remove_created(&mut self, stored: &SourceState, why: Removal) -> Result<Vec<String>> {
        let Link { sql, server, identity, .. } = self.link();
        let state = State::read(stored)?;
        match state.check_same_database(identity, server) {
            // Whatever has our names here is not ours.
            Err(_) if why == Removal::Resync => return Ok(Vec::new()),
            outcome => outcome?,
        }
        self.check_slot_is_named(&state.slot)?;
        let (names, mut removed) = (Names { slot: state.slot.clone(), main: state.publication }, Vec::new());
        let is_foreign = state.adopted && !publication::read(sql, &names).await?.iter().any(|it| names.owns(it));
        if why == Removal::EndOfLoad && is_foreign {
            tracing::warn!(
                "slot \"{}\" stays and keeps WAL, because tidegate did not make it. `tidegate teardown` drops it",
                state.slot
            );
            return Ok(removed);
        }
        if slot::remove(sql, &state.slot).await? {
            removed.push(format!("slot \"{}\"", state.slot));
        }
        if !server.is_standby {
            removed.extend(publication::drop_own(sql, &names).await?);
            removed.extend(publication::drop_mark(sql, &names).await?);
        }
        Ok(removed)
    }
}
