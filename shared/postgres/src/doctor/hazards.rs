//! Set-ups in which capture harms the application, or the server loses changes or the slot.

use serde::Deserialize;
use tidegate_core::Findings;
use tokio_postgres::types::Type;

use super::{DOING, PostgresDoctor};
use crate::connection::identifier;
use crate::error::PostgresResult;
use crate::publication::Publication;
use crate::stream::TAKES_ANY_STANDBY;

/// Names are ready for SQL.
#[derive(Deserialize)]
struct Filtered {
    published: String,
    table: String,
    filtered_outside: Vec<String>,
    lists_too_few: bool,
}

#[derive(Deserialize)]
struct Standby {
    gives_feedback: bool,
    has_slot_on_primary: bool,
    is_receiving: bool,
}

impl PostgresDoctor {
    pub(super) async fn check_hazards(
        &self,
        publications: &[Publication],
        findings: &mut Findings,
    ) -> PostgresResult<()> {
        if let Some(fixed) = self.server.lacks_publication_fix() {
            let message = format!(
                "Postgres {}.{} can lose the changes of a table that joins a publication beside an open writer. \
                 tidegate adds tables under a short lock, and loads those that others add",
                self.server.version, self.server.minor
            );
            findings.warn("source.version", message, format!("Upgrade the server to {fixed} or later"));
        }
        if let Some(encoding) = self.sql.own_encoding.as_ref().filter(|it| *it == "SQL_ASCII") {
            let message = format!(
                "the database's encoding is {encoding}, so it takes any bytes, and a value that is not UTF-8 cannot be delivered"
            );
            findings.warn(
                "source.encoding",
                message,
                "Use --on-table-error pause, so that such a value holds only its own table",
            );
        }
        if self.server.is_standby {
            self.check_standby(findings).await?;
        } else if self.sql.value(TAKES_ANY_STANDBY, &[], DOING).await? {
            findings.block(
                "source.synchronous_standbys",
                "synchronous_standby_names has *, so the server may make commits wait for any reader of its log. \
                 tidegate stays out of that only by reconnecting whenever it moves its slot",
                self.server.set_and_reload("synchronous_standby_names", "standby1, standby2")
                    + " -- the application_name of each real standby",
            );
        }
        match publications.first() {
            Some(main) if self.server.version >= 15 => self.check_filters(main, findings).await,
            _ => Ok(()),
        }
    }

    async fn check_standby(&self, findings: &mut Findings) -> PostgresResult<()> {
        let query = "
            SELECT json_build_object('gives_feedback', current_setting('hot_standby_feedback')::bool,
                'has_slot_on_primary', current_setting('primary_slot_name') <> '',
                'is_receiving', EXISTS (SELECT FROM pg_stat_wal_receiver))";
        let standby: Standby = self.sql.value(query, &[], DOING).await?;
        if !standby.gives_feedback {
            findings.warn(
                "source.standby_feedback",
                "this is a standby with hot_standby_feedback off, so a vacuum on the primary can invalidate the slot",
                self.server.set_and_reload("hot_standby_feedback", "on") + " -- on this standby",
            );
        }
        if !standby.has_slot_on_primary {
            findings.warn(
                "source.standby_slot",
                "this standby has no primary_slot_name, so a vacuum while it is disconnected can invalidate the slot",
                "Run pg_create_physical_replication_slot('name') on the primary, and set primary_slot_name here",
            );
        }
        if !standby.is_receiving {
            findings.warn(
                "source.standby_lag",
                "this standby is not connected to its primary, so a window is caught up only with what it has replayed",
                "Check primary_conninfo, and the standby's own log",
            );
        }
        Ok(())
    }

    async fn check_filters(&self, main: &Publication, findings: &mut Findings) -> PostgresResult<()> {
        let name = identifier(&main.name);
        let tables = self.sql.rows(include_str!("filters.sql"), &[(&main.name, Type::TEXT)], DOING).await?;
        for Filtered { published, table, filtered_outside, lists_too_few } in tables {
            let fails = format!("the application's updates and deletes of {table} fail");
            let republish = format!(
                "ALTER PUBLICATION {name} DROP TABLE {published}; ALTER PUBLICATION {name} ADD TABLE {published}"
            );
            if lists_too_few {
                let message =
                    format!("{fails}: its column list in publication {name} does not cover its replica identity");
                let fix = format!("{republish} (...); -- with the key's columns, under an identity other than FULL");
                findings.block("source.column_list", message, fix);
            }
            if !filtered_outside.is_empty() {
                let message = format!(
                    "{fails}: the row filter of publication {name} uses {}, which is outside the replica identity",
                    filtered_outside.join(", ")
                );
                let fix = format!("ALTER TABLE {table} REPLICA IDENTITY FULL; -- or filter on the key's columns only");
                findings.block("source.row_filter", message, fix);
            }
        }
        Ok(())
    }
}
