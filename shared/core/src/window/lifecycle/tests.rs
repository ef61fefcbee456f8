use std::sync::Arc;

use super::*;
use crate::stored::Stored;
use crate::window::tables::Backlog;
use crate::{
    CapturedTable, Column, ColumnType, Divergence, Drift, History, Numbering, Patterns, Position, SnapshotMode,
    TableName,
};

const LOG_END: u64 = 500;
const LIMIT: u64 = 1000;

/// A pipeline that has been set up, and has finished its first three loads.
struct Facts {
    keeps_rows: bool,
    selection: Selection,
    checkpoint: Checkpoint,
    cursor: BackfillCursor,
    tables: Tables,
    warnings: Warnings,
}

impl Facts {
    fn of_lake() -> Self {
        Self {
            keeps_rows: true,
            selection: Selection::default(),
            checkpoint: Checkpoint { tables_recorded: true, ..Checkpoint::default() },
            cursor: BackfillCursor::finished(3),
            tables: Tables { captured_at: LOG_END, ..Tables::default() },
            warnings: Warnings::default(),
        }
    }

    fn of_events() -> Self {
        Self { keeps_rows: false, ..Self::of_lake() }
    }

    fn append_only(mut self) -> Self {
        self.selection.append_only = Patterns::new(["t"]);
        self
    }

    fn never_loading(mut self) -> Self {
        self.selection.table_snapshots.push((Patterns::new(["t"]), SnapshotMode::Never));
        self
    }

    fn knowing(mut self, record: TableRecord) -> Self {
        self.tables.records.insert(record.schema.name.clone(), record);
        self
    }

    fn lifecycle(&mut self) -> Lifecycle<'_> {
        let Self { keeps_rows, selection, checkpoint, cursor, tables, warnings } = self;
        let keeps_rows = *keeps_rows;
        Lifecycle {
            keeps_rows,
            is_atomic: keeps_rows,
            selection,
            reload_limit: LIMIT,
            checkpoint,
            cursor,
            tables,
            warnings,
        }
    }

    /// As the window would save it.
    fn numbered(&self, record: TableRecord) -> TableRecord {
        let mut records = [record];
        self.tables.number_loads(&mut records, &self.cursor);
        records[0].clone()
    }

    fn state_of(&self, record: TableRecord) -> String {
        match self.numbered(record).state(&self.cursor) {
            TableState::Stale(stale) => format!("stale: {}", stale.cause()),
            state => format!("{state:?}"),
        }
    }

    fn after_joining(mut self, table: &CapturedTable) -> String {
        let record = self.lifecycle().joined(table, Backlog::Unknown);
        self.state_of(record)
    }

    fn after_reload(mut self, record: TableRecord, bytes: u64) -> String {
        let (schema, mut lifecycle) = (record.schema.clone(), self.lifecycle());
        let bytes = lifecycle.limits_reload(&record, &schema).then_some(bytes);
        let record = lifecycle.reloaded(record, &schema, "of DDL", bytes);
        self.state_of(record)
    }

    fn cause_of_reload(
        &mut self,
        known: TableRecord,
        now: &CapturedTable,
        divergence: Option<Divergence>,
    ) -> Option<String> {
        match self.lifecycle().drifted(known, now, Drift { divergence, ..Drift::default() }, false) {
            Drifted::Diverged { cause, .. } => Some(cause),
            Drifted::Settled(_) => None,
        }
    }
}

fn table(name: &str, key: &[usize], history: History) -> CapturedTable {
    let column = |number, name| Column { number, ..Column::new(name, ColumnType::Int64, "bigint") };
    let schema = TableSchema::new(TableName::new("public", name), 7, vec![column(1, "a"), column(2, "b")]);
    CapturedTable {
        schema: Arc::new(TableSchema { key: key.to_vec(), ..schema }),
        membership: "way".to_owned(),
        history,
        storage: Default::default(),
        numbering: Numbering { highest: 2, dropped: Vec::new() },
        partitions: Vec::new(),
        warnings: Vec::new(),
        obstacle: None,
    }
}

fn keyed() -> CapturedTable {
    table("t", &[0], History::Unknown)
}

fn with_load(table: &CapturedTable, load: u64) -> TableRecord {
    let joined = Facts::of_lake().lifecycle().joined(table, Backlog::None);
    TableRecord { load: Some(load), ..joined }
}

fn live(table: &CapturedTable) -> TableRecord {
    with_load(table, 1)
}

#[test]
fn a_new_table_is_loaded_unless_the_log_has_all_of_its_rows() {
    let logged = table("t", &[0], History::Logged { needs_first_load: false });
    assert_eq!(Facts::of_lake().after_joining(&keyed()), "Loading(5)");
    assert_eq!(Facts::of_lake().after_joining(&logged), "Live");
    assert_eq!(Facts::of_lake().never_loading().after_joining(&keyed()), "Live");
}

#[test]
fn a_table_that_was_left_out_is_never_taken_for_whole() {
    let (back, gone) = (table("t", &[0], History::Logged { needs_first_load: false }), left_out(live(&keyed())));
    assert_eq!(Facts::of_lake().state_of(gone.clone()), "LeftOut");
    assert_eq!(Facts::of_lake().knowing(gone.clone()).lifecycle().unbroken(&back), None);
    assert_eq!(Facts::of_lake().knowing(gone.clone()).after_joining(&back), "Loading(5)");
    let state = Facts::of_events().never_loading().knowing(gone).after_joining(&back);
    assert_eq!(state, "stale: it has missed changes, and its snapshot is `never`");
}

#[test]
fn a_renamed_table_keeps_its_record_unless_a_lake_could_not_move_its_rows() {
    let renamed = table("u", &[0], History::Unknown);
    assert!(Facts::of_events().knowing(live(&keyed())).lifecycle().before_rename(&renamed, Holding::Nothing).is_some());
    assert!(
        Facts::of_events()
            .knowing(with_load(&keyed(), 4))
            .lifecycle()
            .before_rename(&renamed, Holding::Nothing)
            .is_none()
    );
    assert!(Facts::of_lake().knowing(live(&keyed())).lifecycle().before_rename(&renamed, Holding::Nothing).is_none());
    assert!(Facts::of_lake().knowing(live(&keyed())).lifecycle().before_rename(&renamed, Holding::Rows).is_some());
    assert_eq!(Facts::of_lake().knowing(live(&keyed())).after_joining(&renamed), "Loading(5)");
}

#[test]
fn a_table_that_cannot_be_reloaded_is_marked_stale() {
    let (record, keyless) = (|| live(&keyed()), live(&table("t", &[], History::Unknown)));
    assert_eq!(Facts::of_lake().after_reload(record(), LIMIT), "Loading(5)");
    assert_eq!(
        Facts::of_lake().after_reload(record(), LIMIT + 1),
        "stale: of DDL, and it is larger than --reload-limit"
    );
    assert_eq!(Facts::of_events().after_reload(record(), LIMIT + 1), "Loading(5)");
    assert_eq!(
        Facts::of_lake().never_loading().after_reload(record(), 0),
        "stale: of DDL, and its snapshot is `never`"
    );
    assert!(
        Facts::of_events().append_only().after_reload(keyless, 0).starts_with("stale: of DDL, and it is append-only")
    );
}

#[test]
fn a_load_that_is_wanted_anyway_starts_again_whatever_the_limit() {
    assert_eq!(Facts::of_lake().after_reload(with_load(&keyed(), 4), LIMIT + 1), "Loading(5)");
}

#[test]
fn a_reload_waits_until_the_log_has_been_read_past_its_cause() {
    let record = Facts::of_lake().lifecycle().reloaded(live(&keyed()), &keyed().schema, "of DDL", None);
    assert_eq!((record.not_before, record.repeats), (Some(LOG_END), true));
}

#[test]
fn altered_rows_reload_a_lake_and_missed_ones_reload_events_too() {
    let cause = |mut facts: Facts, divergence: fn(String) -> Divergence| {
        let cause = facts.cause_of_reload(live(&keyed()), &keyed(), Some(divergence("why".to_owned())));
        (cause.is_some(), facts.warnings.all().len())
    };
    assert_eq!(cause(Facts::of_lake(), Divergence::Altered), (true, 0));
    assert_eq!(cause(Facts::of_lake().append_only(), Divergence::Altered), (false, 1));
    assert_eq!(cause(Facts::of_events(), Divergence::Altered), (false, 0));
    assert_eq!(cause(Facts::of_events(), Divergence::Rewritten), (false, 1));
    assert_eq!(cause(Facts::of_events(), Divergence::Missed), (true, 0));
}

#[test]
fn a_new_key_reloads_a_lake_and_restarts_any_load() {
    let (rekeyed, changed) = (table("t", &[1], History::Unknown), Some("its key has changed".to_owned()));
    assert_eq!(Facts::of_lake().cause_of_reload(live(&keyed()), &rekeyed, None), changed);
    assert_eq!(Facts::of_events().cause_of_reload(with_load(&keyed(), 4), &rekeyed, None), changed);
    assert_eq!(Facts::of_events().cause_of_reload(live(&keyed()), &rekeyed, None), None);
}

#[test]
fn a_resumed_table_is_loaded_unless_that_would_clear_an_archive() {
    let state = |mut facts: Facts, record| {
        let paused = facts.lifecycle().paused(record);
        assert_eq!(facts.state_of(paused.clone()), "Paused");
        let resumed = facts.lifecycle().resumed(paused);
        facts.state_of(resumed)
    };
    let keyless = table("t", &[], History::Unknown);
    assert_eq!(state(Facts::of_lake(), live(&keyed())), "Loading(5)");
    assert!(state(Facts::of_events().append_only(), live(&keyless)).starts_with("stale: it was paused"));
    assert_eq!(state(Facts::of_events().append_only(), with_load(&keyless, 4)), "Loading(5)");
}

#[test]
fn no_load_replaces_an_archive_unasked() {
    let mut facts = Facts::of_lake().append_only();
    let (mut lifecycle, queued) = (facts.lifecycle(), with_load(&keyed(), 4));
    assert!(lifecycle.would_replace_archive(&queued));
    assert!(!lifecycle.would_replace_archive(&TableRecord { refill: Refill::DiscardArchive, ..queued.clone() }));
    assert_eq!(lifecycle.sparing_archive(queued.clone(), Holding::Rows).refill, Refill::Merge);
    for (record, at_risk) in
        [(queued, Holding::Misfits), (with_load(&table("t", &[], History::Unknown), 4), Holding::Rows)]
    {
        let spared = lifecycle.sparing_archive(record, at_risk);
        assert!(
            matches!(spared.state(lifecycle.cursor), TableState::Stale(Stale::Archived(_))) && spared.load.is_none()
        );
    }
}

#[test]
fn a_keyless_load_that_was_attempted_gets_a_new_number() {
    let waiting = with_load(&table("t", &[], History::Unknown), 9);
    let mut facts = Facts::of_events().knowing(waiting.clone());
    assert_eq!(facts.lifecycle().prepared_for_load(waiting.clone(), Holding::Nothing), None);
    let attempted = TableRecord { exact_at: Some(Position::default()), repeats: false, ..waiting };
    let again = facts.lifecycle().prepared_for_load(attempted, Holding::Nothing).unwrap();
    assert_eq!((again.exact_at.clone(), again.repeats), (None, true));
    assert_eq!(facts.state_of(again), "Loading(10)");
}

#[test]
fn only_the_record_of_a_spared_archive_needs_the_second_format() {
    let version = |at_risk| {
        let record = Facts::of_lake().append_only().lifecycle().sparing_archive(with_load(&keyed(), 4), at_risk);
        let stored = record.encode();
        assert_eq!(TableRecord::decode(stored.as_bytes(), "it").unwrap(), record);
        serde_json::from_str::<serde_json::Value>(&stored).unwrap()["version"].clone()
    };
    assert_eq!([Holding::Nothing, Holding::Rows, Holding::Misfits].map(version), [1, 2, 2]);
}
