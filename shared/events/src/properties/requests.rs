//! What is asked for beside the changes: snapshots, signals and heartbeats.

use tidegate_core::SnapshotMode;

use super::Reader;

#[derive(Clone, Debug)]
pub struct Requests {
    pub snapshot: Option<SnapshotMode>,
    /// As `schema.table`.
    pub signal_table: Option<String>,
}

impl Requests {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let modes =
            [("initial", SnapshotMode::Initial), ("no_data", SnapshotMode::Never), ("never", SnapshotMode::Never)];
        Self { snapshot: reader.chosen("snapshot.mode", &modes), signal_table: reader.text("signal.data.collection") }
    }
}
