//! Comparing a lake with its source, value by value, while both go on changing.
//!
//! The lake is read as of one commit, and the source afterwards. A row that differs is then either wrong or has been
//! written since that commit. To tell which, we read the changes that have followed it: from later deltas, and from a
//! copy of the log. Nothing is committed or acknowledged, so it is safe from anywhere, with any options.
//!
//! Each table, or range of a table, is compared on its own, so the work can stop between any two and go on elsewhere.

mod comparison;
mod range;
mod settings;
mod spill;
mod table;
mod verdict;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::window::before;
use tidegate_core::{Class, Observer, Result, Standing};

use self::range::Cut;
pub use self::settings::VerifySettings;
use self::table::compare;
pub use self::verdict::{Agreement, Difference, Verdict};
use crate::commit::Table;
use crate::error::LakeError;
use crate::lake_store::LakeStore;

const TOO_LARGE: &str = "it takes longer than one invocation. Use the worker with no `window`, or run `tidegate verify` \
                         on a machine that reaches the source";

/// What has been compared so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub verdicts: Vec<Verdict>,
    /// The table that is partly compared, and how far.
    partial: Option<(Verdict, Cut)>,
    #[serde(skip)]
    pub is_finished: bool,
}

/// Goes on from `done`, until all is compared or the deadline is near.
pub async fn verify(
    store: LakeStore,
    source: Arc<dyn Observer>,
    settings: &VerifySettings,
    mut done: Verification,
) -> Result<Verification> {
    let mut ledger = store.open().await?;
    if ledger.record.log.owner != settings.owner {
        return Err(LakeError::OtherPipeline(ledger.store.address()).into());
    }
    let schemas = source.tables();
    let schema_of = |table: &Table| schemas.iter().find(|schema| schema.name == table.name).cloned();
    let mut tables = settings.tables.iter().map(|name| ledger.find(name)).collect::<Result<Vec<_>>>()?;
    if tables.is_empty() {
        // What the pipeline has let go of is no longer its claim.
        let is_kept_up = |table: &&Table| !matches!(table.log.standing, Standing::Dropped | Standing::Stale(_));
        tables.extend(ledger.record.tables.values().filter(|table| is_kept_up(table) || schema_of(table).is_some()));
    }
    let mut names: Vec<_> = tables.iter().map(|table| table.name.to_string()).collect();
    names.retain(|name| done.verdicts.iter().all(|verdict| verdict.table != *name));
    let mut has_progressed = false;
    for name in names {
        loop {
            ledger.refresh().await?;
            let Some(table) = ledger.record.tables.get(&name).cloned() else { break };
            let (earlier, start) = done.partial.clone().filter(|(verdict, _)| verdict.table == name).unzip();
            let comparing = compare(&mut ledger, &table, schema_of(&table), start, &*source, settings);
            let (found, end) = match before(settings.deadline.map(Into::into), comparing).await {
                Some(Err(error)) if error.is(Class::Held) || error.is(Class::Damaged) => {
                    (Verdict::not_compared(&table, &error.to_string()), None)
                }
                Some(compared) => compared?,
                None if has_progressed => return Ok(done),
                None => (Verdict::not_compared(&table, TOO_LARGE), None),
            };
            has_progressed = true;
            let verdict = earlier.unwrap_or_default().followed_by(found);
            done.partial = end.map(|end| (verdict.clone(), end));
            if done.partial.is_none() {
                done.verdicts.push(verdict);
                break;
            }
        }
    }
    Ok(Verification { is_finished: true, ..done })
}
