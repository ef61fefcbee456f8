//! Debezium's events through a codec that is not JSON.

use std::fmt::Display;
use std::sync::Arc;

use tidegate_core::{
    Cell, Change, Column, ColumnType, Entry, Operation, Position, Result, Row, TableName, TableSchema, Transaction,
};

use super::{Encoder, Names};
use crate::broker::Wants;
use crate::codecs::{Codec, Codecs, Written};
use crate::connect::{Content, Group, Layout, Type, Values, Writer};
use crate::encode::Encode;
use crate::event::Form;
use crate::json::JsonBuffer;
use crate::properties::Properties;

/// Like Avro, it writes values without their names, and has no room for a string where the schema has another type.
struct Terse;

impl Codec for Terse {
    type Plan<S: Copy + Send> = Layout<S>;

    fn has_schemas(&self) -> bool {
        true
    }

    fn form(&self) -> Form {
        Form::Text
    }

    fn prepare<S: Copy + Send>(&mut self, _: &str, layout: &Layout<S>) -> Result<Layout<S>> {
        Ok(layout.clone())
    }

    fn write<S: Copy + Send>(layout: &Layout<S>, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<Written> {
        let mut writer =
            TerseWriter { out, takes_strings: matches!(layout.schema().kind, Type::String), is_exact: true };
        match layout.content() {
            Content::Constant(constant) => constant.write(&mut writer),
            Content::Slot(slot) => values.write(*slot, &mut writer)?,
            Content::Fields(fields) => writer.group(Group::Struct, |writer| {
                fields.iter().try_for_each(|(_, field)| Self::write(field, values, writer.item().out).map(drop))
            })?,
        }
        Ok(Written::Bytes)
    }
}

struct TerseWriter<'a> {
    out: &'a mut Vec<u8>,
    takes_strings: bool,
    is_exact: bool,
}

impl TerseWriter<'_> {
    fn put(&mut self, value: impl Display) {
        self.out.formatted(format_args!("{value}"));
    }
}

impl Writer for TerseWriter<'_> {
    fn null(&mut self) {
        self.put('-');
    }

    fn boolean(&mut self, value: bool) {
        self.put(value);
    }

    fn integer(&mut self, value: impl Into<i128>) {
        self.put(value.into());
    }

    fn float(&mut self, value: f32) {
        self.put(value);
    }

    fn double(&mut self, value: f64) {
        self.put(value);
    }

    fn string(&mut self, text: &str) {
        self.is_exact &= self.takes_strings;
        self.put(format_args!("'{text}'"));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.put(format_args!("#{}", faster_hex::hex_string(bytes)));
    }

    fn open(&mut self, _: Group) {
        self.put('(');
    }

    fn member(&mut self, _: &str) -> &mut Self {
        self.item()
    }

    fn item(&mut self) -> &mut Self {
        self.put(if self.out.ends_with(b"(") { "" } else { " " });
        self
    }

    fn close(&mut self, _: Group) {
        self.put(')');
    }

    fn is_exact(&self) -> bool {
        self.is_exact
    }
}

fn row(id: &str, price: &str) -> Row {
    [id, price, "2024-02-29 12:00:00+01", "{1,NULL}"].into_iter().map(|text| Cell::Value(text.as_bytes())).collect()
}

/// A line for each event: its key, its value and its headers.
fn events(properties: &[(&str, &str)], operation: Operation) -> Result<Vec<String>> {
    let columns = vec![
        Column::new("id", ColumnType::Int32, "integer"),
        Column::new("price", ColumnType::Numeric, "numeric"),
        Column::new("at", ColumnType::TimestampTz { precision: 0 }, "timestamptz"),
        Column::new("sizes", ColumnType::Array(Box::new(ColumnType::Int16)), "smallint[]"),
    ];
    let table = Arc::new(TableSchema { key: vec![0], ..TableSchema::new(TableName::new("public", "t"), 1, columns) });
    let position = Position::between_transactions(1, 90);
    let transaction = Arc::new(Transaction { id: 7, name: None, start: position.clone(), committed_at: 2_000 });
    let properties: Vec<_> = properties.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let mut encoder = Encoder::new(
        Names { prefix: "tg".to_owned(), database: "app".to_owned() },
        Properties::parse(&properties).unwrap(),
        Codecs { key: Terse, value: Terse, header: Terse },
        Wants { tombstones: true, row_cursors: false, json_keys: false },
    );
    encoder.set_time(3_000);
    encoder.entry(&Entry::Change(Change {
        table,
        transaction,
        position,
        record: 80,
        operation,
        source_event: None,
    }))?;
    let lot = encoder.out().take();
    let lines = lot.events.iter().map(|event| {
        let headers = lot.headers(event).flat_map(|(name, value)| [name.as_bytes(), value]);
        let parts = [&event.key, &event.value].map(|part| lot.part(part).unwrap_or(b"none"));
        parts.into_iter().chain(headers).map(String::from_utf8_lossy).collect::<Vec<_>>().join(" | ")
    });
    Ok(lines.collect())
}

#[test]
fn another_codec_gets_the_envelope_as_typed_values() {
    let after = "(1 (1 #0f) '2024-02-29T11:00:00Z' (1 -))";
    let source = format!(
        r#"('tidegate-{}' 'postgresql' 'tg' 2 'false' 'app' '["90","80"]' 2000 2000000 'public' 't' 7 80 - - -)"#,
        env!("CARGO_PKG_VERSION")
    );
    let expected = format!("(1) | (- {after} {source} - 'c' 3 3000 3000000)");
    assert_eq!(events(&[], Operation::Insert(row("1", "1.50"))).unwrap(), [expected]);
}

#[test]
fn another_codec_gets_what_a_transform_made_and_the_headers() {
    let flatten = [
        ("transforms", "u"),
        ("transforms.u.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("transforms.u.add.fields", "op,source.lsn"),
    ];
    let new_key = Operation::Update { before: Some(row("1", "2")), after: row("2", "2") };
    let expected = [
        "(1) | none | __debezium.newkey | (2)",
        "(2) | (2 (0 #02) '2024-02-29T11:00:00Z' (1 -) 'c' 80) | __debezium.oldkey | (1)",
    ];
    assert_eq!(events(&flatten, new_key).unwrap(), expected);
}

#[test]
fn a_value_that_a_codec_cannot_hold_is_named() {
    let error = events(&[], Operation::Insert(row("5", "NaN"))).unwrap_err().to_string();
    assert!(error.starts_with("column \"price\" of public.t, key (id)=(5), holds a value that"), "{error}");
}
