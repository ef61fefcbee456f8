//! `replica.identity.autoset.values`: giving the selected tables the replica identity that is asked for.

use serde::Deserialize;
use tokio_postgres::types::Type;

use crate::catalog::{Identity, Table};
use crate::connection::{identifier, qualified};
use crate::error::{Doing, PostgresError, PostgresResult};
use crate::publication::Survey;
use crate::source::PostgresSource;

const DOING: &str = "setting a replica identity";
/// The application's queries queue behind the `ALTER` while it waits.
const LOCK_WAIT: &str = "100ms";

#[derive(Clone, Debug)]
pub enum ReplicaIdentity {
    Default,
    Full,
    Index(String),
}

#[derive(Default)]
pub struct Altered {
    pub any: bool,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Facts {
    oid: u32,
    identity_index: Option<String>,
    /// Those that can be an identity.
    indexes: Vec<String>,
    /// A publication lists its columns or filters its rows. Both must agree with its identity, or its updates fail.
    is_published_in_part: bool,
}

impl PostgresSource {
    /// A table that cannot be altered now is left for a later look, with a warning.
    pub(crate) async fn set_identities(&self, survey: &Survey) -> PostgresResult<Altered> {
        let wanted_for = |table: &Table| {
            let name = table.name.unquoted();
            self.debezium.identities.iter().find(|(tables, _)| tables.matches(&name)).map(|(_, identity)| identity)
        };
        let may_differ = |table: &&Table| match wanted_for(table) {
            None => false,
            Some(ReplicaIdentity::Default) => table.identity != Identity::PrimaryKey,
            Some(ReplicaIdentity::Full) => table.identity != Identity::Full,
            Some(ReplicaIdentity::Index(_)) => true,
        };
        let candidates: Vec<_> = survey.described.values().filter(may_differ).map(|table| table.oid).collect();
        let mut altered = Altered::default();
        if candidates.is_empty() {
            return Ok(altered);
        }
        for facts in self.facts_of(&candidates).await? {
            let Some(table) = survey.described.get(&facts.oid) else { continue };
            let clause = match wanted_for(table) {
                Some(ReplicaIdentity::Default) => "DEFAULT".to_owned(),
                Some(ReplicaIdentity::Full) => "FULL".to_owned(),
                Some(ReplicaIdentity::Index(name)) if facts.identity_index.as_ref() != Some(name) => {
                    format!("USING INDEX {}", identifier(name))
                }
                _ => continue,
            };
            let alter = format!("ALTER TABLE {} REPLICA IDENTITY {clause}", qualified(&table.name));
            let obstacle = match wanted_for(table).and_then(|wanted| self.obstacle(survey, table, wanted, &facts)) {
                Some(obstacle) => obstacle.to_owned(),
                None => {
                    let statement = format!("SET LOCAL lock_timeout = '{LOCK_WAIT}'; {alter}");
                    match self.sql().batch_execute(&statement).await.doing(DOING) {
                        Ok(()) => {
                            tracing::info!("ran {alter}");
                            altered.any = true;
                            continue;
                        }
                        Err(PostgresError::Server { message, .. }) => format!("{message}. A later window tries again"),
                        Err(error) => return Err(error),
                    }
                }
            };
            altered.warnings.push(format!("{} does not have the replica identity {clause}: {obstacle}", table.name));
        }
        Ok(altered)
    }

    fn obstacle(
        &self,
        survey: &Survey,
        table: &Table,
        wanted: &ReplicaIdentity,
        facts: &Facts,
    ) -> Option<&'static str> {
        let has_primary_key = table.indexes.iter().any(|index| index.is_primary && index.is_immediate);
        let has_generated = self.server().version >= 18 && table.attributes.iter().any(|it| it.is_generated);
        Some(match wanted {
            _ if self.server().is_standby => "this server is a standby",
            _ if survey.listed.iter().any(|it| it.oid == table.oid && !it.is_owned) => "the role does not own it",
            _ if survey.blocker(table.oid).is_some() => "it is locked. A later window tries again",
            _ if facts.is_published_in_part => "a publication filters its rows or columns, so its updates could fail",
            _ if has_generated => "it has generated columns, so its updates could fail",
            ReplicaIdentity::Default if !has_primary_key => "it has no primary key, so its updates would fail",
            ReplicaIdentity::Index(name) if !facts.indexes.contains(name) => "it has no such unique index",
            _ => return None,
        })
    }

    async fn facts_of(&self, tables: &[u32]) -> PostgresResult<Vec<Facts>> {
        let indexes = "SELECT relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid";
        // to_jsonb reads columns that came with Postgres 15.
        let query = format!(
            "SELECT c.oid::int8, ({indexes} AND indisreplident AND c.relreplident = 'i' LIMIT 1) AS identity_index,
                    ARRAY({indexes} AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL) AS indexes,
                    EXISTS (SELECT FROM pg_publication_rel r
                            WHERE (prrelid = c.oid OR prrelid IN (SELECT relid FROM pg_partition_ancestors(c.oid)))
                              AND coalesce(to_jsonb(r) ->> 'prattrs', to_jsonb(r) ->> 'prqual') IS NOT NULL)
                        AS is_published_in_part
             FROM pg_class c WHERE c.oid = ANY ($1) ORDER BY c.oid"
        );
        self.sql().rows(&query, &[(&tables, Type::OID_ARRAY)], DOING).await
    }
}
