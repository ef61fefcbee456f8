//! Everything that can go wrong with Postgres, and what it means.

use tidegate_core::limits::TooManyTables;
use tidegate_core::stored::Unreadable;
use tidegate_core::{Class, Error, Lsn, TableName, fault, faults, with_causes};

faults! {
    pub enum PostgresError {
        BadTlsFile { parameter: &'static str, path: String, cause: String } => fault!("postgres.bad_tls_file", Config,
            "cannot use the TLS file {path}: {cause}", "Correct the source URL's {parameter}"),

        Unreachable { server: String, cause: String } => fault!("postgres.unreachable", Transient,
            "cannot connect to Postgres at {server}: {cause}", "Check the host and port in --source, and the network"),

        NoPrimary(url: String) => fault!("postgres.no_primary", Transient,
            "none of the hosts in {url} is a primary", "Nothing is lost; the next window tries again"),

        NotPromoted(slot: String) => fault!("postgres.not_promoted", Transient,
            "this server is a standby, and its slot \"{slot}\" is a copy that cannot be read until it is promoted",
            "Nothing is lost; promote it, or put the primary in --source"),

        StandbyStalled(lsn: Lsn) => fault!("postgres.standby_stalled", Transient,
            "a standby that synchronized_standby_slots names has stopped short of {lsn}, so the server holds back \
             later changes",
            "Nothing is lost; start that standby, or take it out of the setting"),

        Cloud(error: Error) => error.clone(),

        TooManyTables(excess: TooManyTables) => excess.to_error(),

        Unreadable(state: Unreadable) => state.to_error(),

        Tls { server: String, cause: String } => fault!("postgres.tls_failed", Stop,
            "TLS with Postgres at {server} failed: {cause}", "Check sslmode and sslrootcert in --source"),

        Login(cause: String) => fault!("postgres.login_refused", Stop,
            "cannot log in to Postgres: {cause}",
            "Check the user and password in --source, and the server's pg_hba.conf").in_class(Class::RefusedLogin),

        ConnectionLost { doing: String, cause: String } => fault!("postgres.connection_lost", Transient,
            "the connection to Postgres was lost while {doing}: {cause}", "Nothing is lost; the next window resumes"),

        Server { doing: String, code: String, message: String } => fault!("postgres.server_error",
            if is_passing(code) && code != "53400" { Transient } else { Stop },
            "Postgres failed while {doing}: {message} (SQLSTATE {code})")
            .with_remedy(advice(code, message))
            .or_without_values(may_quote(code).then(|| format!("Postgres failed while {doing} (SQLSTATE {code})"))),

        Protocol(what: String) => fault!("postgres.protocol", Stop,
            "Postgres sent {what}, which tidegate does not understand",
            "Check that --source names a Postgres 14 or later"),

        WalLevelTooLow(level: String) => fault!("postgres.wal_level_too_low", Stop,
            "the server's wal_level is \"{level}\", and change capture needs \"logical\"",
            "Run ALTER SYSTEM SET wal_level = logical (on RDS, set rds.logical_replication = 1) and restart the \
             server"),

        ServerTooOld(version: u32) => fault!("postgres.server_too_old", Stop,
            "this is Postgres {version}, and tidegate needs 14 or later"),

        MayNotReplicate { role: String, cause: String } => fault!("postgres.may_not_replicate", Stop,
            "role {role} may not read the log: {cause}",
            "Run ALTER ROLE {role} REPLICATION (on RDS, GRANT rds_replication TO {role})"),

        MayNotPublish { role: String, tables: String, publication: String } => fault!("postgres.may_not_publish", Stop,
            "role {role} does not own {tables}, so it cannot publish that",
            "Leave it out with --tables, or have its owner run CREATE PUBLICATION {publication} FOR TABLE ..., which \
             tidegate then uses as it is"),

        MayNotRead { role: String, table: TableName, grants: String } => fault!("postgres.may_not_read", Stop,
            "role {role} may not read {table}", "Run {grants}").about(table).in_class(Class::Held),

        RowSecurity { role: String, table: TableName } => fault!("postgres.row_security", Stop,
            "row-level security would hide rows of {table} from role {role}",
            "Run ALTER ROLE {role} BYPASSRLS").about(table).in_class(Class::Held),

        UnknownValue(table: TableName) => fault!("postgres.unknown_value", Stop,
            "the source no longer takes a value by which the lake knows some of its rows",
            "`tidegate resync {table}` loads it again").about(table).in_class(Class::Incomparable),

        Locked { table: TableName, blocker: String } => fault!("postgres.table_locked", Transient,
            "{table} is locked by {blocker}",
            "Nothing is lost; it goes on when that transaction ends").about(table).in_class(Class::Held),

        AwaitsWriter { table: TableName, blocker: String } => fault!("postgres.awaits_writer", Transient,
            "reading {table} must wait for the open transaction of {blocker}",
            "Nothing is lost; it goes on when that transaction ends").about(table).in_class(Class::Held),

        NothingSelected(patterns: String) => fault!("postgres.nothing_selected", Config,
            "--tables {patterns} matches no table that can be captured", "`tidegate discover` lists the tables"),

        SlotOfAnotherPipeline(slot: String) => fault!("postgres.slot_of_another_pipeline", Stop,
            "slot \"{slot}\" exists, and this checkpoint does not know it: reading it would take changes away from \
             its consumer",
            "Use another --id or slot=, or the --checkpoint that made it. If that consumer is gone for good, take \
             its place with --adopt"),

        SlotOfEarlierRun(slot: String) => fault!("postgres.slot_of_earlier_run", Stop,
            "slot \"{slot}\" is a tidegate pipeline's, and this checkpoint does not know it: reading it would take \
             changes away from that pipeline",
            "Give another connector, or a trial, its own slot.name and its own --id. Otherwise use that pipeline's \
             --checkpoint. Only if that is lost, take its place with --adopt"),

        OtherSlot { recorded: String, given: String } => fault!("postgres.other_slot", Stop,
            "the checkpoint belongs to slot \"{recorded}\", not to \"{given}\", so nothing was dropped",
            "Give the --id of the pipeline that reads \"{given}\". To drop \"{recorded}\", name that in slot.name"),

        AdoptedWithoutPublication(publication: String) => fault!("postgres.adopted_without_publication", Stop,
            "there is no publication \"{publication}\"",
            "An adopted slot needs the one that it was read with: name it with publication="),

        NoSlotToGoOnFrom { slot: String, start: Lsn } => fault!("postgres.no_slot_for_start", Stop,
            "the position to start from is {start}, but there is no slot \"{slot}\", so the changes since then are gone",
            "Correct slot= in --source, or remove that position (Librarian's is in dev/checkpoints) to start from now"),

        NoSlotForOffsets(slot: String) => fault!("postgres.no_slot_for_offsets", Stop,
            "there is no slot \"{slot}\", so the changes since Debezium's offsets are gone",
            "Correct slot.name. If the slot was dropped, use --offsets off to start with a snapshot")
            .in_class(Class::Gap),

        SlotAheadOfOffsets { slot: String, confirmed: Lsn, offset: Lsn } => fault!("postgres.slot_ahead_of_offsets", Stop,
            "slot \"{slot}\" is at {confirmed}, ahead of Debezium's offsets at {offset}, so changes may be missing",
            "Give the offsets from after Debezium stopped. If only Debezium has read this slot, as when its driver \
             moves an idle one, use --offsets off. Otherwise run `tidegate resync`").in_class(Class::Gap),

        OffsetsBeyondLog { offset: Lsn, end: Lsn } => fault!("postgres.offsets_beyond_log", Stop,
            "Debezium's offsets are at {offset}, but this server's WAL ends at {end}",
            "They are another server's, or this one was restored. Correct --offsets or the source's address"),

        OtherPluginBehind { old: String, ours: String, reached: Lsn, own: Lsn } =>
            fault!("postgres.other_plugin_behind", Stop,
            "slot \"{old}\" is not pgoutput's, so tidegate has made slot \"{ours}\", which keeps WAL from {own} on. \
             Debezium has confirmed only {reached}, and may have changes to send from between",
            "Let Debezium run until confirmed_flush_lsn of \"{old}\" in pg_replication_slots has passed {own}, stop \
             it, and run this again. On a quiet database, stop it and add --offsets. If it cannot run any more, \
             `tidegate resync` loads the tables instead"),

        OtherPluginStillRead { old: String, ours: String } => fault!("postgres.other_plugin_still_read", Stop,
            "Debezium is still reading slot \"{old}\". Slot \"{ours}\" keeps the WAL that tidegate needs to go on",
            "Stop the connector, and run this again"),

        PublicationNotCreated(publication: String) => fault!("postgres.publication_not_created", Stop,
            "there is no publication {publication}, and publication.autocreate.mode is disabled",
            "Correct publication.name, or run CREATE PUBLICATION {publication} FOR TABLE ..."),

        SlotUnusable(slot: String) => fault!("postgres.slot_unusable", Stop,
            "slot \"{slot}\" belongs to another database or does not use pgoutput", "Use another --id or slot="),

        SlotInUse { slot: String, holder: String } => fault!("postgres.slot_in_use", Transient,
            "slot \"{slot}\" is being read by {holder}",
            "Stop that consumer, such as a Debezium connector; if it is a past window, the next will succeed"),

        OtherSource { what: &'static str, recorded: String, given: String } => fault!("postgres.other_source", Stop,
            "the checkpoint belongs to another source: it was made with {what} {recorded}, and this is {given}",
            "Correct --source, or use another --id. If the source really was replaced, run `tidegate resync` to load \
             it afresh").in_class(Class::OtherSource),

        Gap(gap: Gap) => gap.to_error(),

        TableChanged(table: String) => fault!("postgres.table_changed", Conflict,
            "table {table} was replaced or rewritten, or its columns changed, while it was being read",
            "Nothing is lost; the next window resumes").about(table),

        PartitionArrived(table: String) => fault!("postgres.partition_arrived", Conflict,
            "table {table} gained a partition with rows of its own while it was being loaded",
            "Nothing is lost; the next window resumes").about(table),

        GaveWay(table: String) => fault!("postgres.gave_way", Conflict,
            "reading {table} was stopped for a session that waited for its lock",
            "Nothing is lost; the next window resumes").about(table),

        NoPublicationOnStandby(publication: String) => fault!("postgres.no_publication_on_standby", Stop,
            "this server is a standby, where tidegate cannot create publication {publication}",
            "On the primary, run CREATE PUBLICATION {publication} FOR TABLE ...; `tidegate doctor` prints the whole \
             statement"),
    }
}

faults! {
    pub enum Gap {
        SlotGone(slot: String) => as_gap(fault!("postgres.slot_missing", Stop,
            "slot \"{slot}\" no longer exists (it was dropped, or a standby that had no copy of it was promoted)")),

        SlotInvalidated(slot: String, why: Invalidation) => as_gap(fault!("postgres.slot_invalidated", Stop,
            "slot \"{slot}\" was invalidated {why}")),

        SlotAheadOfCheckpoint { slot: String, confirmed: Lsn, resume: Lsn } =>
            as_gap(fault!("postgres.slot_ahead_of_checkpoint", Stop,
            "slot \"{slot}\" is at {confirmed}, ahead of the checkpoint at {resume}: it was re-created or read by \
             another")),

        CheckpointBeyondLog { end: Lsn, resume: Lsn } => as_gap(fault!("postgres.checkpoint_beyond_log", Stop,
            "the server's WAL ends at {end}, before the checkpoint at {resume}: it was restored from a backup")),

        LogReplaced(lsn: Lsn) => as_gap(fault!("postgres.log_replaced", Stop,
            "the server's WAL before {lsn} is not the WAL that was read: its files were restored from an older copy")),

        TimelineForked { recorded: u32, now: u32, resume: Lsn } => as_gap(fault!("postgres.timeline_forked", Stop,
            "the server is on timeline {now}, which left timeline {recorded} before the checkpoint at {resume}")),

        PublicationGone(publication: String) => as_gap(fault!("postgres.publication_missing", Stop,
            "publication \"{publication}\" was dropped")),

        PublicationRecreated(publication: String) => as_gap(fault!("postgres.publication_recreated", Stop,
            "publication \"{publication}\" was dropped and created again")),

        PublicationNarrowed(publication: String) => as_gap(fault!("postgres.publication_narrowed", Stop,
            "publication \"{publication}\" was altered to publish fewer kinds of change")),
    }
}

fn as_gap(error: Error) -> Error {
    error
        .in_class(Class::Gap)
        .with_consequence("so changes may be missing from the log")
        .with_remedy("Run `tidegate resync` to load the tables afresh. With --repair, a lake is compared instead, and gets only the rows that differ")
}

/// The server's `invalidation_reason`.
#[derive(Clone, Copy, Debug, serde::Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Invalidation {
    #[error("for holding more WAL than max_slot_wal_keep_size allows (wal_removed)")]
    WalRemoved,
    #[error(
        "because the primary vacuumed catalog rows that it needed (rows_removed), which hot_standby_feedback = on and a \
         primary_slot_name on this standby prevent"
    )]
    RowsRemoved,
    #[error("because the primary's wal_level is no longer logical (wal_level_insufficient)")]
    WalLevelInsufficient,
    #[error("for being unused for longer than idle_replication_slot_timeout (idle_timeout)")]
    IdleTimeout,
    #[error("by the server; pg_replication_slots gives the reason")]
    #[serde(other)]
    Other,
}

pub const INVALID_TEXT: &str = "22P02";
pub const INVALID_BYTES: &str = "22021";
pub const UNTRANSLATABLE: &str = "22P05";
pub const QUERY_CANCELED: &str = "57014";
pub const OBJECT_IN_USE: &str = "55006";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// Lost connections, shutdowns, exhausted resources, locks and conflicts.
fn is_passing(code: &str) -> bool {
    ["08", "40", "53", "57", OBJECT_IN_USE, LOCK_NOT_AVAILABLE].iter().any(|class| code.starts_with(class))
}

/// Bad data, violated constraints, and whatever a function of the user's raises.
fn may_quote(code: &str) -> bool {
    ["22", "23", "38", "39", "P0"].iter().any(|class| code.starts_with(class))
}

fn advice(code: &str, message: &str) -> &'static str {
    let is_too_large = message.starts_with("invalid memory alloc request size")
        || code == "54000" && (message == "out of memory" || message.starts_with("string buffer exceeds"));
    match code {
        _ if is_too_large => {
            "A row takes more than 1 GB as text, which Postgres cannot send; a bytea takes twice its size. Make that \
             row smaller or leave its table out with --exclude, then run `tidegate resync`"
        }
        INSUFFICIENT_PRIVILEGE => {
            "Grant that to the role in --source (CREATE on the database, to publish; BYPASSRLS, to load a table with row security)"
        }
        "3D000" => "Check the database's name in --source",
        "53400" => {
            "Raise the limit that it names; for max_replication_slots, you can also drop a slot that is no longer used"
        }
        "42704" => "If that object is gone for good, run `tidegate resync`",
        _ if is_passing(code) => "Nothing is lost; the next window tries again",
        _ => "Nothing is lost; correct the cause and run again",
    }
}

impl PostgresError {
    pub fn from_server(doing: &str, code: &str, message: &str) -> Self {
        match code.starts_with("28") {
            true => Self::Login(message.to_owned()),
            false => Self::Server { doing: doing.to_owned(), code: code.to_owned(), message: message.to_owned() },
        }
    }

    pub fn from_driver(doing: &str, error: &tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(refusal) => Self::from_server(doing, refusal.code().code(), refusal.message()),
            None => Self::ConnectionLost { doing: doing.to_owned(), cause: with_causes(error) },
        }
    }

    pub fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Server { code, .. } if code == wanted)
    }
}

impl From<Gap> for PostgresError {
    fn from(gap: Gap) -> Self {
        Self::Gap(gap)
    }
}

impl From<TooManyTables> for PostgresError {
    fn from(excess: TooManyTables) -> Self {
        Self::TooManyTables(excess)
    }
}

pub type PostgresResult<T> = Result<T, PostgresError>;

pub trait Doing<T> {
    /// Says what the failed query was for.
    fn doing(self, doing: &str) -> PostgresResult<T>;
}

impl<T> Doing<T> for Result<T, tokio_postgres::Error> {
    fn doing(self, doing: &str) -> PostgresResult<T> {
        self.map_err(|error| PostgresError::from_driver(doing, &error))
    }
}

pub fn gap(gap: Gap) -> Error {
    PostgresError::Gap(gap).into()
}
