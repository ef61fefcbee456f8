//! Broken promises, planted in the servers, and for each a test that the auditor notices.
//!
//! Each has the visible effect of some bug in the product, which therefore needs no hook and may be rewritten freely.

use std::time::Duration;

use tidegate_core::SnapshotMode;

use crate::scenario::{Kind, Mishap, Scenario};
use crate::search::Simulation;

const MOST_SEEDS: u64 = 1_000;

/// Each line has a flaw, its test, words of the violation that must follow, and the scenario in which to look.
macro_rules! flaws {
    ($($(#[$comment:meta])* $flaw:ident, $test:ident, $symptom:literal, $kind:ident $(with $steer:ident)*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flaw {
            $($(#[$comment])* $flaw,)*
        }

        $(#[test]
        fn $test() {
            assert_caught(Flaw::$flaw, $symptom, |scenario| {
                scenario.kind = Kind::$kind;
                $($steer(scenario);)*
            });
        })*
    };
}

flaws! {
    StoreIgnoresEpoch, a_save_by_a_superseded_window_is_caught, "false alarm", Kafka with freezes;
    StoreIgnoresSaveNumber, a_save_that_overtakes_a_later_one_is_caught, "false alarm", Kafka with echoes with busy_writers;
    /// As if the window acknowledged before it saved.
    StoreHidesAFailedSave, an_acknowledgement_before_the_save_is_caught, "ahead of the checkpoint", Kafka with refusals;
    /// As if the window resumed from the target alone.
    StoreForgetsIdleProgress, forgetting_the_idle_log_is_caught, "ahead of the checkpoint", Kafka;
    /// As if the window created the slot before it recorded that.
    StoreLosesThePlan, a_slot_that_is_not_on_record_is_caught, "not this pipeline's", Kafka with refusals;
    /// As if the window waited for the store past its deadline.
    StoreBlocksTheThread, a_missed_deadline_is_caught, "overran its deadline", Kafka;

    /// As if the window acknowledged what it had not committed.
    SourceConfirmsWhatItHasSent, an_acknowledgement_before_the_commit_is_caught, "the target lacks", Kafka;
    /// As if the window never freed an idle log.
    SourceConfirmsOnlyChanges, a_log_that_is_never_freed_is_caught, "no progress", Kafka;
    SourceResendsHalfATransaction, half_a_transaction_sent_again_is_caught, "twice", Nats with large_transactions;
    /// As if the window committed a large transaction's start with its forerunners.
    SourceHidesAnOpenTransaction, a_needless_split_is_caught, "split without need", Kafka with large_transactions;
    /// As if the window said that it had caught up when its time was up.
    SourceUnderstatesItsLog, a_false_caught_up_is_caught, "said that it had caught up", Kafka;
    /// As if the window ignored the log's call for a reload.
    SourceOmitsAReload, a_missed_reload_is_caught, "has not converged", Kafka with changing_tables;
    SourceKeepsAnOldSnapshot, a_load_from_an_old_snapshot_is_caught, "has not converged", Kafka with no_faults with changing_tables;
    /// As if the window delivered the changes that a keyless load will hold.
    SourceMisnamesAKeylessTable, changes_before_a_keyless_load_are_caught, "twice: Row", Kafka with slow_loads;
    /// As if the window delivered the changes that a keyless load held.
    SourceBackdatesASnapshot, changes_after_a_keyless_load_are_caught, "twice: Change", Kafka with slow_loads;

    TargetCommitsDataFirst, data_committed_before_its_position_is_caught, "twice", Kafka with refusals;
    /// As if the window saved before it committed.
    TargetCommitsPositionFirst, a_position_committed_before_its_data_is_caught, "the target lacks", Kafka with refusals;
    /// As if the window acknowledged what it had failed to commit.
    TargetHidesAFailedCommit, acknowledging_a_failed_commit_is_caught, "the target lacks", Kafka with refusals;
    TargetConfirmsBeforeItIsDurable, a_hasty_commit_is_caught, "the target lacks", Nats;
    TargetIgnoresOtherWriters, a_target_with_no_fence_is_caught, "twice", Nats with freezes with busy_writers;
    /// As if the window resumed from the checkpoint alone.
    TargetForgetsItsPosition, resuming_from_the_checkpoint_is_caught, "twice: Change", Nats with refusals;
    /// As if the window took the load's cursor from the checkpoint.
    TargetForgetsItsCursor, a_lost_cursor_is_caught, "twice: Row", Nats with refusals with slow_loads;
    TargetKeepsDiscardedWrites, committing_what_was_discarded_is_caught, "twice", Kafka with slow_loads;
    /// As if the window kept the position of what it had discarded.
    TargetSkipsDiscardedChanges, skipping_what_was_discarded_is_caught, "the target lacks", Kafka with large_transactions;
    /// As if the window committed part of a keyless table.
    TargetShowsPartOfAKeylessLoad, part_of_a_keyless_load_is_caught, "twice: Row", Kafka with slow_loads;
    /// As if the window repeated a keyless load without a truncate.
    TargetOmitsATruncate, a_missing_truncate_is_caught, "twice: Row", Nats with slow_loads;

    /// As if a range's commit were unconditional.
    RangeOverlapsItsNeighbour, a_range_loaded_twice_is_caught, "twice: key", Lake with loads_in_ranges;
    /// As if the window ended a load while ranges were open.
    RangeEndsEarly, an_unfinished_range_is_caught, "has not converged", Lake with loads_in_ranges;
    BucketIgnoresConditions, a_lake_with_no_fence_is_caught, "went back", Lake with late_requests;
    BucketLosesACopy, a_committed_file_that_never_arrives_is_caught, "is missing", Lake;
    BucketHidesAFailedPut, files_of_events_that_were_not_committed_are_caught, "was overwritten", Files with refusals;
    BucketListsLate, a_compaction_that_misses_files_is_caught, "a compaction", Lake;
    CompactorCommitsUnconditionally, a_compaction_that_undoes_a_commit_is_caught, "went back", Lake with busy_writers;
    CompactorWritesTheOldRows, a_compaction_that_loses_changes_is_caught, "a compaction changed", Lake;
    CleanUpDeletesALiveFile, a_clean_up_that_deletes_too_much_is_caught, "while readers need it", Lake;
}

fn assert_caught(flaw: Flaw, symptom: &str, steer: fn(&mut Scenario)) {
    let sound = Simulation { steer, ..Simulation::default() };
    let flawed = Simulation { flaw: Some(flaw), ..sound };
    let mut violations = (1..=MOST_SEEDS).filter_map(|seed| Some((seed, flawed.run(seed).violation?)));
    let found = violations.find(|(seed, violation)| {
        println!("{flaw:?}: seed {seed}: {violation:.100}");
        violation.contains(symptom)
    });
    let (seed, _) = found.unwrap_or_else(|| panic!("{flaw:?} never led to \"{symptom}\" in {MOST_SEEDS} seeds"));
    assert_eq!(sound.run(seed).violation, None, "seed {seed} fails without {flaw:?} too");
}

fn only(scenario: &mut Scenario, mishaps: &[Mishap], rate: f64) {
    scenario.mishaps = mishaps.into();
    scenario.mishap_rate = rate;
}

fn refusals(scenario: &mut Scenario) {
    only(scenario, &[Mishap::Refusal], 0.2);
}

fn freezes(scenario: &mut Scenario) {
    only(scenario, &[Mishap::Freeze], 0.02);
    scenario.lease = Duration::from_secs(1);
    scenario.window = Duration::from_secs(20);
}

fn echoes(scenario: &mut Scenario) {
    only(scenario, &[Mishap::Echo], 0.5);
}

fn late_requests(scenario: &mut Scenario) {
    only(scenario, &[Mishap::Delay, Mishap::Straggler], 0.05);
}

fn no_faults(scenario: &mut Scenario) {
    only(scenario, &[], 0.0);
}

fn busy_writers(scenario: &mut Scenario) {
    scenario.write_gap_ms = 300;
    scenario.flush.rows = 1;
}

fn large_transactions(scenario: &mut Scenario) {
    scenario.has_large_transactions = true;
    scenario.write_gap_ms = 300;
    scenario.window = Duration::from_secs(2);
}

fn changing_tables(scenario: &mut Scenario) {
    scenario.has_changing_tables = true;
    scenario.write_gap_ms = 300;
}

fn slow_loads(scenario: &mut Scenario) {
    scenario.snapshot = SnapshotMode::Initial;
    scenario.row_ms = 150;
    scenario.write_gap_ms = 300;
    scenario.window = Duration::from_secs(2);
}

fn loads_in_ranges(scenario: &mut Scenario) {
    scenario.snapshot = SnapshotMode::Initial;
    scenario.row_bytes = 4 << 20;
    scenario.row_ms = 150;
    scenario.loads.workers = 3;
    scenario.window = Duration::from_secs(2);
    scenario.storm = Duration::from_secs(10);
}
