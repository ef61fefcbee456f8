//! Why column rules stop a pipeline.

use super::Rule;
use crate::{Error, TableName, fault, faults};

faults! {
    pub enum RuleError {
        MatchesNothing { rule: String, hint: String } => fault!("rules.matches_nothing", Config,
            "the column rule `{rule}` matches nothing, so nothing was delivered",
            "Correct it; if its column or table was renamed, give it the new name; if that is gone, remove it.{hint}"),

        NoSuchField(rule: String) => fault!("rules.no_such_field", Config,
            "no document has the field of the column rule `{rule}`, so nothing was delivered",
            "Correct its spelling; for a field that is yet to come, store it in one document first"),

        RuleLost { table: TableName, now: String, was: String, rule: Rule } => fault!("rules.rule_lost", Stop,
            "{now} has no rule, and as {was} it had `{rule}`, so nothing was delivered",
            "Add `{now}: {rule}` to `columns`, or `{now}: keep` to let its values out").about(table),

        DoubtfulPartition { table: TableName, now: String, was: String, rule: Rule } =>
            fault!("rules.doubtful_partition", Stop,
            "{now} has no rule, and its table has a new partition that may have been filled where {was} has \
             `{rule}`, so nothing was delivered",
            "Add `{now}: {rule}` to `columns`, or `{now}: keep` to let its values out").about(table),

        OnKey { table: TableName, column: String, rule: Rule } => fault!("rules.on_key", Config,
            "{table}.{column} is part of the key, and with `{rule}` no row could be told from another",
            "Use `hash`, or exclude the table").about(table),

        NoColumnLeft(table: TableName) => fault!("rules.no_column_left", Config,
            "the rules exclude every column of {table}", "Exclude the table instead").about(table),

        NoKey(table: TableName) => fault!("rules.no_hash_key", Config,
            "{table} has a `hash` rule, and there is no key", "Set hash_key").about(table),

        OtherKey(table: TableName) => fault!("rules.other_hash_key", Config,
            "the pipeline hashes {table} with another key", "Give its hash_key").about(table),

        Untraceable(table: TableName) => fault!("rules.untraceable", Stop,
            "the columns or partitions of {table} were altered so that the log cannot show which values have a rule, \
             so its changes were kept in",
            "If a table with rules was attached to it, give {table} the same rules. Otherwise run `tidegate resync` \
             to load the tables afresh").about(table),

        Misshapen(table: TableName) => fault!("rules.misshapen", Stop,
            "a row of {table} does not have the shape that its rules were made for",
            "Nothing is lost; run again").about(table),

        Withheld(what: String) => fault!("rules.withheld", Stop,
            "{what}",
            "The server's own words are withheld, since they may quote a value that has a rule; its log has them"),
    }
}

pub fn without_values(error: Error) -> Error {
    let (table, class) = (error.table().map(str::to_owned), error.class());
    let withheld = |text| class.into_iter().fold(Error::from(RuleError::Withheld(text)), Error::in_class);
    error.without_values().map_or(error, |text| withheld(text).about_any(table))
}
