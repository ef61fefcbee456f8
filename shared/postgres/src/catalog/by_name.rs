//! Reading a table by the names in an earlier description of it.
//!
//! DDL may have given those names to other columns since. The values would then arrive under the wrong column and its
//! rules, and a later window would find no trace of that if the names were given back.

use tokio_postgres::types::Type;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::{Attribute, Table, describe_tables};
use crate::connection::{Sql, identifier, literal, qualified};
use crate::error::{Doing, INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, PostgresError, PostgresResult};
use crate::locks;

impl Table {
    /// The rows of `query`, which reads this table. Fails unless the table and its columns have the names and types
    /// described.
    pub async fn select(&self, sql: &Sql, query: &str, doing: &str) -> PostgresResult<Vec<SimpleQueryRow>> {
        // One message is one transaction, so the query's lock lasts until the catalog has been read.
        let query = format!("{query}; {}", self.description_check());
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

    /// The same check, for a table that another session has locked. It waits for no lock itself.
    pub async fn check_as_described(&self, sql: &Sql, doing: &str) -> PostgresResult<()> {
        self.select(sql, "", doing).await.map(drop)
    }

    pub async fn has_other_columns_now(&self, sql: &Sql) -> PostgresResult<bool> {
        let query = "
            SELECT json_build_array(max(attnum), json_agg(ARRAY[attnum, atttypid::int8, atttypmod] ORDER BY attnum)
                                                 FILTER (WHERE NOT attisdropped))
            FROM pg_attribute WHERE attrelid = $1 AND attnum > 0";
        type Column = (i16, u32, i32);
        let (highest, now): (Option<i16>, Option<Vec<Column>>) =
            sql.value(query, &[(&self.oid, Type::OID)], "reading a table's columns").await?;
        let described: Vec<_> = self.attributes.iter().map(|a| (a.number, a.type_id, a.type_modifier)).collect();
        Ok(highest.unwrap_or(0) != self.highest_column || now.unwrap_or_default() != described)
    }

    fn description_check(&self) -> String {
        let Self { oid, highest_column, .. } = self;
        let described = |column: &Attribute| literal(&format!("{} {} {}", column.number, column.type_id, column.name));
        let columns = self.attributes.iter().map(described).collect::<Vec<_>>().join(", ");
        format!(
            "SELECT to_regclass({name})::oid = {oid}::oid AND ARRAY[{columns}]::text[] = ARRAY(
                 SELECT concat_ws(' ', attnum, atttypid, attname) FROM pg_attribute
                 WHERE attrelid = {oid}::oid AND attnum BETWEEN 1 AND {highest_column} AND NOT attisdropped ORDER BY attnum)",
            name = literal(&qualified(&self.name))
        )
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
            now if error.has_code(INSUFFICIENT_PRIVILEGE) => {
                let now = now.ok().and_then(|mut now| now.pop());
                now.as_ref()
                    .unwrap_or(self)
                    .refusal(&sql.role, |_| true)
                    .unwrap_or_else(|| self.may_not_read(&sql.role))
            }
            _ if error.has_code(LOCK_NOT_AVAILABLE) => locks::awaited(sql, &self.name, Some(self.oid)).await,
            _ => error,
        }
    }

    /// Why `role` may not read those of its columns that are wanted.
    pub fn refusal(&self, role: &str, is_wanted: impl Fn(&Attribute) -> bool) -> Option<PostgresError> {
        if !self.may_use_schema || self.attributes.iter().any(|a| is_wanted(a) && !a.is_readable) {
            return Some(self.may_not_read(role));
        }
        self.row_security(role)
    }

    pub fn row_security(&self, role: &str) -> Option<PostgresError> {
        self.hides_rows.then(|| PostgresError::RowSecurity { role: identifier(role), table: self.name.clone() })
    }

    fn may_not_read(&self, role: &str) -> PostgresError {
        let (role, schema) = (identifier(role), identifier(&self.name.schema));
        let usage =
            if self.may_use_schema { String::new() } else { format!("GRANT USAGE ON SCHEMA {schema} TO {role}; ") };
        let grants = format!("{usage}GRANT SELECT ON {} TO {role}", qualified(&self.name));
        PostgresError::MayNotRead { role, table: self.name.clone(), grants }
    }
}
