//! Everything that can go wrong with MongoDB, and what it means.

use mongodb::error::ErrorKind as Driver;
use tidegate_core::{Class, TableName, fault, faults};

const OR_REPAIR: &str = "With --repair, a lake is compared instead, and gets only the documents that differ";

faults! {
    pub enum MongoError {
        BadUrl(reason: String) => fault!("mongo.bad_url", Config, "--source is not valid: {reason}"),

        Scratch(cause: std::io::Error) => fault!("mongo.temporary_file", Stop,
            "cannot keep tlsCAFile in a temporary file: {cause}", "Point TMPDIR at a folder with space"),

        Unavailable { doing: String, cause: String } => fault!("mongo.unavailable", Transient,
            "MongoDB failed while {doing}: {cause}", "Nothing is lost; check the host and the network if this repeats"),

        Login(cause: String) => fault!("mongo.login_refused", Stop,
            "cannot log in to MongoDB: {cause}",
            "Check the user, password and authSource in --source").in_class(Class::RefusedLogin),

        MayNotRead(table: TableName) => fault!("mongo.may_not_read", Stop,
            "this user may not read {table}",
            "Grant it the action `find` on that collection, or the role `read` on its database")
            .about(table).in_class(Class::Held),

        UnnameableId(table: TableName) => fault!("mongo.unnameable_id", Stop,
            "one of its _ids cannot be looked up by the text that the lake has for it",
            "`tidegate verify {table}` compares it").about(table).in_class(Class::Incomparable),

        NotAuthorized(doing: String) => fault!("mongo.not_authorized", Stop,
            "this user may not do what {doing} needs",
            "Grant it the role `read` on the database, or `readAnyDatabase` for a whole deployment"),

        Refused { doing: String, cause: String } => fault!("mongo.refused", Stop,
            "MongoDB refused while {doing}: {cause}", "Nothing is lost; correct the cause and run again")
            .or_without_values(Some(format!("MongoDB refused while {doing}"))),

        Standalone => fault!("mongo.standalone", Stop,
            "this MongoDB is a standalone server, which has no change streams",
            "Start it with --replSet rs0 and run rs.initiate() once; one member is enough"),

        TooOld => fault!("mongo.server_too_old", Stop,
            "this MongoDB is older than 7.0, which tidegate needs for events over 16 MB", "Upgrade it"),

        HistoryLost => fault!("mongo.history_lost", Stop,
            "the oplog no longer reaches back to the checkpoint, so changes are missing",
            "Run `tidegate resync` to load the collections afresh, and make the oplog longer or the windows more \
             frequent. {OR_REPAIR}").in_class(Class::Gap),

        CheckpointBeyondLog => fault!("mongo.checkpoint_beyond_log", Stop,
            "the deployment's clock is behind the checkpoint: it was restored from a backup, so changes may be missing",
            "Run `tidegate resync` to load the collections afresh. {OR_REPAIR}").in_class(Class::Gap),

        HistoryRewritten => fault!("mongo.history_rewritten", Stop,
            "the oplog lacks writes that were delivered: the deployment was restored from a backup or a copy, or \
             rolled back by force, so the target differs from it",
            "Run `tidegate resync` to load the collections afresh. {OR_REPAIR}").in_class(Class::Gap),

        HistoryUnconfirmed => fault!("mongo.history_unconfirmed", Transient,
            "MongoDB did not show the last delivered event in time",
            "Nothing is lost if it is only slow. If it was restored from a backup, run `tidegate resync` to load the \
             collections afresh"),

        Replaced(table: TableName) => fault!("mongo.collection_replaced", Transient,
            "{table} was renamed or dropped as its load began",
            "Nothing is lost; the next window goes on").about(table),

        OtherSource { recorded: String, given: String } => fault!("mongo.other_source", Stop,
            "the checkpoint belongs to another source: it was made with {recorded}, and this is {given}",
            "Correct --source, or use another --id. If the source really was replaced, run `tidegate resync` to load \
             it afresh").in_class(Class::OtherSource),

        BadToken => fault!("mongo.bad_token", Stop,
            "the resume token to start from is not one of MongoDB's", "Correct it, or remove it to start from now"),

        MayNotWrite(doing: String) => fault!("mongo.may_not_write", Stop,
            "this user may not do what {doing} needs", "Grant it the role `readWrite` on that database"),

        Protocol(what: &'static str) => fault!("mongo.protocol", Stop,
            "MongoDB sent {what}, which tidegate does not understand"),
    }
}

pub type MongoResult<T> = Result<T, MongoError>;

/// Elections, shutdowns, lost cursors and stale routing.
const PASSING_CODES: [i32; 22] =
    [6, 7, 43, 50, 63, 89, 91, 133, 134, 136, 150, 175, 189, 234, 262, 9001, 10107, 11600, 11602, 13388, 13435, 13436];

impl MongoError {
    fn from_driver(doing: &str, error: &mongodb::error::Error) -> Self {
        let (doing, cause) = (doing.to_owned(), error.kind.to_string());
        match &*error.kind {
            Driver::InvalidArgument { .. } | Driver::InvalidTlsConfig { .. } => Self::BadUrl(cause),
            Driver::Authentication { .. } => Self::Login(cause),
            Driver::Command(refusal) => match refusal.code {
                13 | 8000 => Self::NotAuthorized(doing),
                18 => Self::Login(cause),
                286 => Self::HistoryLost,
                code if PASSING_CODES.contains(&code) => Self::Unavailable { doing, cause },
                _ if error.contains_label("ResumableChangeStreamError") => Self::Unavailable { doing, cause },
                _ => Self::Refused { doing, cause },
            },
            _ => Self::Unavailable { doing, cause },
        }
    }
}

impl From<bson::error::Error> for MongoError {
    fn from(_: bson::error::Error) -> Self {
        Self::Protocol("a reply that lacks a field or is malformed")
    }
}

pub trait Doing<T> {
    /// Says what the failed command was for.
    fn doing(self, doing: &str) -> MongoResult<T>;
}

impl<T> Doing<T> for mongodb::error::Result<T> {
    fn doing(self, doing: &str) -> MongoResult<T> {
        self.map_err(|error| MongoError::from_driver(doing, &error))
    }
}
