//! Transaction metadata: each event's place in its transaction, and the BEGIN and END events around them.

use std::sync::Arc;

use tidegate_core::{TableName, Transaction};

use super::schemas::{Schema, Wrapper, optional, required};
use crate::event::Topic;
use crate::json::{JsonBuffer, quoted};
use crate::properties::Properties;

pub struct Order {
    id: String,
    in_transaction: u64,
    in_table: u64,
}

impl Order {
    pub fn write(order: Option<&Self>, out: &mut Vec<u8>) {
        match order {
            Some(Self { id, in_transaction, in_table }) => {
                out.formatted(format_args!(
                    "{{\"id\":{id},\"total_order\":{in_transaction},\"data_collection_order\":{in_table}}}"
                ));
            }
            None => out.raw("null"),
        }
    }
}

pub struct Transactions {
    pub topic: Arc<Topic>,
    key_wrapper: Wrapper,
    value_wrapper: Wrapper,
    open: Option<Arc<Transaction>>,
    /// Events of the open transaction, per table in the order in which they came; no table for logical messages.
    counts: Vec<(Option<TableName>, u64)>,
    total: u64,
}

/// For Postgres, Debezium's id ends in the LSN of the event at hand, so it varies within a transaction.
pub fn id(transaction: &Transaction, lsn: u64) -> String {
    transaction.name.as_deref().map_or_else(|| format!("\"{}:{lsn}\"", transaction.id), quoted)
}

impl Transactions {
    pub fn new(prefix: &str, properties: &Properties) -> Self {
        let key = || {
            Schema::structure([("id", required("string"))])
                .named("io.debezium.connector.common.TransactionMetadataKey", 1)
        };
        let value = || {
            let collection =
                Schema::structure([("data_collection", required("string")), ("event_count", required("int64"))]);
            Schema::structure([
                ("status", required("string")),
                ("id", required("string")),
                ("event_count", optional("int64")),
                (
                    "data_collections",
                    Schema::array(&collection.optional(true).named("event.collection", 1)).optional(true),
                ),
                ("ts_ms", required("int64")),
            ])
            .named("io.debezium.connector.common.TransactionMetadataValue", 1)
        };
        Self {
            topic: Arc::new(Topic { name: format!("{prefix}.transaction"), subject: "a transaction".to_owned() }),
            key_wrapper: Wrapper::new(properties.key_schemas, key),
            value_wrapper: Wrapper::new(properties.value_schemas, value),
            open: None,
            counts: Vec::new(),
            total: 0,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.total > 0
    }

    pub fn count(&mut self, table: Option<&TableName>, id: String) -> Order {
        let index = self.counts.iter().position(|(name, _)| name.as_ref() == table).unwrap_or_else(|| {
            self.counts.push((table.cloned(), 0));
            self.counts.len() - 1
        });
        (self.counts[index].1, self.total) = (self.counts[index].1 + 1, self.total + 1);
        Order { id, in_transaction: self.total, in_table: self.counts[index].1 }
    }

    /// Counts afresh for another transaction, or for the same one read again from its start.
    pub fn follow(&mut self, transaction: &Arc<Transaction>) {
        if self.open.as_ref().is_none_or(|open| !Arc::ptr_eq(open, transaction)) {
            (self.open, self.counts, self.total) = (Some(transaction.clone()), Vec::new(), 0);
        }
    }

    pub fn write_key(&self, out: &mut Vec<u8>, id: &str) {
        self.key_wrapper.around(out, |out| out.formatted(format_args!("{{\"id\":{id}}}")));
    }

    /// BEGIN if nothing has been counted yet, otherwise END.
    pub fn write_value(&self, out: &mut Vec<u8>, id: &str, transaction: &Transaction) {
        let table = |(name, count): &(Option<TableName>, u64)| {
            let name = name.as_ref().map_or("message".to_owned(), |name| format!("{}.{}", name.schema, name.name));
            format!("{{\"data_collection\":{},\"event_count\":{count}}}", quoted(&name))
        };
        let (status, count, tables) = match self.has_begun() {
            true => (
                "END",
                self.total.to_string(),
                format!("[{}]", self.counts.iter().map(table).collect::<Vec<_>>().join(",")),
            ),
            false => ("BEGIN", "null".to_owned(), "null".to_owned()),
        };
        let millis = transaction.committed_at.div_euclid(1000);
        self.value_wrapper.around(out, |out| {
            out.formatted(format_args!(
                "{{\"status\":\"{status}\",\"id\":{id},\"event_count\":{count},\"data_collections\":{tables},\"ts_ms\":{millis}}}"
            ));
        });
    }
}
