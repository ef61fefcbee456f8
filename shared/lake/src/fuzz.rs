//! Damaged values on their way into Arrow, damaged commit records, and values past the largest.

use std::sync::Arc;

use tidegate_core::stored::Stored;
use tidegate_core::{Cell, Column, ColumnType, Row, TableRecord, TableSchema};
use tidegate_fuzz::{Fuzz, allocated_by, samples};

use crate::catalog;
use crate::columns::FileColumn;
use crate::commit::{Record, manifest};
use crate::files::RowBuffer;
use crate::types::LakeType;

const TYPES: &str = r#"["bool", "int32", "int64", "float32", "float64", "text", "bytes", "uuid", "date",
    {"time": {"precision": 6}}, {"timestamp_tz": {"precision": 6}}, {"decimal": {"precision": 38, "scale": 38}},
    {"decimal": {"precision": 10, "scale": 2}}, {"decimal": {"precision": 5, "scale": -3}}]"#;

/// Of a key, `id`, and a column `v` of this type.
fn table(kind: ColumnType) -> (Arc<TableSchema>, Vec<FileColumn>) {
    let record = TableRecord::decode(include_bytes!("../../../tests/fixtures/fuzz/table.json"), "it").unwrap();
    let (schema, key) = ((*record.schema).clone(), record.schema.columns[0].clone());
    let columns = vec![key.clone(), Column { name: "v".to_owned(), kind, ..key }];
    let in_file = |(column, id): (&Column, _)| FileColumn::new(id, &column.name, LakeType::of(&column.kind));
    let in_files = columns.iter().zip(101..).map(in_file).collect();
    (Arc::new(TableSchema { columns, ..schema }), in_files)
}

fn is_stored((schema, columns): &(Arc<TableSchema>, Vec<FileColumn>), value: &[u8]) -> bool {
    let mut buffer = RowBuffer::for_base(schema.clone(), columns);
    let is_stored = buffer.push_row(&Row::from_iter([Cell::Value(b"7"), Cell::Value(value)])).is_ok();
    assert!(!is_stored || buffer.finish(0).unwrap().num_rows() == 1);
    is_stored
}

#[test]
fn any_value_makes_a_valid_column_or_is_refused() {
    let scalars: Vec<ColumnType> = serde_json::from_str(TYPES).unwrap();
    let arrays = scalars.iter().map(|kind| ColumnType::Array(Box::new(kind.clone())));
    let tables: Vec<_> = arrays.chain(scalars.clone()).map(table).collect();
    Fuzz::new(2_000, samples::VALUES)
        .allowing(1_000)
        .bytes(|text| tables.iter().filter(|table| is_stored(table, text)).count() > 0);
}

#[test]
fn any_bson_makes_a_valid_column_or_is_refused() {
    let (document, id) = (table(ColumnType::BsonDocument), table(ColumnType::BsonId));
    Fuzz::new(2_000, samples::documents()).bytes(|bytes| is_stored(&document, bytes) & is_stored(&id, bytes));
}

#[test]
fn a_value_that_would_overflow_its_column_is_refused_by_name_and_not_copied() {
    const LENGTH: u32 = 1 << 31;
    // Zeroed pages that nothing touches take no memory.
    let mut bytes = vec![0; 11 + LENGTH as usize];
    bytes[..11].copy_from_slice(&[&b"t\0\0\0\x017t"[..], &LENGTH.to_be_bytes()].concat());
    let (row, (schema, columns)) = (Row::split_from(&mut bytes.into(), 2).unwrap(), table(ColumnType::Text));
    let (outcome, allocated) = allocated_by(|| RowBuffer::for_base(schema, &columns).push_row(&row));
    let error = outcome.unwrap_err().to_string();
    assert!(error.starts_with("column \"v\" of public.t, key (id)=(7), holds a value that has 2147483648"), "{error}");
    assert!(allocated < 1 << 20);
}

#[test]
fn a_damaged_commit_record_is_refused_or_can_be_described() {
    Fuzz::new(4_000, [include_str!("../../../tests/fixtures/fuzz/commit.json")]).allowing(1_000).bytes(|bytes| {
        let Ok(record) = Record::decode(bytes, "it") else { return false };
        assert_eq!(manifest::revision(&manifest::render(&record)), Some(record.revision));
        catalog::describe(&record, "s3://bucket", &Default::default());
        for table in record.tables.values() {
            let _ = (table.base_rows(), table.base_weight(), table.log.runs_after(0).count());
            table.base_files().iter().for_each(|file| _ = table.columns_of(file));
        }
        true
    });
}
