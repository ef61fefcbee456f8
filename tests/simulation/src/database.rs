//! A database with Postgres's kind of log and slot, and the application that writes to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fastrand::Rng;
use tidegate_core::{Cell, Column, ColumnType, Row, SnapshotMode, TableName, TableSchema};

use crate::scenario::{Scenario, pick};

const KEYS: u64 = 40;
const MOST_TABLES: usize = 5;

/// By key. No two writes have the same value, and a keyless table's rows are kept under theirs.
pub type Contents = BTreeMap<u64, u64>;

/// Whether a scenario with a filter drops the row. No write moves a row in or out of those.
pub fn is_filtered_out(key: u64) -> bool {
    key / 8 % 2 == 1
}

pub struct Table {
    pub schema: Arc<TableSchema>,
    pub rows: Contents,
    /// Only a published table's changes reach the log. Each publishing has a number of its own.
    pub membership: Option<u64>,
}

impl Table {
    pub fn has_key(&self) -> bool {
        !self.schema.key.is_empty()
    }
}

/// An insert, an update, a change of key or a delete.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    /// Also the new row's value.
    pub id: u64,
    pub table: usize,
    pub old_key: Option<u64>,
    pub new_key: Option<u64>,
}

impl Write {
    pub fn apply(&self, rows: &mut Contents) {
        self.old_key.and_then(|key| rows.remove(&key));
        self.new_key.and_then(|key| rows.insert(key, self.id));
    }
}

#[derive(Debug, Default)]
pub struct Commit {
    pub lsn: u64,
    pub writes: Vec<Write>,
    /// A table that gained rows which the log does not carry.
    pub reload: Option<usize>,
    /// What each write weighs, and how long it takes to send.
    pub write_bytes: usize,
    pub write_ms: u64,
}

impl Commit {
    pub const LENGTH: u64 = 10;
}

pub struct Slot {
    pub confirmed: u64,
    /// The session that reads it, for as long as its stream lives.
    pub holder: Option<(usize, Weak<()>)>,
}

pub struct Session {
    pub epoch: u64,
    /// Where the log ended when a successor ended the session.
    pub ended_at: Option<u64>,
}

#[derive(Default)]
pub struct Database {
    pub tables: Vec<Table>,
    pub log: Vec<Arc<Commit>>,
    pub slot: Option<Slot>,
    pub sessions: Vec<Session>,
    last_id: u64,
}

impl Database {
    pub fn draw(rng: &mut Rng, scenario: &Scenario) -> Self {
        let mut database = Self::default();
        for _ in 0..rng.usize(1..=3) {
            database.create_table(rng, scenario.snapshot == SnapshotMode::Initial);
        }
        database
    }

    pub fn end(&self) -> u64 {
        (self.log.len() as u64 + 1) * Commit::LENGTH
    }

    /// The commits from `lsn` on.
    pub fn log_from(&self, lsn: u64) -> &[Arc<Commit>] {
        &self.log[self.log.partition_point(|commit| commit.lsn < lsn)..]
    }

    /// Those of the transaction that committed at `lsn`.
    pub fn writes_at(&self, lsn: u64) -> &[Write] {
        self.log_from(lsn).first().filter(|commit| commit.lsn == lsn).map_or(&[], |commit| &commit.writes)
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn is_slot_held(&self) -> bool {
        let holder = self.slot.as_ref().and_then(|slot| slot.holder.as_ref());
        holder.is_some_and(|(session, stream)| stream.strong_count() > 0 && self.sessions[*session].ended_at.is_none())
    }

    /// Commits one transaction of the application's.
    pub fn transact(&mut self, rng: &mut Rng, scenario: &Scenario) -> Arc<Commit> {
        let mut commit = Commit { lsn: self.end(), write_bytes: 100, write_ms: 1, ..Commit::default() };
        let count = match rng.u8(..40) {
            0 if scenario.has_changing_tables && self.tables.len() < MOST_TABLES => {
                self.create_table(rng, true);
                0
            }
            1 if scenario.has_changing_tables => {
                let table = rng.usize(..self.tables.len());
                self.add_unlogged_rows(rng, table, 3);
                commit.reload = self.tables[table].membership.map(|_| table);
                0
            }
            2..5 if scenario.has_large_transactions => {
                (commit.write_bytes, commit.write_ms) = (pick(rng, &[100, 3 << 20]), pick(rng, &[5, 100, 300]));
                rng.usize(5..20)
            }
            // To tables that nobody captures.
            5..12 => 0,
            _ => rng.usize(1..4),
        };
        for _ in 0..count {
            let write = self.write(rng);
            commit.writes.extend(self.tables[write.table].membership.map(|_| write));
        }
        let commit = Arc::new(commit);
        self.log.push(commit.clone());
        commit
    }

    fn write(&mut self, rng: &mut Rng) -> Write {
        let (id, index) = (self.next_id(), rng.usize(..self.tables.len()));
        let table = &mut self.tables[index];
        let (key, other) = (rng.u64(..KEYS), rng.u64(..KEYS));
        let (old_key, new_key) = match rng.u8(..4) {
            _ if !table.has_key() => (None, Some(id)),
            _ if !table.rows.contains_key(&key) => (None, Some(key)),
            0 => (Some(key), None),
            1 if !table.rows.contains_key(&other) && is_filtered_out(other) == is_filtered_out(key) => {
                (Some(key), Some(other))
            }
            _ => (Some(key), Some(key)),
        };
        let write = Write { id, table: index, old_key, new_key };
        write.apply(&mut table.rows);
        write
    }

    fn create_table(&mut self, rng: &mut Rng, has_rows: bool) {
        let index = self.tables.len();
        let schema = Arc::new(schema(index, rng.u8(..3) > 0));
        self.tables.push(Table { schema, rows: Contents::new(), membership: None });
        let rows = if has_rows { pick(rng, &[0, 3, 15, 40]) } else { 0 };
        self.add_unlogged_rows(rng, index, rows);
    }

    fn add_unlogged_rows(&mut self, rng: &mut Rng, table: usize, most: usize) {
        for _ in 0..most {
            let id = self.next_id();
            let key = if self.tables[table].has_key() { rng.u64(..KEYS) } else { id };
            self.tables[table].rows.entry(key).or_insert(id);
        }
    }
}

/// A table's id is its index.
fn schema(index: usize, has_key: bool) -> TableSchema {
    let column = |name, number| Column { number, nullable: false, ..Column::new(name, ColumnType::Int64, "bigint") };
    let (name, columns) = (TableName::new("public", format!("t{index}")), vec![column("key", 1), column("value", 2)]);
    TableSchema { key: Vec::from_iter(has_key.then_some(0)), ..TableSchema::new(name, index as u32, columns) }
}

pub fn row(key: u64, value: u64) -> Row {
    Row::from_iter([Cell::Value(key.to_string().as_bytes()), Cell::Value(value.to_string().as_bytes())])
}

pub fn key_and_value(row: &Row) -> (u64, u64) {
    let number = |index| str::from_utf8(row.cell(index).value()?).ok()?.parse().ok();
    number(0).zip(number(1)).expect("every row is two numbers")
}

pub fn parse_key(text: &[String]) -> u64 {
    text[0].parse().expect("every key is one number")
}
