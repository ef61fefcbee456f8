//! The events of one MongoDB collection.

mod values;

use std::sync::Arc;

use tidegate_core::{Result, TableName, TableSchema};

use self::values::{Collection, DocumentValues, Slot};
use super::origin::{Fact, Names, optional_int64, shared_source_fields, transaction_block};
use super::table_event::{Op, TableEvent};
use crate::codecs::Codec;
use crate::connect::{Layout, Schema, Template, Type};
use crate::event::About;
use crate::output::{Output, Plans};
use crate::properties::{Naming, Properties};

pub struct Documents<C: Codec> {
    format: CollectionFormat,
    plans: Plans<C, Case, Slot>,
}

struct CollectionFormat {
    collection: Collection,
    destination: String,
    /// The server's own change events, in place of Debezium's.
    is_native: bool,
    naming: Naming,
}

/// All that an event's template depends on.
#[derive(PartialEq)]
struct Case {
    op: Op,
    has_order: bool,
}

impl<C: Codec> Documents<C> {
    pub fn new(schema: Arc<TableSchema>, about: About, destination: String, properties: &Properties) -> Self {
        let is_native = properties.native_events;
        let rules = properties.fields.iter().filter(|rule| rule.is_for(&schema.name)).cloned().collect();
        let naming = properties.naming.clone();
        Self {
            plans: Plans::new(about),
            format: CollectionFormat { collection: Collection::new(schema, rules), destination, is_native, naming },
        }
    }

    pub fn emit(&mut self, output: &mut Output<C>, names: &Names, event: &TableEvent<'_>) -> Result<()> {
        let format = &self.format;
        let case = Case { op: event.op, has_order: event.origin.order.is_some() };
        let mut values = DocumentValues::new(&format.collection, event);
        let edited;
        if !format.collection.rules.is_empty() {
            edited = values.edited()?;
            values = values.with_content(&edited);
        }
        output.emit(&mut self.plans, case, |case| format.template(names, case), values)
    }
}

impl CollectionFormat {
    fn template(&self, names: &Names, case: &Case) -> Template<Slot> {
        let (key, value) = if self.is_native {
            (Layout::slot(Schema::json_text(), Slot::NativeKey), Layout::slot(Schema::json_text(), Slot::NativeEvent))
        } else {
            let id = ("id", Layout::slot(Type::String.required(), Slot::Id));
            (
                Layout::structure(&self.naming.schema_name(&self.destination, "Key"), None, [id]),
                self.envelope(names, case),
            )
        };
        let key = (case.op != Op::Truncate).then_some(key);
        let mut template = Template::new(self.destination.clone(), key, (case.op != Op::Tombstone).then_some(value));
        template.delete = (case.op == Op::Tombstone).then(|| self.envelope(names, case));
        template.is_of_document = true;
        template.headers = self.naming.context_headers(&names.prefix, "mongodb");
        template
    }

    fn envelope(&self, names: &Names, case: &Case) -> Layout<Slot> {
        let fields = [
            ("before", Layout::slot(Schema::json_text().optional(true), Slot::Before)),
            ("after", Layout::slot(Schema::json_text().optional(true), Slot::After)),
            ("updateDescription", Layout::slot(update_schema(), Slot::Update)),
            ("source", source(names, &self.collection.schema.name)),
            ("op", Layout::text(case.op.letter()).optional(true)),
            ("ts_ms", optional_int64(Fact::ProcessedMillis)),
            ("transaction", transaction_block(case.has_order)),
        ];
        Layout::structure(&self.naming.schema_name(&self.destination, "Envelope"), None, fields)
    }
}

fn source(names: &Names, collection: &TableName) -> Layout<Slot> {
    let sequence = Layout::null(Type::String.optional());
    let shared = shared_source_fields("mongodb", &names.prefix, &collection.schema, sequence);
    let own = [
        ("collection", Layout::text(&collection.name)),
        ("ord", Layout::slot(Type::Int32.required(), Slot::Ordinal)),
        ("lsid", Layout::slot(Type::String.optional(), Slot::Session)),
        ("txnNumber", optional_int64(Slot::TransactionNumber)),
        ("wallTime", optional_int64(Slot::WallTime)),
    ];
    Layout::structure("io.debezium.connector.mongo.Source", 1, shared.into_iter().chain(own))
}

fn update_schema() -> Schema {
    let name = |part: &str| format!("io.debezium.connector.mongodb.changestream.{part}");
    let truncated = Type::structure([("field", Type::String.required()), ("size", Type::Int32.required())]);
    let fields = [
        ("removedFields", Type::array(Type::String.required()).optional()),
        ("updatedFields", Schema::json_text().optional(true)),
        ("truncatedArrays", Type::array(truncated.required().named(&name("truncatedarray"), 1)).optional()),
    ];
    Type::structure(fields).optional().named(&name("updatedescription"), 1)
}
