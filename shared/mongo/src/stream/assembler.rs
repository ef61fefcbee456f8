//! Gives each event its position, and groups events into transactions and batches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use tidegate_core::value::{Dialect, Mode};
use tidegate_core::{Batch, Cell, Change, Column, Entry, Operation, Position, TableName, TableSchema, Transaction};

use crate::arrivals::Renames;
use crate::continuity::LastEvent;
use crate::error::{MongoError, MongoResult};
use crate::event::Event;
use crate::fields::{self, RowMaker};
use crate::options::MongoOptions;

type Matcher = Box<dyn Fn(&TableName) -> bool + Send + Sync>;

pub struct Assembler {
    /// Everything before this has been taken in.
    pub next: Position,
    /// The last event that made a change.
    pub last_event: Option<LastEvent>,
    /// Until the first new event, those of its transaction that came earlier are passed on as replayed.
    is_replaying: bool,
    options: MongoOptions,
    is_selected: Matcher,
    renames: Renames,
    /// `None` for a collection that is not selected.
    tables: HashMap<TableName, Option<Arc<TableSchema>>>,
    last_table: Option<Arc<TableSchema>>,
    sampled: HashSet<TableName>,
    rows: RowMaker,
    open: Option<Arc<Transaction>>,
    entries: Vec<Entry>,
    pub bytes: usize,
    pub ready: Vec<Batch>,
    reported: Position,
}

impl Assembler {
    pub fn new(
        from: Position,
        options: MongoOptions,
        is_selected: Matcher,
        schemas: &[Arc<TableSchema>],
        renames: Renames,
    ) -> Self {
        Self {
            next: from.clone(),
            last_event: None,
            is_replaying: true,
            options,
            is_selected,
            renames,
            tables: schemas.iter().map(|schema| (schema.name.clone(), Some(schema.clone()))).collect(),
            last_table: None,
            sampled: HashSet::new(),
            rows: RowMaker::default(),
            open: None,
            entries: Vec::new(),
            bytes: 0,
            ready: Vec::new(),
            reported: from,
        }
    }

    pub fn is_new(&self, event: &Event<'_>) -> bool {
        (event.time, Some(event.token)) >= (self.next.log, self.next.token.as_deref())
    }

    /// A stream that is opened again repeats what this has already seen.
    pub fn stop_replaying(&mut self) {
        self.is_replaying &= self.open.is_none();
    }

    /// There is no further event before the time `log`.
    pub fn reached(&mut self, log: u64) {
        if log > self.next.log {
            self.close_transaction();
            let token = self.last_event.map(LastEvent::to_token);
            self.next = Position { token, ..Position::between_transactions(self.next.generation, log) };
        }
    }

    pub fn push(&mut self, event: &Event<'_>, bytes: &Bytes) -> MongoResult<()> {
        let is_new = self.is_new(event);
        let is_replayed = self.is_replaying && event.time == self.next.log;
        if !(is_new || is_replayed && event.transaction.is_some()) {
            // It was delivered, and so was the end of the transaction before it.
            self.open.take_if(|_| is_replayed);
            return Ok(());
        }
        self.is_replaying &= !is_new;
        let position = Position {
            token: Some(event.token.into()),
            ..Position::between_transactions(self.next.generation, event.time)
        };
        let transaction = self.transaction_of(event, &position);
        let changes = self.changes(event)?;
        if is_new && !changes.is_empty() {
            self.last_event = Some(LastEvent::of(event));
        }
        for (table, operation) in changes {
            let (transaction, position, source_event) = (transaction.clone(), position.clone(), Some(bytes.clone()));
            let change =
                Entry::Change(Change { table, transaction, position, record: event.time, operation, source_event });
            self.entries.push(if is_new { change } else { Entry::Replayed(Box::new(change)) });
        }
        self.bytes += bytes.len() + size_of::<Entry>();
        if is_new {
            self.follow_rename(event);
            // No token starts with another, so this sorts after the event and before the next.
            self.next = Position { token: Some(format!("{}+", event.token).into()), ..position };
        }
        Ok(())
    }

    /// A renamed collection's documents reach its new name through no event.
    fn follow_rename(&mut self, event: &Event<'_>) {
        let Some(to) = event.renamed_to.as_ref().filter(|name| (self.is_selected)(name)) else { return };
        if self.options.keeps_rows {
            return self.entries.push(Entry::Reload(to.clone()));
        }
        self.entries.push(Entry::Refresh);
        match self.table(event.namespace).filter(|from| self.renames.has_delivered(&from.name, event)) {
            Some(from) if !self.options.builds_rows => tracing::warn!(
                "{} was renamed to {to}, and its documents are not sent again. `tidegate resync {to}` sends them",
                from.name
            ),
            _ => self.renames.note_arrival(to, event),
        }
    }

    fn transaction_of(&mut self, event: &Event<'_>, position: &Position) -> Arc<Transaction> {
        let name = event.transaction.and_then(|(session, number)| {
            Some(format!("{}:{number}", Dialect::java(Mode::Legacy, ",").render(session.into())?))
        });
        if let Some(open) = self.open.as_ref().filter(|open| open.name == name) {
            return open.clone();
        }
        // All before the position that we resume from was delivered, the end of an earlier transaction too.
        self.open.take_if(|_| *position <= self.next);
        self.close_transaction();
        let id = event.transaction.map_or(0, |(_, number)| number as u64);
        let transaction = Arc::new(Transaction {
            id,
            name,
            start: position.clone(),
            committed_at: event.wall_time.saturating_mul(1000),
        });
        if transaction.name.is_some() {
            self.cut();
            self.open = Some(transaction.clone());
        }
        transaction
    }

    fn close_transaction(&mut self) {
        let Some(transaction) = self.open.take() else { return };
        let (at, token) = (self.next.clone(), self.next.token.as_ref().map(|token| format!("{token}+").into()));
        // Its end has been delivered if the position that we resume from is past that too.
        if at.token.as_ref().is_some_and(|token| !token.ends_with("++")) {
            self.next.token = token;
            self.entries.push(Entry::Commit { transaction, at, next: self.next.clone() });
        }
    }

    fn changes(&mut self, event: &Event<'_>) -> MongoResult<Vec<(Arc<TableSchema>, Operation)>> {
        let table = self.table(event.namespace);
        if matches!(event.operation, "drop" | "rename") {
            let replaced = event.renamed_to.as_ref().and_then(|to| self.table((&to.schema, &to.name)));
            // The server's own event is delivered once, and names both collections.
            let emptied =
                [table, replaced].into_iter().flatten().take(if self.options.delivers_events { 1 } else { 2 });
            return Ok(emptied.map(|table| (table, Operation::Truncate)).collect());
        }
        let (Some(table), Some(key)) = (table, event.key) else { return Ok(Vec::new()) };
        let document = event.document.filter(|_| self.options.builds_rows);
        // An update lacks its document if that has been deleted since, in which case the delete follows.
        let absent = if event.operation == "delete" { Cell::Null } else { Cell::Unchanged };
        let row = self.rows.row(&table, key, document, absent).ok_or(MongoError::Protocol("a document with no _id"))?;
        self.bytes += row.size();
        let operation = match event.operation {
            "insert" => Operation::Insert(row),
            "delete" => Operation::Delete(row),
            _ => Operation::Update { before: None, after: row },
        };
        Ok(vec![(table, operation)])
    }

    pub fn table(&mut self, (database, collection): (&str, &str)) -> Option<Arc<TableSchema>> {
        if self
            .last_table
            .as_ref()
            .is_none_or(|last| (last.name.schema.as_str(), last.name.name.as_str()) != (database, collection))
        {
            let unlisted = |name: &TableName| {
                (self.is_selected)(name).then(|| fields::schema(name.clone(), 0, &[], &self.options.fields))
            };
            self.last_table =
                self.tables.entry(TableName::new(database, collection)).or_insert_with_key(unlisted).clone();
        }
        self.last_table.clone()
    }

    /// True once for each collection that has no inferred columns.
    pub fn awaits_columns(&mut self, table: &TableSchema) -> bool {
        let lacks_columns = self.options.builds_rows && fields::inferred_columns(table).is_empty();
        lacks_columns && !self.sampled.contains(&table.name) && self.sampled.insert(table.name.clone())
    }

    pub fn set_columns(&mut self, table: &TableSchema, inferred: &[Column]) {
        self.last_table = Some(fields::schema(table.name.clone(), table.id, inferred, &self.options.fields));
        self.tables.insert(table.name.clone(), self.last_table.clone());
    }

    /// Makes a batch of what has gathered, if there is any news.
    pub fn cut(&mut self) {
        if self.entries.is_empty() && self.next == self.reported {
            return;
        }
        self.reported = self.next.clone();
        let (entries, bytes) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.bytes));
        self.ready.push(Batch { entries, next: self.next.clone(), open: self.open.clone(), bytes });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Start, UpdateDocument};

    /// Each event is a token and its transaction's number. Two shards can commit at one cluster time, as these do.
    fn transactions_ended(resuming_at: &str, events: [(&str, Option<i64>); 2]) -> Vec<u64> {
        let options = MongoOptions {
            tables: Default::default(),
            exclusions: Default::default(),
            fields: Vec::new(),
            builds_rows: false,
            delivers_events: false,
            keeps_rows: false,
            update_document: UpdateDocument::None,
            wants_pre_images: false,
            start: Start::Now,
        };
        let renames = Renames { arrivals: Default::default(), known: HashSet::new(), selected_since: 0 };
        let from = Position { token: Some(resuming_at.into()), ..Position::between_transactions(1, 7) };
        let mut assembler = Assembler::new(from, options, Box::new(|_| true), &[], renames);
        let (session, key) = (bson::rawdoc! { "id": 1 }, bson::rawdoc! { "_id": 1 });
        for (token, number) in events {
            let (key, transaction) = (Some(&*key), number.map(|number| (&*session, number)));
            let event = Event { token, operation: "insert", time: 7, key, transaction, ..Event::default() };
            assembler.push(&event, &Bytes::new()).unwrap();
        }
        assembler.reached(8);
        assembler.cut();
        let ended = assembler.ready.iter().flat_map(|batch| &batch.entries).filter_map(|entry| match entry {
            Entry::Commit { transaction, .. } => Some(transaction.id),
            _ => None,
        });
        ended.collect()
    }

    #[test]
    fn a_transaction_does_not_end_again_when_reading_resumes_after_it() {
        assert_eq!(transactions_ended("B", [("A", Some(1)), ("B", Some(2))]), [2]);
        assert!(transactions_ended("B+", [("A", Some(1)), ("B", None)]).is_empty());
    }
}
