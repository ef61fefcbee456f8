use super::step::Step;
use crate::{Class, Position, fault, faults};

faults! {
    pub enum WindowError {
        OutOfTime { step: Step } => fault!("window.out_of_time", Transient,
            "the window ran out of time while {step}",
            "Nothing is lost: the next window goes on from the last commit. If this repeats, check that service, or \
             use a longer --window")
            .in_class(Class::NeedsMoreTime).about_any(step.table.as_ref()),

        Stalled { step: Step } => fault!("window.stalled", Stop,
            "the window made no progress: it ended while {step}",
            "Nothing is lost; use a longer --window, or `tidegate run`, which has no deadline. On Lambda, the worker \
             tries for 15 minutes by itself")
            .in_class(Class::NeedsMoreTime).about_any(step.table.as_ref()),

        KeylessTableTooLarge { table: String } => fault!("window.keyless_table_too_large", Stop,
            "table {table} has no key, so it must be loaded in one piece, and that took more than this window",
            "Run `tidegate init`, which has no deadline. On Lambda, the worker tries for 15 minutes by itself")
            .in_class(Class::NeedsMoreTime).about(table),

        RepairTooLong { table: String } => fault!("window.repair_too_long", Stop,
            "one step of comparing {table} with the source takes longer than a window",
            "Run `tidegate init`, which has no deadline. On Lambda, the worker tries for 15 minutes by itself")
            .in_class(Class::NeedsMoreTime).about(table),

        SourceSilent(source: String) => fault!("window.source_silent", Transient,
            "{source} has stopped answering",
            "Nothing is lost: the next window goes on from the last commit. Check the server and the network"),

        OtherTarget { pipeline: String, recorded: String, given: String } => fault!("window.other_target", Stop,
            "pipeline \"{pipeline}\" writes to {recorded}, and its checkpoint does not belong to {given}",
            "Correct --target, or start another pipeline with a new --id"),

        TargetOfAnotherPipeline { target: String, checkpoint: String } =>
            fault!("window.target_of_another_pipeline", Stop,
            "{target} was written by a pipeline that checkpoint {checkpoint} does not know",
            "Use that pipeline's --checkpoint and --id, or another --target. If that pipeline is gone for good, take \
             its place with --adopt"),

        TargetOfEarlierRun { target: String, pipeline: String, checkpoint: String } =>
            fault!("window.target_of_earlier_run", Stop,
            "{target} holds a position for \"{pipeline}\" (on Kafka, in the topic _tidegate.{pipeline}) from a run of \
             tidegate that checkpoint {checkpoint} does not know",
            "If that run or this one is a trial, give this one another --id, and for a lake or NATS another --target. \
             Otherwise use that run's --checkpoint. Only if that is lost, take its place with --adopt, which ignores \
             Debezium's position"),

        TargetBehindCheckpoint { target: String, holds: String, committed: Position } =>
            fault!("window.target_behind_checkpoint", Stop,
            "{target} is behind the checkpoint: it {holds}, but had committed {committed}",
            "It was emptied or restored, and the source no longer has the changes between. Put it back, or run \
             `tidegate resync` to load everything again"),

        CheckpointBehindTarget { target: String, checkpoint: String } => fault!("window.checkpoint_behind_target", Stop,
            "{checkpoint} is an old copy: {target} was written under a later lease than it knows",
            "Use the current checkpoint; if that is lost, give a new --checkpoint and --adopt"),

        UnknownPipeline { pipeline: String, checkpoint: String } => fault!("window.unknown_pipeline", Stop,
            "checkpoint {checkpoint} has no pipeline \"{pipeline}\"",
            "Check --checkpoint and --id, or run `tidegate init`, or wait for its first window")
            .in_class(Class::UnknownPipeline),

        UnknownTable { pipeline: String, table: String } => fault!("window.unknown_table", Config,
            "pipeline \"{pipeline}\" does not capture a table named {table}",
            "`tidegate status` lists those that it does").about(table),

        Busy(pipeline: String) => fault!("window.busy", Transient,
            "a window of pipeline \"{pipeline}\" is running",
            "Stop it or its schedule, wait for its lease to end, and try again").in_class(Class::Busy),

        NotSetUp(pipeline: String) => fault!("window.not_set_up", Stop,
            "pipeline \"{pipeline}\" is not set up, so there is nothing to compare",
            "`tidegate status` shows how far it is"),

        NotDrained(pipeline: String) => fault!("window.not_drained", Stop,
            "pipeline \"{pipeline}\" has changes left in its old slot",
            "That was kept; try again when it has caught up"),

        Paused(pipeline: String) => fault!("window.paused", Stop,
            "pipeline \"{pipeline}\" is paused", "Nothing was changed; run `tidegate resume` first"),

        Ended(pipeline: String) => fault!("window.ended", Stop,
            "pipeline \"{pipeline}\" ended with its load, because snapshot.mode was initial_only",
            "Nothing was changed; `tidegate resync` with no table loads them all again"),

        TablePaused(table: String) => fault!("window.table_paused", Stop,
            "table {table} is paused", "Nothing was changed; `tidegate resume {table}` loads it again").about(table),

        KeylessArchive(table: String) => fault!("window.keyless_archive", Stop,
            "table {table} is append-only and has no key, so a load would drop or double its rows in the lake",
            "Nothing was changed; to keep only the rows that the source has now, add --discard-archive").about(table),
    }
}
