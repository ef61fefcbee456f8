//! A consumer of Debezium's events, which reads each numbered file as it appears.

use serde::Deserialize;
use tidegate_core::Position;

use super::{Checked, RowChange, row_changes, table_named};
use crate::target::Event;
use crate::world::World;

#[derive(Debug, Deserialize)]
struct Line {
    op: char,
    before: Option<Row>,
    after: Option<Row>,
    source: Source,
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct Row {
    key: u64,
    value: u64,
}

/// The database numbers a transaction by its LSN, and a record by its write.
#[derive(Debug, Deserialize)]
struct Source {
    table: String,
    snapshot: Option<String>,
    #[serde(rename = "txId")]
    transaction: u64,
    lsn: u64,
}

impl Line {
    fn is_change(&self) -> bool {
        matches!(self.op, 'c' | 'u' | 'd')
    }

    fn row_change(&self) -> Option<RowChange> {
        Some((self.after.or(self.before)?.key, self.after.map(|row| row.value)))
    }
}

#[derive(Default)]
pub struct FileReader {
    /// Of each file so far.
    versions: Vec<u64>,
    /// Events do not number their load, but they mark its ends.
    load: u64,
}

impl World {
    pub(super) fn read_events(&mut self, path: &str) -> Checked {
        let Some(number) = number_of(path) else { return Ok(()) };
        let object = self.bucket.objects[path].clone();
        let versions = &mut self.file_reader.versions;
        if number == versions.len() + 1 {
            versions.push(object.version);
        } else {
            return match number.checked_sub(1).and_then(|index| versions.get(index)) {
                Some(version) if *version == object.version => Ok(()),
                Some(_) => Err(format!("{path} was overwritten")),
                None => Err(format!("{path} appeared while an earlier file is missing")),
            };
        }
        self.reach("a file of events");
        let lines = serde_json::Deserializer::from_slice(&object.bytes).into_iter().collect::<Result<Vec<Line>, _>>();
        let lines = lines.map_err(|cause| format!("{path} is unreadable: {cause}"))?;
        for lines in lines.chunk_by(|a, b| a.is_change() && b.is_change() && a.source.lsn == b.source.lsn) {
            let event = self.event_in(lines).ok_or_else(|| format!("no write explains {lines:?}"))?;
            self.store_event(event);
        }
        Ok(())
    }

    /// There are two lines for a change of key, and otherwise one.
    fn event_in(&mut self, lines: &[Line]) -> Option<Event> {
        let Line { op, after, source, .. } = &lines[0];
        let table = table_named(&source.table);
        match op {
            't' => Some(Event::Truncate { table }),
            'r' => {
                self.file_reader.load += u64::from(source.snapshot.as_deref() != Some("true"));
                after.map(|Row { key, value }| Event::Row { table, load: self.file_reader.load, key, value })
            }
            _ => {
                let log = source.transaction;
                let (index, write) =
                    (0..).zip(self.database.writes_at(log)).find(|(_, write)| write.id == source.lsn)?;
                let expected = row_changes(write).into_iter().map(Some);
                let is_exact = write.table == table && lines.iter().map(Line::row_change).eq(expected);
                is_exact.then(|| Event::Change(Position { log, index, ..Position::default() }, *write))
            }
        }
    }
}

fn number_of(path: &str) -> Option<usize> {
    path.strip_prefix("events-")?.strip_suffix(".jsonl")?.parse().ok()
}
