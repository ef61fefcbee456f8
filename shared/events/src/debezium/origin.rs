//! What events of every kind say about themselves: the `source` and `transaction` blocks, and their times.

use tidegate_core::TableName;

use super::columns::logical;
use super::moment::Moment;
use super::transactions::Order;
use crate::connect::{Layout, Type, Writer};
use crate::json::JsonBuffer;

const VERSION: &str = concat!("tidegate-", env!("CARGO_PKG_VERSION"));
const SNAPSHOTS: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub struct Names {
    pub prefix: String,
    pub database: String,
}

/// Where and when an event happened.
pub struct Origin {
    pub committed_at: Moment,
    pub processed_at: Moment,
    pub snapshot: Option<&'static str>,
    pub transaction: Option<u64>,
    /// Absent for a row of a load.
    pub commit_lsn: Option<u64>,
    pub lsn: u64,
    pub order: Option<Order>,
}

/// The slots that an [`Origin`] fills.
#[derive(Clone, Copy)]
pub enum Fact {
    CommittedMillis,
    CommittedMicros,
    CommittedNanos,
    ProcessedMillis,
    ProcessedMicros,
    ProcessedNanos,
    Snapshot,
    Sequence,
    TransactionNumber,
    Lsn,
    TransactionId,
    OrderInTransaction,
    OrderInTable,
}

impl Origin {
    #[inline]
    pub fn write<W: Writer>(&self, fact: Fact, out: &mut W) {
        let order = self.order.as_ref();
        match fact {
            Fact::CommittedMillis => self.committed_at.write_millis(out),
            Fact::CommittedMicros => self.committed_at.write_micros(out),
            Fact::CommittedNanos => self.committed_at.write_nanos(out),
            Fact::ProcessedMillis => self.processed_at.write_millis(out),
            Fact::ProcessedMicros => self.processed_at.write_micros(out),
            Fact::ProcessedNanos => self.processed_at.write_nanos(out),
            Fact::Snapshot => out.string_or_null(self.snapshot),
            Fact::Sequence => out.plain_string(|text| self.compose_sequence(text, W::QUOTE)),
            Fact::TransactionNumber => out.integer_or_null(self.transaction),
            Fact::Lsn if self.snapshot == Some("incremental") => out.null(),
            Fact::Lsn => out.integer(self.lsn),
            Fact::TransactionId => out.string_or_null(order.map(|order| order.id.as_str())),
            Fact::OrderInTransaction => out.integer_or_null(order.map(|order| order.in_transaction)),
            Fact::OrderInTable => out.integer_or_null(order.map(|order| order.in_table)),
        }
    }

    /// `["<commit LSN>","<LSN>"]`
    #[inline]
    fn compose_sequence(&self, text: &mut Vec<u8>, quote: &[u8]) {
        for (separator, lsn) in [(b'[', self.commit_lsn), (b',', Some(self.lsn))] {
            text.push(separator);
            let Some(lsn) = lsn else {
                text.raw("null");
                continue;
            };
            text.extend_from_slice(quote);
            text.integer(lsn);
            text.extend_from_slice(quote);
        }
        text.push(b']');
    }
}

pub fn optional_int64<S>(slot: impl Into<S>) -> Layout<S> {
    Layout::slot(Type::Int64.optional(), slot)
}

/// The fields with which every connector's `source` block starts.
pub fn shared_source_fields<S: From<Fact>>(
    connector: &str,
    prefix: &str,
    database: &str,
    sequence: Layout<S>,
) -> [(&'static str, Layout<S>); 9] {
    let snapshot = logical(Type::String, "data.Enum").optional(true).with_parameter("allowed", SNAPSHOTS);
    [
        ("version", Layout::text(VERSION)),
        ("connector", Layout::text(connector)),
        ("name", Layout::text(prefix)),
        ("ts_ms", Layout::slot(Type::Int64.required(), Fact::CommittedMillis)),
        ("snapshot", Layout::slot(snapshot.with_default(Some("false".into())), Fact::Snapshot)),
        ("db", Layout::text(database)),
        ("sequence", sequence),
        ("ts_us", optional_int64(Fact::CommittedMicros)),
        ("ts_ns", optional_int64(Fact::CommittedNanos)),
    ]
}

pub fn postgres_source<S: From<Fact>>(names: &Names, table: &TableName) -> Layout<S> {
    let sequence = Layout::slot(Type::String.optional(), Fact::Sequence);
    let shared = shared_source_fields("postgresql", &names.prefix, &names.database, sequence);
    let own = [
        ("schema", Layout::text(&table.schema)),
        ("table", Layout::text(&table.name)),
        ("txId", optional_int64(Fact::TransactionNumber)),
        ("lsn", optional_int64(Fact::Lsn)),
        ("xmin", Layout::null(Type::Int64.optional())),
        ("origin", Layout::null(Type::String.optional())),
        ("origin_lsn", Layout::null(Type::Int64.optional())),
    ];
    Layout::structure("io.debezium.connector.postgresql.Source", 1, shared.into_iter().chain(own))
}

pub fn transaction_block<S: From<Fact>>(has_order: bool) -> Layout<S> {
    let fields = [
        ("id", Layout::slot(Type::String.required(), Fact::TransactionId)),
        ("total_order", Layout::slot(Type::Int64.required(), Fact::OrderInTransaction)),
        ("data_collection_order", Layout::slot(Type::Int64.required(), Fact::OrderInTable)),
    ];
    Layout::structure("event.block", 1, fields).null_unless(has_order)
}
