//! What a seed decides before anything runs. Each seed leaves some faults out, so that the others go deeper.

use std::time::Duration;

use fastrand::Rng;
use tidegate_core::window::{AuditSettings, FlushLimits, LoadLimits, OnTableError, Ranges, Settings};
use tidegate_core::{Adoption, Meter, Selection, SnapshotMode};
use tidegate_lake::Retention;
use tokio_util::sync::CancellationToken;

pub const PIPELINE: &str = "simulated";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The real one, with loads in ranges and compactions.
    Lake,
    /// The real one, in Debezium's format.
    Files,
    /// Atomic, and fenced by whoever recovered last.
    Kafka,
    /// Each message is a commit, conditional on the one before.
    Nats,
    /// It keeps no position.
    Stdout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Crash,
    Freeze,
    /// The request has no effect.
    Refusal,
    /// The request takes effect, and its sender sees an error.
    LostReply,
    /// The request takes effect late, and its sender waits.
    Delay,
    /// Its sender gives up, and it takes effect later all the same.
    Straggler,
    /// A client's retry overtakes its first attempt, which arrives later.
    Echo,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub kind: Kind,
    pub snapshot: SnapshotMode,
    /// For how long faults and writes go on.
    pub storm: Duration,
    pub mishaps: Vec<Mishap>,
    /// The chance of one at each step.
    pub mishap_rate: f64,
    pub latency_ms: u64,
    pub skew_ms: i64,
    pub window: Duration,
    pub lease: Duration,
    pub flush: FlushLimits,
    pub loads: LoadLimits,
    /// What a row is said to weigh, and how long one takes to read in a load.
    pub row_bytes: u64,
    pub row_ms: u64,
    pub write_gap_ms: u64,
    pub has_large_transactions: bool,
    pub has_changing_tables: bool,
    pub has_commands: bool,
    /// A transform drops the rows of some keys.
    pub has_filter: bool,
    /// After which Kafka wants its open transaction committed.
    pub patience: Option<Duration>,
    pub retention: Retention,
    pub compaction_gap_ms: u64,
    pub audit: AuditSettings,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use Kind::*;
        use Mishap::*;
        let all = [Crash, Freeze, Refusal, LostReply, Delay, Straggler, Echo];
        let kept_for = |rng: &mut Rng| Some(Duration::from_secs(pick(rng, &[0, 5, 3_600])));
        let seconds = |rng: &mut Rng, choices| Duration::from_secs(pick(rng, choices));
        Self {
            kind: pick(rng, &[Lake, Lake, Lake, Files, Kafka, Kafka, Nats, Nats, Stdout]),
            snapshot: if rng.u8(..8) == 0 { SnapshotMode::Never } else { SnapshotMode::Initial },
            storm: seconds(rng, &[10, 30, 60]),
            mishaps: all.into_iter().filter(|_| rng.bool()).collect(),
            mishap_rate: pick(rng, &[0.005, 0.02, 0.05]),
            latency_ms: pick(rng, &[2, 10, 30]),
            skew_ms: pick(rng, &[0, 0, 2_000, 20_000]),
            window: seconds(rng, &[2, 5, 20]),
            lease: seconds(rng, &[1, 3, 10]),
            flush: FlushLimits {
                rows: pick(rng, &[1, 5, 1000]),
                bytes: pick(rng, &[4 << 20, 1 << 30]),
                interval: Duration::from_millis(pick(rng, &[100, 1_000, 30_000])),
            },
            loads: LoadLimits {
                workers: pick(rng, &[1, 3]),
                rows_per_second: pick(rng, &[None, None, None, Some(20)]),
                reload_limit: u64::MAX,
            },
            row_bytes: pick(rng, &[100, 4 << 20]),
            row_ms: pick(rng, &[1, 30, 150]),
            write_gap_ms: pick(rng, &[300, 1_000, 8_000]),
            has_large_transactions: rng.bool(),
            has_changing_tables: rng.u8(..3) == 0,
            has_commands: rng.u8(..3) == 0,
            patience: pick(rng, &[None, None, Some(Duration::from_secs(1))]),
            retention: Retention { replaced: kept_for(rng), changes: kept_for(rng), deleted: kept_for(rng) },
            has_filter: rng.u8(..4) == 0,
            compaction_gap_ms: pick(rng, &[3_000, 10_000, 30_000]),
            audit: AuditSettings { period: pick(rng, &[None, Some(Duration::from_secs(3))]), repairs: rng.bool() },
        }
    }

    /// Those of a scheduled window.
    pub fn settings(&self) -> Settings {
        Settings {
            pipeline: PIPELINE.to_owned(),
            window: Some(self.window),
            linger: Some(Duration::ZERO),
            lease: self.lease,
            flush: self.flush,
            loads: self.loads,
            ranges: Ranges::Read,
            selection: Selection { snapshot: self.snapshot, ..Selection::default() },
            snapshots: Default::default(),
            signal_table: None,
            heartbeat: None,
            on_table_error: OnTableError::Stop,
            audit: if self.kind == Kind::Lake { self.audit } else { AuditSettings::default() },
            adopt: Adoption::Nothing,
            is_worker: false,
            stop: CancellationToken::new(),
            meter: Meter::default(),
        }
    }
}
