//! Completes a change of key whose TOASTed values were not sent, so that a target need not find them under the old key.
//!
//! The values come from the table, which is ahead of the log: by now the key may hold other values, or another row. So
//! the change waits here until the log has been read up to the look-up. If nothing in between touched those values, they
//! are its own. If something did, the change keeps them as unchanged, and that later change makes the row right.
//!
//! A value that is not found is left to the later change that took it away, so that change must be there to stay.
//!
//! The wait is bounded. When it runs out, a lake gets the change without the values, and a load. Events need the values
//! only while they replay over a load, whose rows are ahead of the log too, so they get those that were found.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidegate_core::{Batch, Cell, Change, Column, Entry, Operation, Position, Row, TableSchema};
use tokio::time::Instant;

use super::feed::Feed;
use super::toast::{Found, LookUps};
use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::options::SourceOptions;
use crate::wal::{inserted_lsn, make_durable, make_lasting};

const MOST_HELD_BYTES: usize = 16 << 20;
/// A window must get further even if the log up to the look-up is more than it can read.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The server answers more often than this, so a longer pause was ours: a slow target, or a frozen process.
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

pub struct Completion {
    sql: Arc<Sql>,
    slot: String,
    look_ups: LookUps,
    whole_rows_before: Arc<AtomicU64>,
    /// For a format that cannot mark a value as unchanged. It takes any value that the same row has had since.
    fills_every_update: bool,
    /// By the position of their change.
    pending: BTreeMap<Position, Pending>,
    /// Those positions, by table and key.
    watched: HashMap<u32, HashMap<Vec<String>, Vec<Position>>>,
    /// Each with the value that `waited` had when it came.
    held: VecDeque<(Batch, Duration)>,
    held_bytes: usize,
    waited: Duration,
    last_held_at: Instant,
    /// The tables for which a load has been asked, if the target keeps rows.
    reloaded: Option<HashSet<u32>>,
    flushed: u64,
    /// A look-up has missed a value, perhaps through a commit that a crash or a failover could still undo.
    has_fresh_miss: bool,
}

struct Pending {
    table: Arc<TableSchema>,
    found: Row,
    /// The log must be read up to here.
    found_at: u64,
    /// The columns that the change lacks, and that nothing has touched since.
    untouched: Vec<usize>,
}

impl Completion {
    pub fn new(feed: &Feed, whole_rows_before: Arc<AtomicU64>, options: &SourceOptions) -> Self {
        Self {
            look_ups: LookUps::new(feed.sql.clone()),
            sql: feed.sql.clone(),
            slot: feed.state.slot.clone(),
            whole_rows_before,
            fills_every_update: options.fills_unchanged,
            pending: BTreeMap::new(),
            watched: HashMap::new(),
            held: VecDeque::new(),
            held_bytes: 0,
            waited: Duration::ZERO,
            last_held_at: Instant::now(),
            reloaded: options.keeps_rows.then(HashSet::new),
            flushed: 0,
            has_fresh_miss: false,
        }
    }

    #[inline]
    pub fn has_work(&self, change: &Change) -> bool {
        !self.pending.is_empty() || self.wants_values(change)
    }

    #[inline]
    fn wants_values(&self, change: &Change) -> bool {
        let is_update = matches!(change.operation, Operation::Update { .. });
        let must_be_whole =
            || change.transaction.start.log < self.whole_rows_before.load(Ordering::SeqCst) && takes_a_key(change);
        (self.fills_every_update && is_update || must_be_whole())
            && new_row(change).is_some_and(Row::has_unchanged)
            && !change.table.key.is_empty()
    }

    /// Returns the size of what it read.
    pub async fn accept(&mut self, change: &mut Change) -> PostgresResult<usize> {
        self.note_touch(change);
        let Some(row) = new_row(change).filter(|_| self.wants_values(change)) else { return Ok(0) };
        let found = self.look_ups.find(change, row).await?;
        self.has_fresh_miss |= found.as_ref().is_none_or(|found| found.row.has_unchanged());
        let Some(Found { row: found, in_doubt_until, .. }) = found else {
            if self.whole_rows_before.load(Ordering::SeqCst) < u64::MAX {
                self.ask_for_whole_rows_before(inserted_lsn(&self.sql).await?.0);
            }
            return Ok(0);
        };
        let bytes = found.size();
        let untouched = row.cells().enumerate().filter(|(_, cell)| *cell == Cell::Unchanged).map(|it| it.0).collect();
        let pending = Pending { table: change.table.clone(), found, found_at: in_doubt_until.unwrap_or(0), untouched };
        if in_doubt_until.is_none() {
            pending.fill(change);
        } else {
            let same_key = self.watched.entry(change.table.id).or_default().entry(change.table.key_text(row));
            same_key.or_default().push(change.position.clone());
            self.pending.insert(change.position.clone(), pending);
        }
        Ok(bytes)
    }

    /// The row has left its new key, or may have, so the change that took it away must be whole instead.
    fn ask_for_whole_rows_before(&self, lsn: u64) {
        let extend = |before| (before > 0 && before < lsn).then_some(lsn);
        _ = self.whole_rows_before.fetch_update(Ordering::SeqCst, Ordering::SeqCst, extend);
    }

    fn note_touch(&mut self, change: &Change) {
        let Some(by_key) = self.watched.get(&change.table.id) else { return };
        let (old, kept) = match &change.operation {
            Operation::Delete(row) => (row, None),
            Operation::Update { before: Some(before), .. } if takes_a_key(change) => (before, None),
            Operation::Update { after, .. } if !self.fills_every_update => (after, Some(after)),
            _ => return,
        };
        let mut left_before = 0;
        for position in by_key.get(&change.table.key_text(old)).into_iter().flatten() {
            let Some(pending) = self.pending.get_mut(position) else { continue };
            if change.transaction.start.log < pending.found_at {
                let columns = &pending.table.columns;
                pending.untouched.retain(|&index| kept.is_some_and(|row| leaves(&change.table, row, &columns[index])));
                left_before = if kept.is_none() { pending.found_at } else { left_before };
            }
        }
        self.ask_for_whole_rows_before(left_before);
    }

    pub fn note_truncate(&mut self, tables: &[u32]) {
        let emptied = self.pending.values_mut().filter(|pending| tables.contains(&pending.table.id));
        emptied.for_each(|pending| pending.untouched.clear());
    }

    pub fn hold(&mut self, batches: impl Iterator<Item = Batch>) {
        let earlier = std::mem::replace(&mut self.last_held_at, Instant::now());
        self.waited += (self.last_held_at - earlier).min(LONGEST_PAUSE);
        for batch in batches {
            self.held_bytes += batch.bytes;
            self.held.push_back((batch, self.waited));
        }
    }

    /// The next batch that need wait no longer, now that the log has been read up to `reached`.
    pub async fn release(&mut self, reached: u64) -> PostgresResult<Option<Batch>> {
        let Some((batch, since)) = self.held.front() else { return Ok(None) };
        let open = self.pending.range(..&batch.next).filter(|(_, pending)| !pending.untouched.is_empty());
        if let Some(awaited) = open.map(|(_, pending)| pending.found_at).max().filter(|lsn| *lsn > reached) {
            let may_wait = self.held_bytes <= MOST_HELD_BYTES && self.waited - *since < LONGEST_WAIT;
            // No stream gets past the flushed log, and no crash may undo a row that is sent on.
            if self.flushed < awaited {
                self.flushed = make_durable(&self.sql).await?.0;
            }
            if may_wait {
                return Ok(None);
            }
        }
        if std::mem::take(&mut self.has_fresh_miss) {
            make_lasting(&self.sql, &self.slot).await?;
        }
        let Some((mut batch, _)) = self.held.pop_front() else { return Ok(None) };
        self.held_bytes -= batch.bytes;
        if !self.pending.is_empty() {
            self.complete(&mut batch, reached);
        }
        Ok(Some(batch))
    }

    fn complete(&mut self, batch: &mut Batch, reached: u64) {
        for mut entry in std::mem::take(&mut batch.entries) {
            if let Entry::Change(change) = &mut entry
                && let Some(pending) = self.pending.remove(&change.position)
            {
                self.unwatch(change);
                let is_in_doubt = pending.found_at > reached && !pending.untouched.is_empty();
                match self.reloaded.as_mut().filter(|_| is_in_doubt) {
                    Some(reloaded) => {
                        let table = &change.table;
                        batch.entries.extend(reloaded.insert(table.id).then(|| Entry::Reload(table.name.clone())));
                    }
                    None => pending.fill(change),
                }
                if is_in_doubt {
                    self.ask_for_whole_rows_before(pending.found_at);
                }
            }
            batch.entries.push(entry);
        }
    }

    fn unwatch(&mut self, change: &Change) {
        let Some((by_key, row)) = self.watched.get_mut(&change.table.id).zip(new_row(change)) else { return };
        let key = change.table.key_text(row);
        if by_key.get(&key).and_then(|positions| positions.last()) == Some(&change.position) {
            by_key.remove(&key);
        }
    }
}

impl Pending {
    fn fill(&self, change: &mut Change) {
        let (Operation::Update { after, .. } | Operation::Insert(after)) = &mut change.operation else { return };
        let if_untouched = |(index, cell)| if self.untouched.contains(&index) { cell } else { Cell::Unchanged };
        *after = after.filled_from(&self.found.cells().enumerate().map(if_untouched).collect());
    }
}

pub fn new_row(change: &Change) -> Option<&Row> {
    match &change.operation {
        Operation::Update { after, .. } | Operation::Insert(after) => Some(after),
        Operation::Delete(_) | Operation::Truncate => None,
    }
}

/// An update that brings a row into a publication's row filter arrives as an insert.
#[inline]
fn takes_a_key(change: &Change) -> bool {
    match &change.operation {
        Operation::Update { before: Some(before), after } => change.table.key_differs(before, after),
        operation => matches!(operation, Operation::Insert(_)),
    }
}

/// Whether an update with this new row left `column` as it was.
fn leaves(table: &TableSchema, row: &Row, column: &Column) -> bool {
    let is_it = |other: &Column| other.number == column.number && (column.number != 0 || other.name == column.name);
    let by_name = || table.columns.iter().position(|other| other.name == column.name);
    table.columns.iter().position(is_it).or_else(by_name).is_none_or(|index| row.cell(index) == Cell::Unchanged)
}
