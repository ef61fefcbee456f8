//! Transaction metadata: each event's place in its transaction, and the BEGIN and END events around them.

use std::sync::Arc;

use tidegate_core::{Result, TableName, Transaction};

use crate::codecs::Codec;
use crate::connect::{Group, Layout, Template, Type, Values, Writer};
use crate::event::About;
use crate::output::{Output, Plans};

pub struct Order {
    pub id: String,
    pub in_transaction: u64,
    pub in_table: u64,
}

pub struct Transactions<C: Codec> {
    destination: String,
    plans: Plans<C, Status, Slot>,
    open: Option<Arc<Transaction>>,
    /// Events of the open transaction, per table in the order in which they came; no table for logical messages.
    counts: Vec<(Option<TableName>, u64)>,
    total: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Begin,
    End,
}

#[derive(Clone, Copy)]
enum Slot {
    Id,
    Total,
    Counts,
    CommittedMillis,
}

impl<C: Codec> Transactions<C> {
    pub fn new(destination: String) -> Self {
        Self { destination, plans: Plans::new(About::Transaction), open: None, counts: Vec::new(), total: 0 }
    }

    /// Counts an event, and puts BEGIN before the first.
    pub fn place(
        &mut self,
        output: &mut Output<C>,
        transaction: &Arc<Transaction>,
        table: Option<&TableName>,
        lsn: u64,
    ) -> Result<Order> {
        if !self.has_begun(transaction) {
            self.open = Some(transaction.clone());
            self.counts.clear();
            self.total = 0;
            self.emit(output, Status::Begin, transaction, lsn)?;
        }
        let index = self.counts.iter().position(|(name, _)| name.as_ref() == table).unwrap_or_else(|| {
            self.counts.push((table.cloned(), 0));
            self.counts.len() - 1
        });
        self.counts[index].1 += 1;
        self.total += 1;
        Ok(Order { id: id(transaction, lsn), in_transaction: self.total, in_table: self.counts[index].1 })
    }

    /// A transaction that is read again from its start is another, and is counted afresh.
    pub fn has_begun(&self, transaction: &Arc<Transaction>) -> bool {
        self.total > 0 && self.open.as_ref().is_some_and(|open| Arc::ptr_eq(open, transaction))
    }

    pub fn end(&mut self, output: &mut Output<C>, transaction: &Transaction, lsn: u64) -> Result<()> {
        self.emit(output, Status::End, transaction, lsn)
    }

    fn emit(&mut self, output: &mut Output<C>, status: Status, transaction: &Transaction, lsn: u64) -> Result<()> {
        let values = Boundary { id: id(transaction, lsn), transaction, counts: &self.counts, total: self.total };
        output.emit(&mut self.plans, status, |&status| template(&self.destination, status), values)
    }
}

/// For Postgres, Debezium's id ends in the LSN of the event at hand, so it varies within a transaction.
fn id(transaction: &Transaction, lsn: u64) -> String {
    transaction.name.clone().unwrap_or_else(|| format!("{}:{lsn}", transaction.id))
}

fn template(destination: &str, status: Status) -> Template<Slot> {
    let name = |part: &str| format!("io.debezium.connector.common.TransactionMetadata{part}");
    let id = ("id", Layout::slot(Type::String.required(), Slot::Id));
    let count =
        Type::structure([("data_collection", Type::String.required()), ("event_count", Type::Int64.required())]);
    let counts = Type::array(count.optional().named("event.collection", 1));
    let is_end = status == Status::End;
    let value = [
        ("status", Layout::text(if is_end { "END" } else { "BEGIN" })),
        id.clone(),
        ("event_count", Layout::slot(Type::Int64.optional(), Slot::Total).null_unless(is_end)),
        ("data_collections", Layout::slot(counts.optional(), Slot::Counts).null_unless(is_end)),
        ("ts_ms", Layout::slot(Type::Int64.required(), Slot::CommittedMillis)),
    ];
    let key = Layout::structure(&name("Key"), 1, [id]);
    Template::new(destination.to_owned(), Some(key), Some(Layout::structure(&name("Value"), 1, value)))
}

struct Boundary<'a> {
    id: String,
    transaction: &'a Transaction,
    counts: &'a [(Option<TableName>, u64)],
    total: u64,
}

impl Values<Slot> for Boundary<'_> {
    fn write(&mut self, slot: Slot, out: &mut impl Writer) -> Result<()> {
        match slot {
            Slot::Id => out.string(&self.id),
            Slot::Total => out.integer(self.total),
            Slot::CommittedMillis => out.integer(self.transaction.committed_at.div_euclid(1000)),
            Slot::Counts => out.array(self.counts, |out, (table, count)| {
                let name = table.as_ref().map(|table| table.unquoted());
                out.group(Group::Struct, |out| {
                    out.member("data_collection").string(name.as_deref().unwrap_or("message"));
                    out.member("event_count").integer(*count);
                });
            }),
        }
        Ok(())
    }
}
