//! What DDL, or a change of column rules, means for a table that the log has carried without a break.

use super::Lifecycle;
use crate::rules::rules_differ;
use crate::{CapturedTable, Divergence, Drift, TableRecord, TableSchema};

#[derive(Debug, PartialEq)]
pub enum Drifted {
    /// The log still explains the table's rows, or the record says why not.
    Settled(TableRecord),
    /// It needs [`Lifecycle::reloaded`], for this cause.
    Diverged(TableRecord, String),
}

impl Lifecycle<'_> {
    pub fn drifted(
        &mut self,
        known: TableRecord,
        table: &CapturedTable,
        drift: Drift,
        has_begun_load: bool,
    ) -> Drifted {
        let (name, is_pending) = (&table.schema.name, known.is_pending(self.cursor));
        let key = |schema: &TableSchema| schema.key_columns().map(|c| (c.number, c.type_id)).collect::<Vec<_>>();
        // A new key voids a load's cursor, and all that a target keeps by the old one.
        let is_rekeyed = (self.keeps_rows || is_pending) && key(&known.schema) != key(&table.schema)
            || is_pending && drift.is_reordered;
        let record = TableRecord { storage: drift.storage, membership: Some(table.membership.clone()), ..known };
        let keeps_old_rows = !is_pending && self.is_archive(name);
        if keeps_old_rows && record.stale.is_none() && rules_differ(&record.schema, &table.schema) {
            return Drifted::Settled(
                self.stale_archive(record, "its older rows were written under other column rules"),
            );
        }
        let cause = match drift.divergence {
            _ if is_rekeyed && !keeps_old_rows => Some("its key has changed".to_owned()),
            Some(Divergence::Rewritten(cause)) if !self.keeps_rows => {
                self.warnings.notice(format!(
                    "{name} was rewritten, because {cause}. If it was also unlogged since the last window, run \
                     `tidegate resync {name}`"
                ));
                None
            }
            Some(Divergence::Altered(cause) | Divergence::Rewritten(cause)) if keeps_old_rows => {
                self.warnings
                    .notice(format!("{name} is append-only, so its older rows stay as they are, although {cause}"));
                None
            }
            Some(Divergence::Altered(cause) | Divergence::Rewritten(cause)) => self.keeps_rows.then_some(cause),
            Some(Divergence::Missed(cause)) => Some(cause),
            None => None,
        };
        match cause {
            Some(cause) => Drifted::Diverged(record, cause),
            // Changes from before a new column must not replay over a load that has its values.
            None if self.keeps_rows && is_pending && !has_begun_load && record.schema != table.schema => {
                let not_before = Some(self.tables.captured_at);
                Drifted::Settled(TableRecord { not_before, ..table.taken_into(record) })
            }
            None => Drifted::Settled(record),
        }
    }
}
