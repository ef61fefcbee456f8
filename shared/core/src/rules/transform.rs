//! Column rules as a [`Transform`].

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use super::ColumnRules;
use super::copies::Originals;
use super::documents::renamed_to;
use super::error::{RuleError, without_values};
use super::plan::Plan;
use super::review::Earlier;
use super::ruled::{restore, rules_differ};
use super::trace::{Renamed, Tracer, Verdict};
use crate::{
    Batch, Capture, CapturedTable, Change, Divergence, Drift, Entry, Error, History, Look, Operation, Result, Rows,
    SkippedTable, SourceConnector, Step, TableName, TableRecord, TableSchema, Transform,
};

/// What becomes of a change whose columns cannot be matched with their rules.
#[derive(Clone, Copy, Debug)]
pub enum OnUntraceable {
    Stop,
    /// For a target that keeps rows, which a new load puts right.
    Reload,
}

pub struct ApplyRules {
    rules: Arc<ColumnRules>,
    on_untraceable: OnUntraceable,
    last_look: Mutex<LastLook>,
    renamed: Renamed,
}

#[derive(Default)]
struct LastLook {
    earlier: Earlier,
    present: Vec<Arc<TableSchema>>,
}

impl ApplyRules {
    /// Apply it where there are no rules too: the checkpoint may know of some.
    pub fn new(rules: ColumnRules, on_untraceable: OnUntraceable) -> Self {
        Self { rules: Arc::new(rules), on_untraceable, last_look: Mutex::default(), renamed: Renamed::default() }
    }

    fn last_look(&self) -> MutexGuard<'_, LastLook> {
        self.last_look.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if no rule can apply.
    fn tracer(&self, remembered: &[Arc<TableSchema>]) -> Option<Tracer> {
        let present = self.last_look().present.clone();
        let has_rules = !self.rules.is_empty() || present.iter().chain(remembered).any(|table| table.ruled.is_some());
        has_rules.then(|| Tracer::new(self.rules.clone(), present, remembered.to_vec(), self.renamed.clone()))
    }
}

#[async_trait]
impl Transform for ApplyRules {
    fn batch(&self, remembered: &[Arc<TableSchema>]) -> Option<Step<Batch>> {
        let mut plans = Plans { tracer: self.tracer(remembered)?, by_table: HashMap::new() };
        let on_untraceable = self.on_untraceable;
        Some(Box::new(move |batch| plans.apply_to_batch(batch, on_untraceable)))
    }

    fn rows(&self, table: &Arc<TableSchema>) -> Result<Option<Step<Rows>>> {
        let mut plan = Plan::new(table, self.rules.key.as_ref())?;
        if !plan.changes_rows() {
            return Ok(None);
        }
        Ok(Some(Box::new(move |read| {
            if plan.hashes_key() {
                read.note_source_keys(&plan.source);
            }
            read.rows.iter_mut().try_for_each(|row| plan.apply(row).map(drop))
        })))
    }

    async fn check(&self, source: &dyn SourceConnector) -> Result<()> {
        if !self.rules.is_empty() {
            let present = self.rules.review(source, &mut source.discover().await?, &[]).await?;
            self.last_look().present = present;
        }
        Ok(())
    }

    async fn schemas(&self, capture: &mut Capture, look: Look<'_>) -> Result<()> {
        self.renamed.read(look.earlier_state)?;
        self.renamed.write(look.state);
        let schemas = |capture: &Capture| capture.tables.iter().map(|table| table.schema.clone()).collect::<Vec<_>>();
        let (captured, earlier) = (schemas(capture), Earlier::of(look.remembered));
        for table in &mut capture.tables {
            table.schema = self.rules.bind(&table.schema, &table.partitions, &earlier)?;
        }
        self.rules.check_matches(look.source, &captured, &earlier).await?;
        let originals = Originals::among(schemas(capture).iter().chain(look.remembered));
        capture.tables.retain(|table| {
            let hold = originals.hold(&table.schema, earlier.novelty_of(&table.schema));
            hold.map(|reason| capture.skipped.push(SkippedTable::new(&table.schema.name, reason))).is_none()
        });
        for table in &mut capture.tables {
            if matches!(table.history, History::Logged { .. }) && originals.may_have_held(table) {
                table.history = History::Incomplete;
            }
        }
        *self.last_look() = LastLook { earlier, present: schemas(capture) };
        Ok(())
    }

    fn original(&self, table: &Arc<TableSchema>) -> Arc<TableSchema> {
        restore(table)
    }

    fn drift(&self, earlier: &TableRecord, now: &CapturedTable, drift: Drift) -> Result<Drift> {
        let last_look = self.last_look();
        if last_look.earlier.has_no_rules() && now.schema.ruled.is_none() {
            return Ok(drift);
        }
        last_look.earlier.check_attached(&now.schema, &drift.attached)?;
        if !rules_differ(&earlier.schema, &now.schema) {
            return Ok(drift);
        }
        let key = |schema: &TableSchema| schema.key_columns().map(|column| column.rule.clone()).collect::<Vec<_>>();
        let graver = drift.divergence.filter(|divergence| !matches!(divergence, Divergence::Altered(_)));
        Ok(Drift {
            divergence: graver.or(Some(Divergence::Altered("its column rules have changed".to_owned()))),
            is_reordered: drift.is_reordered || key(&earlier.schema) != key(&now.schema),
            ..drift
        })
    }

    fn as_recorded(
        &self,
        remembered: &[Arc<TableSchema>],
        tables: &mut Vec<Arc<TableSchema>>,
    ) -> Result<Option<Arc<dyn Transform>>> {
        let only_key = ColumnRules { key: self.rules.key.clone(), ..ColumnRules::default() };
        let recorded = Self::new(only_key, OnUntraceable::Stop);
        recorded.last_look().present = remembered.to_vec();
        if let Some(tracer) = recorded.tracer(&[]) {
            for table in std::mem::take(tables) {
                if let Some(known) = remembered.iter().find(|known| known.name == table.name) {
                    // Refuses a hash key that is not the pipeline's.
                    Plan::new(known, self.rules.key.as_ref())?;
                }
                if let Verdict::Apply(plan) = tracer.plan(&table)? {
                    tables.push(plan.schema);
                }
            }
        }
        Ok(Some(Arc::new(recorded)))
    }

    fn redact(&self, error: Error) -> Error {
        without_values(error)
    }
}

struct Plans {
    tracer: Tracer,
    /// For each table, its latest shape in the log.
    by_table: HashMap<TableName, (Arc<TableSchema>, Verdict)>,
}

enum Outcome {
    /// With the size of what the rules made.
    Applied {
        bytes: usize,
    },
    Untraceable,
    HeldBack,
}

impl Plans {
    fn apply_to_batch(&mut self, batch: &mut Batch, on_untraceable: OnUntraceable) -> Result<()> {
        let mut held_back = Vec::new();
        for (index, entry) in batch.entries.iter_mut().enumerate() {
            let entry = if let Entry::Replayed(earlier) = entry { earlier } else { entry };
            let Entry::Change(change) = entry else { continue };
            match (self.apply(change)?, on_untraceable) {
                (Outcome::Applied { bytes }, _) => batch.bytes += bytes,
                (Outcome::HeldBack, _) => held_back.push(index),
                (Outcome::Untraceable, OnUntraceable::Reload) => *entry = Entry::Reload(change.table.name.clone()),
                (Outcome::Untraceable, OnUntraceable::Stop) => {
                    return Err(RuleError::Untraceable(change.table.name.clone()).into());
                }
            }
        }
        if !held_back.is_empty() {
            let entries = std::mem::take(&mut batch.entries).into_iter().enumerate();
            batch.entries.extend(entries.filter(|(index, _)| held_back.binary_search(index).is_err()).map(|it| it.1));
        }
        Ok(())
    }

    fn apply(&mut self, change: &mut Change) -> Result<Outcome> {
        if self.by_table.get(&change.table.name).is_none_or(|(logged, _)| !Arc::ptr_eq(logged, &change.table)) {
            self.by_table.insert(change.table.name.clone(), (change.table.clone(), self.tracer.plan(&change.table)?));
        }
        let plan = match self.by_table.get_mut(&change.table.name) {
            Some((_, Verdict::Apply(plan))) => plan,
            Some((_, Verdict::HeldBack)) => return Ok(Outcome::HeldBack),
            Some((_, Verdict::Untraceable)) | None => return Ok(Outcome::Untraceable),
        };
        let bytes = plan.apply_to_change(change)?;
        if let (Operation::Truncate, Some(event)) = (&change.operation, &change.source_event)
            && let Some((to, ruled)) = renamed_to(event).zip(change.table.ruled.as_ref())
        {
            self.by_table.remove(&to);
            self.tracer.renamed.note(to, &ruled.named);
        }
        Ok(Outcome::Applied { bytes })
    }
}
