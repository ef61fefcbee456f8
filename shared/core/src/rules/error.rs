//! Why column rules stop a pipeline.

use super::Rule;
use crate::{Error, ErrorKind, Fault, TableName};

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error(
        "the column rule `{rule}` matches nothing, so nothing was delivered. Correct it; if its column or table was \
         renamed, give it the new name; if that is gone, remove it.{hint}"
    )]
    MatchesNothing { rule: String, hint: String },

    #[error(
        "no document has the field of the column rule `{0}`, so nothing was delivered. Correct its spelling; for a \
         field that is yet to come, store it in one document first"
    )]
    NoSuchField(String),

    #[error(
        "{now} has no rule, and as {was} it had `{rule}`, so nothing was delivered. Add `{now}: {rule}` to `columns`, \
         or `{now}: keep` to let its values out"
    )]
    RuleLost { now: String, was: String, rule: Rule },

    #[error(
        "{now} has no rule, and its table has a new partition that may have been filled where {was} has `{rule}`, so \
         nothing was delivered. Add `{now}: {rule}` to `columns`, or `{now}: keep` to let its values out"
    )]
    DoubtfulPartition { now: String, was: String, rule: Rule },

    #[error(
        "{table}.{column} is part of the key, and with `{rule}` no row could be told from another. Use `hash`, or \
         exclude the table"
    )]
    OnKey { table: TableName, column: String, rule: Rule },

    #[error("the rules exclude every column of {0}. Exclude the table instead")]
    NoColumnLeft(TableName),

    #[error("{0} has a `hash` rule, and there is no key. Set hash_key")]
    NoKey(TableName),

    #[error("the pipeline hashes {0} with another key. Give its hash_key")]
    OtherKey(TableName),

    #[error(
        "the columns or partitions of {0} were altered so that the log cannot show which values have a rule, so its \
         changes were kept in. If a table with rules was attached to it, give {0} the same rules. Otherwise run \
         `tidegate resync` to load the tables afresh"
    )]
    Untraceable(TableName),

    #[error("a row of {0} does not have the shape that its rules were made for. Nothing is lost; run again")]
    Misshapen(TableName),

    #[error("{0}. The server's own words are withheld, since they may quote a value that has a rule; its log has them")]
    Withheld(String),
}

impl Fault for RuleError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::RuleLost { .. }
            | Self::DoubtfulPartition { .. }
            | Self::Untraceable(_)
            | Self::Misshapen(_)
            | Self::Withheld(_) => ErrorKind::Stop,
            _ => ErrorKind::Config,
        }
    }
}

pub fn without_values(error: Error) -> Error {
    error.without_values().map_or(error, |text| RuleError::Withheld(text).into())
}
