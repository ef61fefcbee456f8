//! Events for what applications write with `pg_logical_emit_message`.

use std::sync::Arc;

use tidegate_core::Message;

use super::Names;
use super::converter::binary;
use super::schemas::{self, Schema, Wrapper, optional, required};
use super::source_block::{Origin, SourceBlock};
use super::transactions::Order;
use crate::event::Topic;
use crate::json::JsonBuffer;
use crate::properties::{BinaryMode, Properties};

pub struct MessageFormat {
    pub topic: Arc<Topic>,
    key_wrapper: Wrapper,
    value_wrapper: Wrapper,
    source: SourceBlock,
    binary: BinaryMode,
    not_a_snapshot: &'static str,
}

impl MessageFormat {
    pub fn new(names: &Names, properties: &Properties) -> Self {
        let name = |part: &str| format!("io.debezium.connector.postgresql.{part}");
        let key = || Schema::structure([("prefix", optional("string"))]).named(&name("MessageKey"), 1);
        let value = || {
            let content = optional(if properties.binary == BinaryMode::Bytes { "bytes" } else { "string" });
            Schema::structure([
                ("op", required("string")),
                ("ts_ms", optional("int64")),
                ("source", schemas::postgres_source()),
                ("transaction", schemas::transaction_block()),
                (
                    "message",
                    Schema::structure([("prefix", optional("string")), ("content", content)])
                        .named(&name("Message"), 1),
                ),
            ])
            .named(&name("MessageValue"), 1)
        };
        Self {
            topic: Arc::new(Topic {
                name: format!("{}.message", names.prefix),
                subject: "a logical message".to_owned(),
            }),
            key_wrapper: Wrapper::new(properties.key_schemas, key),
            value_wrapper: Wrapper::new(properties.value_schemas, value),
            source: SourceBlock::new(&names.prefix, &names.database, "", ""),
            binary: properties.binary,
            not_a_snapshot: properties.not_a_snapshot,
        }
    }

    pub fn write_key(&self, out: &mut Vec<u8>, message: &Message) {
        self.key_wrapper.around(out, |out| {
            out.raw("{\"prefix\":");
            out.string(&message.prefix);
            out.push(b'}');
        });
    }

    pub fn write_value(&self, out: &mut Vec<u8>, message: &Message, order: Option<&Order>, now: i64) {
        let origin = Origin {
            committed_at: message.transaction.as_ref().map_or(now, |transaction| transaction.committed_at),
            processed_at: now,
            snapshot: self.not_a_snapshot,
            transaction: message.transaction.as_ref().map(|transaction| transaction.id),
            commit_lsn: Some(message.position.log),
            lsn: message.record,
        };
        self.value_wrapper.around(out, |out| {
            out.formatted(format_args!("{{\"op\":\"m\",\"ts_ms\":{},\"source\":", now / 1000));
            self.source.write(out, &origin);
            out.raw(",\"transaction\":");
            Order::write(order, out);
            out.raw(",\"message\":{\"prefix\":");
            out.string(&message.prefix);
            out.raw(",\"content\":");
            binary(out, &message.content, self.binary);
            out.raw("}}");
        });
    }
}
