//! Events for what applications write with `pg_logical_emit_message`.

use tidegate_core::{Lsn, Message, NameLists, Result, TableName};

use super::columns::{binary, binary_type};
use super::origin::{Fact, Names, Origin, optional_int64, postgres_source, transaction_block};
use crate::codecs::Codec;
use crate::connect::{Layout, Template, Type, Values, Writer};
use crate::event::About;
use crate::output::{Output, Plans};
use crate::properties::{BinaryMode, Properties};

pub struct Messages<C: Codec> {
    binary: BinaryMode,
    prefixes: NameLists,
    /// By whether the message has a place in a transaction.
    plans: Plans<C, bool, Slot>,
}

#[derive(Clone, Copy)]
enum Slot {
    Prefix,
    Content(BinaryMode),
    Fact(Fact),
}

impl From<Fact> for Slot {
    fn from(fact: Fact) -> Self {
        Self::Fact(fact)
    }
}

impl<C: Codec> Messages<C> {
    pub fn new(properties: &Properties) -> Self {
        Self {
            binary: properties.binary,
            prefixes: properties.message_prefixes.clone(),
            plans: Plans::new(About::LogicalMessage),
        }
    }

    pub fn wants(&self, message: &Message) -> bool {
        self.prefixes.allow(&message.prefix)
    }

    pub fn emit(&mut self, output: &mut Output<C>, names: &Names, message: &Message, origin: &Origin) -> Result<()> {
        let template = |&has_order: &bool| template(names, self.binary, has_order);
        output.emit(&mut self.plans, origin.order.is_some(), template, (message, origin))
    }
}

fn template(names: &Names, binary: BinaryMode, has_order: bool) -> Template<Slot> {
    let name = |part: &str| format!("io.debezium.connector.postgresql.{part}");
    let prefix = ("prefix", Layout::slot(Type::String.optional(), Slot::Prefix));
    let content = ("content", Layout::slot(binary_type(binary).optional(), Slot::Content(binary)));
    let value = [
        ("op", Layout::text("m")),
        ("ts_ms", optional_int64(Fact::ProcessedMillis)),
        ("source", postgres_source(names, &TableName::new("", ""))),
        ("transaction", transaction_block(has_order)),
        ("message", Layout::structure(&name("Message"), 1, [prefix.clone(), content])),
    ];
    let key = Layout::structure(&name("MessageKey"), 1, [prefix]);
    let value = Layout::structure(&name("MessageValue"), 1, value);
    Template::new(format!("{}.message", names.prefix), Some(key), Some(value))
}

impl Values<Slot> for (&Message, &Origin) {
    fn write(&mut self, slot: Slot, out: &mut impl Writer) -> Result<()> {
        let (message, origin) = *self;
        match slot {
            Slot::Prefix => out.string(&message.prefix),
            Slot::Content(mode) => binary(out, &message.content, mode),
            Slot::Fact(fact) => origin.write(fact, out),
        }
        Ok(())
    }

    fn describe(&self) -> Option<String> {
        Some(format!("at {}", Lsn(self.1.lsn)))
    }
}
