//! Which tables a pipeline captures, and which of them it loads.

use crate::{Exclusions, Findings, NameLists, Patterns, SkippedTable, TableName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SnapshotMode {
    #[default]
    Initial,
    Never,
}

/// What a mirror does with the rows of a partition that is dropped, detached or truncated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionDrop {
    Delete,
    Keep,
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Empty means all tables.
    pub tables: Patterns,
    pub append_only: Patterns,
    pub exclusions: Exclusions,
    pub snapshot: SnapshotMode,
    /// Exceptions to `snapshot`; the first match wins.
    pub table_snapshots: Vec<(Patterns, SnapshotMode)>,
    /// `snapshot` holds for the tables that it allows, and the others are not loaded.
    pub snapshot_list: NameLists,
    /// The first match wins.
    pub partition_drops: Vec<(Patterns, PartitionDrop)>,
    /// The tables that other options name, each with its flag.
    pub named_by: Vec<(&'static str, Patterns)>,
}

impl Selection {
    pub fn includes(&self, table: &TableName) -> bool {
        self.names(table) && self.exclusions.reason(table).is_none()
    }

    pub fn names(&self, table: &TableName) -> bool {
        let is_matched = self.tables.is_empty() || self.tables.matches(table) || self.append_only.matches(table);
        is_matched && self.work_table(table).is_none()
    }

    /// The tool that keeps copies of another table's rows in it, unless the user has named it in full.
    pub fn work_table(&self, table: &TableName) -> Option<&'static str> {
        let is_numbered = |prefix| table.name.strip_prefix(prefix).is_some_and(|oid| oid.parse::<u32>().is_ok());
        let tool = match table.schema.as_str() {
            "repack" if is_numbered("log_") || is_numbered("table_") => "pg_repack",
            _ if ["pgosc_st_", "pgosc_at_", "pgosc_op_table_"].iter().any(|it| table.name.starts_with(it)) => "pg-osc",
            _ => return None,
        };
        (!self.spells_out(table)).then_some(tool)
    }

    /// Whether the user has named it in full, and not only by a glob.
    pub fn spells_out(&self, table: &TableName) -> bool {
        self.tables.spells_out(table) || self.append_only.spells_out(table)
    }

    pub fn on_partition_drop(&self, table: &TableName) -> Option<PartitionDrop> {
        self.partition_drops.iter().find(|(patterns, _)| patterns.matches(table)).map(|(_, choice)| *choice)
    }

    /// A misspelt name would have rows deleted that were to be kept, or events sent to the wrong topic.
    pub fn idle_rules<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone) -> Vec<String> {
        let drops = self.partition_drops.iter().map(|(rule, _)| ("--on-partition-drop", rule));
        let rules = drops.chain(self.named_by.iter().map(|(flag, rule)| (*flag, rule)));
        let idle = rules.flat_map(|(flag, rule)| rule.unmatched(tables.clone()).into_iter().map(move |it| (flag, it)));
        idle.map(|(flag, name)| format!("{flag} names {name}, which matches no table")).collect()
    }

    /// For the report, if the table would be captured but for a doubt about it.
    pub fn held_back(&self, table: &TableName) -> Option<SkippedTable> {
        let hold =
            self.exclusions.hold(table).filter(|_| self.names(table) && self.exclusions.refusal(table).is_none());
        hold.map(|hold| SkippedTable::new(table, hold))
    }

    /// For `doctor`: the patterns that keep out none of the source's `tables`, or not those that they were meant for.
    pub fn check_patterns<'a>(&self, tables: impl Iterator<Item = &'a TableName> + Clone, findings: &mut Findings) {
        for advice in self.exclusions.idle_patterns(tables.clone()) {
            findings.advise("source.patterns", advice);
        }
        for message in self.idle_rules(tables.clone()) {
            findings.warn("source.patterns", message, "Correct the name; `tidegate discover` lists the tables");
        }
        for table in tables.filter(|table| self.names(table) && self.exclusions.refusal(table).is_none()) {
            if let Some(reason) = self.exclusions.misreading(table) {
                findings.warn("source.held_back", format!("{table}: {reason}"), "Write the pattern as a glob");
            }
        }
    }

    /// `is_new` marks a table that was created after set-up. Its first rows reached no log that we read, so they are
    /// loaded even under `never`, unless the table's own setting says otherwise.
    pub fn loads(&self, table: &TableName, is_new: bool) -> bool {
        self.loads_under(self.snapshot, table, is_new)
    }

    /// The same, with `mode` in place of `snapshot`.
    pub(crate) fn loads_under(&self, mode: SnapshotMode, table: &TableName, is_new: bool) -> bool {
        let is_listed = || self.snapshot_list.allow(&table.unquoted());
        match self.table_snapshots.iter().find(|(patterns, _)| patterns.matches(table)) {
            Some((_, mode)) => *mode == SnapshotMode::Initial,
            None => is_new || mode == SnapshotMode::Initial && is_listed(),
        }
    }
}
