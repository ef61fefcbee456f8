//! Who has been granted SELECT on what, directly.

use serde::Deserialize;
use tidegate_core::{Result, TableName};

use crate::source::PostgresSource;

#[derive(Debug, Deserialize)]
pub struct Grant {
    pub role: String,
    pub table: TableName,
    /// `None` for the whole table.
    pub columns: Option<Vec<String>>,
}

impl PostgresSource {
    /// An owner's rights are no grant, and are left out.
    pub async fn grants(&self) -> Result<Vec<Grant>> {
        let query = "
            SELECT CASE acl.grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(acl.grantee) END AS role,
                   json_build_object('schema', n.nspname, 'name', c.relname) AS \"table\",
                   CASE WHEN min(part.number) > 0 THEN array_agg(part.name ORDER BY part.number) END AS columns
            FROM pg_class c
            JOIN pg_namespace n ON n.oid = c.relnamespace,
            LATERAL (SELECT 0, NULL::name, c.relacl
                     UNION ALL
                     SELECT attnum, attname, attacl FROM pg_attribute
                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) part (number, name, acl),
            LATERAL (SELECT DISTINCT grantee FROM aclexplode(part.acl) WHERE privilege_type = 'SELECT') acl
            WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p') AND acl.grantee <> c.relowner
            GROUP BY acl.grantee, n.nspname, c.relname";
        Ok(self.plain_connection().await?.rows(query, &[], "reading the grants").await?)
    }
}
