//! Reading a table by the names in an earlier description of it.
//!
//! DDL may have given those names to other columns since. The values would then arrive under the wrong column and its
//! rules, and a later window would find no trace of that if the names were given back.

use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::{Table, describe_tables};
use crate::connection::{Sql, identifier, literal, qualified};
use crate::error::{Doing, PostgresError, PostgresResult};

impl Table {
    /// A condition in SQL: the table and its columns have the names and types described. It stays true while the
    /// transaction holds a lock on the table. Like a query's names, it goes by the present catalog, not by a snapshot.
    pub fn is_as_described(&self) -> String {
        let (oid, table) = (self.oid, qualified(&self.name));
        let columns = self.attributes.iter().map(|column| {
            let (number, name, type_id) = (column.number, literal(&column.name), column.type_id);
            format!(
                " AND (pg_identify_object_as_address('pg_class'::regclass, {oid}::oid, {number})).object_names[3] = {name}
                  AND pg_typeof((NULL::{table}).{})::oid = {type_id}::oid",
                identifier(&column.name)
            )
        });
        format!("(to_regclass({})::oid = {oid}::oid{}) IS TRUE", literal(&table), columns.collect::<String>())
    }

    /// The rows of `query`, which reads this table.
    pub async fn select(&self, sql: &Sql, query: &str, doing: &str) -> PostgresResult<Vec<SimpleQueryRow>> {
        // One message is one transaction, so the query's lock lasts until the condition is checked.
        let query = format!("{query}; SELECT {}", self.is_as_described());
        let messages = match sql.simple_query(&query).await.doing(doing) {
            Ok(messages) => messages,
            Err(error) => return Err(self.explain(sql, error).await),
        };
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        let mut rows: Vec<_> = messages.into_iter().filter_map(row).collect();
        match rows.pop().is_some_and(|verdict| verdict.get(0) == Some("t")) {
            true => Ok(rows),
            false => Err(PostgresError::TableChanged(self.name.to_string())),
        }
    }

    /// A query that was written for this description fails in many ways once DDL has outdated it. Says so, if it has.
    pub async fn explain(&self, sql: &Sql, error: PostgresError) -> PostgresError {
        let shape = |table: &Self| {
            let columns = table.attributes.iter().map(|a| (a.name.clone(), a.type_name.clone(), a.revision));
            (table.name.clone(), columns.collect::<Vec<_>>(), table.lineage.first().map(|level| level.named_by))
        };
        if !matches!(error, PostgresError::Server { .. }) {
            return error;
        }
        match describe_tables(sql, &[self.oid]).await {
            Ok(now) if now.first().map(shape) != Some(shape(self)) => {
                PostgresError::TableChanged(self.name.to_string())
            }
            _ => error,
        }
    }
}
