//! What the metadata and a manifest both say of a snapshot.

/// A snapshot, as its files' entries name it.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub id: i64,
    pub sequence: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub files: i32,
    pub rows: i64,
    pub bytes: i64,
}

/// A manifest's files, by status.
#[derive(Clone, Copy, Default)]
pub struct Tallies {
    pub existing: Tally,
    pub added: Tally,
    pub deleted: Tally,
}
