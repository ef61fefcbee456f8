//! From a slot of another plugin, such as decoderbufs, to one of our own.
//!
//! pgoutput cannot decode WAL from before its publication, so our slot starts later than the old one. What lies between
//! is Debezium's to send. The old slot is only ever looked at.

use serde::Deserialize;
use tidegate_core::{Advice, Lsn};
use tokio_postgres::types::Type;

use super::{Offset, PartlySent};
use crate::connection::{Sql, literal};
use crate::error::{Doing, PostgresError, PostgresResult};
use crate::publication::{Carried, Publication, Survey};
use crate::slot;
use crate::source::PostgresSource;
use crate::wal::flushed_lsn;

const DOING: &str = "looking for changes that Debezium has yet to send";
const MOST_LINES: i32 = 100_000;

#[derive(Deserialize)]
struct Between {
    lines: i32,
    unsent: u64,
    /// At the LSN of Debezium's last change. If there are several, it may have stopped among them.
    last: u64,
}

impl PostgresSource {
    /// Where our slot, which begins at `own`, takes over. Fails with the next step until that loses nothing.
    pub(crate) async fn cross(&self, old: &str, own: Lsn, offset: Option<&Offset>) -> PostgresResult<Lsn> {
        let (sql, ours) = (self.sql(), self.names.slot.clone());
        let found = slot::read(sql, old).await?;
        let confirmed = found.as_ref().and_then(|slot| slot.confirmed).unwrap_or(Lsn(0));
        let reached = match offset {
            Some(offset) if found.as_ref().is_some_and(|slot| slot.holder.is_none()) => {
                offset.start(old, confirmed, flushed_lsn(sql).await?)?
            }
            _ => confirmed,
        };
        let is_running = found.is_some_and(|slot| slot.holder.is_some());
        let is_loading = offset.is_some_and(Offset::is_in_snapshot);
        let has_passed = reached >= own
            || is_loading
            || self.is_all_sent(old, reached, own, offset.and_then(Offset::partly_sent)).await?;
        match (has_passed, is_running) {
            (true, false) => Ok(reached.max(own)),
            (true, true) => Err(PostgresError::OtherPluginStillRead { old: old.to_owned(), ours }),
            (false, _) => Err(PostgresError::OtherPluginBehind { old: old.to_owned(), ours, reached, own }),
        }
    }

    /// A quiet database gives Debezium nothing to confirm. So a temporary copy of its slot shows what lies between.
    async fn is_all_sent(&self, old: &str, from: Lsn, to: Lsn, sent: Option<PartlySent>) -> PostgresResult<bool> {
        let survey = self.survey().await?;
        let others = survey.listed.iter().map(|table| table.oid).filter(|oid| !survey.described.contains_key(oid));
        // The copy goes with its connection.
        match look_between(&self.plain_connection().await?, old, from..to, sent, others.collect()).await {
            Ok(Between { lines, unsent, last }) => Ok(lines < MOST_LINES && unsent == 0 && last <= 1),
            // The server may lack test_decoding, or a slot to spare.
            Err(refusal @ PostgresError::Server { .. }) => {
                tracing::warn!("{refusal}");
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Those that were created or selected after our slot was made, or were locked then. They must be loaded.
    pub(crate) async fn tables_left_behind(&self, publications: &[Publication]) -> PostgresResult<Vec<u32>> {
        let survey = self.survey().await?;
        let carried = Carried::read(self.sql(), publications, &survey).await?;
        Ok(carried.absent(&survey).map(|table| table.oid).collect())
    }

    async fn survey(&self) -> PostgresResult<Survey> {
        Survey::take(self.sql(), &self.options.selection, &self.names, &[], self.server().version).await
    }

    pub(crate) fn warning_of_replaced_slot(&self) -> Option<Advice> {
        let old = self.replaced_slot.as_ref()?;
        Some(Advice::new(
            format!(
                "slot \"{old}\" is not pgoutput's, so tidegate reads \"{}\". The old one keeps WAL",
                self.names.slot
            ),
            format!("Once tidegate has taken over for good, run SELECT pg_drop_replication_slot({})", literal(old)),
        ))
    }
}

/// A change counts unless it is surely of one of the tables `others`.
async fn look_between(
    sql: &Sql,
    old: &str,
    range: std::ops::Range<Lsn>,
    sent: Option<PartlySent>,
    others: Vec<u32>,
) -> PostgresResult<Between> {
    let copy = "('tidegate_look_' || pg_backend_pid())::name";
    let script = format!(
        "SELECT pg_copy_logical_replication_slot({}, {copy}, true, 'test_decoding');
         SELECT pg_replication_slot_advance({copy}, '{}')",
        literal(old),
        range.start
    );
    sql.batch_execute(&script).await.doing(DOING)?;
    let (xid, last) = sent.map_or((0, Lsn(0)), |sent| (sent.xid, Lsn(sent.last)));
    let query = format!(
        "WITH lines AS (
             SELECT lsn, xid::text = '{xid}' AS is_partly_sent, substring(data FROM 1 FOR 300) AS head
             FROM pg_logical_slot_peek_binary_changes({copy}, '{}', {MOST_LINES}, 'skip-empty-xacts', '1')),
         others AS (
             SELECT convert_to(format('table %I.%I', nspname, relname), getdatabaseencoding()) AS head
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ($1)),
         changes AS (
             SELECT * FROM lines WHERE substring(head FROM 1 FOR 6) = 'table '
                AND substring(head FROM 1 FOR greatest(position(': ' IN head) - 1, 0)) NOT IN (SELECT head FROM others))
         SELECT json_build_object('lines', (SELECT count(*) FROM lines),
             'unsent', count(*) FILTER (WHERE NOT is_partly_sent OR lsn > '{last}'),
             'last', count(*) FILTER (WHERE is_partly_sent AND lsn = '{last}'))
         FROM changes",
        range.end
    );
    sql.value(&query, &[(&others, Type::OID_ARRAY)], DOING).await
}
