//! Rows of a database that is not in UTF-8.
//!
//! The server would end the whole stream at one byte that it cannot convert, and name no table. So rows come as they are
//! stored, and the server converts each character once, by its own tables. One that it cannot convert stays invalid, and
//! the target then names its table, key and column.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tidegate_core::{Cell, Row, RowWriter};
use tokio_postgres::types::Type;

use crate::connection::Sql;
use crate::error::{INVALID_BYTES, PostgresResult, UNTRANSLATABLE};

/// In no text of UTF-8.
const NO_CHARACTER: &[u8] = b"\xff";

pub struct Transcoder {
    sql: Arc<Sql>,
    encoding: String,
    known: HashMap<Vec<u8>, Vec<u8>>,
}

impl Transcoder {
    /// `None` if bytes are UTF-8 as they stand. `SQL_ASCII` says nothing of them, so they are taken to be.
    pub fn for_database(sql: &Arc<Sql>) -> Option<Self> {
        let encoding = sql.own_encoding.clone().filter(|encoding| encoding != "SQL_ASCII")?;
        Some(Self { sql: sql.clone(), encoding, known: HashMap::new() })
    }

    pub async fn row(&mut self, row: &mut Row) -> PostgresResult<()> {
        let texts: Vec<_> = row.cells().filter_map(Cell::value).filter(|text| !text.is_ascii()).collect();
        if texts.is_empty() {
            return Ok(());
        }
        self.learn(&texts).await?;
        let mut writer = RowWriter::default();
        for cell in row.cells() {
            writer.push(cell.value().map(|text| self.text(text)).as_deref().map_or(cell, Cell::Value));
        }
        *row = writer.finish();
        Ok(())
    }

    /// For a text that it has learnt.
    pub fn text(&self, text: &[u8]) -> Vec<u8> {
        let converted = |character| self.known.get(character).map_or(character, Vec::as_slice);
        let parts = self.characters(text).map(|it| if it.is_ascii() { it } else { converted(it) });
        parts.flatten().copied().collect()
    }

    pub async fn learn(&mut self, texts: &[&[u8]]) -> PostgresResult<()> {
        let characters = texts.iter().flat_map(|text| self.characters(text));
        let new: BTreeSet<_> = characters.filter(|it| !it.is_ascii() && !self.known.contains_key(*it)).collect();
        let mut groups = vec![Vec::from_iter(new)];
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            let query = "SELECT to_json(ARRAY(SELECT convert_from(it, getdatabaseencoding()) FROM unnest($1) it))";
            let converted =
                self.sql.value::<Vec<String>>(query, &[(&group, Type::BYTEA_ARRAY)], "converting text").await;
            match converted {
                Ok(texts) => self.known.extend(group.iter().zip(texts).map(|(it, text)| (it.to_vec(), text.into()))),
                Err(error) if !error.has_code(UNTRANSLATABLE) && !error.has_code(INVALID_BYTES) => return Err(error),
                Err(_) if group.len() == 1 => _ = self.known.insert(group[0].to_vec(), NO_CHARACTER.to_vec()),
                Err(_) => groups.extend(group.into_iter().map(|character| vec![character])),
            }
        }
        Ok(())
    }

    /// Apart from UTF-8, only the EUC encodings take several bytes for a character in a database.
    fn characters<'a>(&self, mut text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (is_euc, is_taiwanese) = (self.encoding.starts_with("EUC_"), self.encoding == "EUC_TW");
        std::iter::from_fn(move || {
            let length = match *text.first()? {
                first if first.is_ascii() || !is_euc => 1,
                0x8e if is_taiwanese => 4,
                0x8f => 3,
                _ => 2,
            };
            text.split_off(..length.min(text.len()))
        })
    }
}
