//! The rows of a user's own query, counted and read under one snapshot.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tidegate_core::{Result, Row};
use tokio_postgres::CopyOutStream;

use crate::connection::{Connector, PostgresUrl, Sql, identifier};
use crate::copy_text::CopyText;
use crate::error::{Doing, PostgresError};

const DOING: &str = "running the query";

pub struct QueryRows {
    pub columns: Vec<String>,
    pub count: u64,
    lines: Pin<Box<CopyOutStream>>,
    text: CopyText,
    _sql: Sql,
}

impl QueryRows {
    pub fn whole_table(schema: Option<&str>, table: &str) -> String {
        let schema = schema.map(|schema| format!("{}.", identifier(schema))).unwrap_or_default();
        format!("SELECT * FROM {schema}{}", identifier(table))
    }

    pub async fn open(url: PostgresUrl, query: &str) -> Result<Self> {
        let sql = Connector::new(Arc::new(url), "tidegate".to_owned()).await?.sql().await?;
        // The line break ends a trailing comment.
        let query = format!("{}\n", query.trim_end().trim_end_matches(';'));
        let begin = "RESET search_path; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        sql.batch_execute(begin).await.doing(DOING)?;
        let columns = sql.prepare(&query).await.doing(DOING)?.columns().iter().map(|c| c.name().to_owned()).collect();
        let count = sql.value(&format!("SELECT to_json(count(*)) FROM ({query}) counted"), &[], DOING).await?;
        let lines = Box::pin(sql.copy_out(&format!("COPY ({query}) TO STDOUT")).await.doing(DOING)?);
        Ok(Self { columns, count, lines, text: CopyText::default(), _sql: sql })
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        let Some(line) = self.lines.try_next().await.doing(DOING)? else { return Ok(None) };
        let row = self.text.row(&line, self.columns.len());
        Ok(Some(row.ok_or_else(|| PostgresError::Protocol("a row that does not fit its query".into()))?))
    }
}
