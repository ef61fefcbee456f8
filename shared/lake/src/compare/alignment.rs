//! The columns that a table has both in the lake and in the source, and the source's rows in those.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use tidegate_core::{Cell, Column, ColumnType, Part, Restriction, Result, Row, TableSchema};

use crate::columns::{Columns, FileColumn};
use crate::commit::Table;
use crate::error::LakeError;
use crate::files::{Conform, Keys, RowBuffer, display_key, key_texts};
use crate::layout::Layout;
use crate::types::LakeType;

pub struct Alignment {
    pub columns: Columns,
    /// The places of the columns that tell one row from another, and of the others.
    pub key: Vec<usize>,
    pub values: Vec<usize>,
    /// The source's columns that windows have seen and left out.
    pub lacking: Vec<String>,
    layout: Layout,
}

impl Alignment {
    /// `None` if the lake's rows are not in a shape that the source's can be compared with. Columns outside the key are
    /// left out unless they are wanted.
    pub fn new(
        table: &Table,
        source: &TableSchema,
        generation: u32,
        is_wanted: impl Fn(&Column) -> bool,
    ) -> Option<Self> {
        let (layout, mut all, mut lacking) = (&table.log.layout, Vec::new(), Vec::new());
        for (index, column) in source.columns.iter().enumerate() {
            match layout.column_for(column) {
                Some(found) if !is_alike(&found.kind, &LakeType::of(&column.kind)) => return None,
                Some(found) if source.key.is_empty() || source.key.contains(&index) || is_wanted(column) => {
                    all.push(found.clone())
                }
                Some(_) => {}
                None => lacking.extend(layout.has_seen(column).then(|| column.name.clone())),
            }
        }
        let key = source.key_columns().map(|column| Some(layout.column_for(column)?.id)).collect::<Option<Vec<_>>>();
        if table.log.is_frozen() || !layout.is_of(source, generation) || key.as_ref() != Some(&layout.columns.key) {
            return None;
        }
        let columns = Columns { all, key: layout.columns.key.clone() };
        let key = columns.identifying_places();
        let values = (0..columns.all.len()).filter(|place| !key.contains(place)).collect();
        Some(Self { columns, key, values, lacking, layout: layout.clone() })
    }

    pub fn has_key(&self) -> bool {
        !self.columns.key.is_empty()
    }

    pub fn place_of(&self, source: &Column) -> Option<usize> {
        let found = self.layout.column_for(source)?;
        self.columns.all.iter().position(|column| column.id == found.id)
    }

    /// The source's rows as the lake would hold them.
    pub fn convert(&self, schema: Arc<TableSchema>, rows: &[Row]) -> Result<RecordBatch> {
        let column = |(index, source): (usize, &Column)| {
            let kind = LakeType::of(&source.kind);
            let known = self.layout.column_for(source).filter(|known| is_alike(&known.kind, &kind));
            FileColumn::new(known.map_or(0, |known| known.id), &index.to_string(), kind)
        };
        let columns: Vec<_> = schema.columns.iter().enumerate().map(column).collect();
        let mut buffer = RowBuffer::for_base(schema, &columns);
        rows.iter().try_for_each(|row| buffer.push_row(row))?;
        Ok(Conform::new(&columns, &self.columns.all, &[]).apply(&buffer.finish(0)?).map_err(LakeError::encoding)?)
    }

    pub fn keys_at(&self, batch: &RecordBatch, places: &[usize]) -> Keys {
        Keys::of(batch, places, self.columns.all.len())
    }

    pub fn keys(&self, batch: &RecordBatch) -> Keys {
        self.keys_at(batch, &self.key)
    }

    pub fn key_kinds(&self) -> Vec<LakeType> {
        self.key.iter().map(|&place| self.columns.all[place].kind.clone()).collect()
    }

    /// Such as `(id)=(7)`.
    pub fn describe(&self, key: &[u8]) -> String {
        let names: Vec<_> = self.key.iter().map(|&place| &self.columns.all[place].source_name[..]).collect();
        format!("({})=({})", names.join(", "), display_key(key, &self.key_kinds()).join(", "))
    }

    /// Rows of [`as_text`]'s shape that have these keys and nothing else. `None` unless each text gives its key back.
    pub fn rows_with(&self, source: &TableSchema, keys: &[&[u8]]) -> Option<Vec<Row>> {
        let in_key = |column| self.key.iter().position(|place| Some(*place) == self.place_of(column));
        let (in_key, kinds): (Vec<_>, _) = (source.columns.iter().map(in_key).collect(), self.key_kinds());
        let row = |key: &&[u8]| {
            let texts = key_texts(key, &kinds)?;
            let text = |at: &Option<usize>| texts[(*at)?].as_deref().map(str::as_bytes);
            Some(in_key.iter().map(|at| text(at).map_or(Cell::Null, Cell::Value)).collect())
        };
        let rows = keys.iter().map(row).collect::<Option<Vec<Row>>>()?;
        let read_back = self.keys(&self.convert(as_text(source), &rows).ok()?);
        read_back.iter().eq(keys.iter().copied()).then_some(rows)
    }

    /// One that has these keys, and perhaps others. `None` if the source knows its rows by other values than the lake.
    pub fn part_with(&self, source: &TableSchema, keys: &[&[u8]]) -> Option<Part> {
        let rows = self.rows_with(source, keys).filter(|_| self.has_key())?;
        let restriction = |&index: &usize| {
            let text = |row: &Row| Some(String::from_utf8_lossy(row.cell(index).value()?).into_owned());
            let values = rows.iter().map(text).collect::<Option<BTreeSet<_>>>()?.into_iter().collect();
            let Column { number, rule, .. } = &source.columns[index];
            rule.is_none().then(|| Restriction { column: *number, values, ..Restriction::default() })
        };
        source.key.iter().map(restriction).collect::<Option<_>>().map(Part)
    }
}

/// The table with the text that the lake stores in the place of any BSON.
pub fn as_text(source: &TableSchema) -> Arc<TableSchema> {
    let mut table = source.clone();
    let is_bson = |column: &&mut Column| matches!(column.kind, ColumnType::BsonId | ColumnType::BsonDocument);
    table.columns.iter_mut().filter(is_bson).for_each(|column| column.kind = ColumnType::Text);
    Arc::new(table)
}

fn is_alike(a: &LakeType, b: &LakeType) -> bool {
    a.holds(b) || b.holds(a)
}
