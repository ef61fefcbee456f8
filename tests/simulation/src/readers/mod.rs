//! Outside readers of the bucket. They know what the manual says of its files, and use none of the product's code.
//!
//! Each turns what it finds into the auditor's events, and into copies of the tables.

mod files;
mod lake;
mod parquet;

pub use self::files::FileReader;
pub use self::lake::LakeReader;
use crate::database::Write;
use crate::scenario::Kind;
use crate::world::World;

/// The error is the violation.
type Checked<T = ()> = Result<T, String>;

impl World {
    pub fn read_new_object(&mut self, path: &str) {
        let checked = if self.scenario.kind == Kind::Lake { self.read_lake(path) } else { self.read_events(path) };
        checked.unwrap_or_else(|violation| self.violate(violation));
    }

    pub fn miss_object(&mut self, path: &str) {
        if self.lake_reader.needs(path) {
            self.violate(format_args!("{path} was deleted while readers need it"));
        } else if path.ends_with(".parquet") {
            self.reach("a file cleaned up");
        }
    }
}

/// `None` for a row that was deleted.
type RowChange = (u64, Option<u64>);

/// The keys and values that both formats have for a write. A change of key is a delete and an insert.
fn row_changes(write: &Write) -> Vec<RowChange> {
    let deleted = write.old_key.filter(|_| write.old_key != write.new_key).map(|key| (key, None));
    deleted.into_iter().chain(write.new_key.map(|key| (key, Some(write.id)))).collect()
}

/// The index of `t3` or `public.t3`.
fn table_named(name: &str) -> usize {
    name.rsplit_once('t').and_then(|(_, index)| index.parse().ok()).expect("every table is named after its index")
}
