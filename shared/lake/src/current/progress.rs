//! How far each table in one catalog has come. The tables themselves have the last word; this copy lets an idle window
//! and `status` know it with one request, and while the catalog is down. A late writer can only make it look older.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::stored::{Stored, digest};
use tidegate_core::{BlobStore, Result};

use super::state::Goal;

const FOLDER: &str = "_tidegate/iceberg";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The catalog's address, or the lake's if there is none.
    pub home: String,
    lake: String,
    lake_id: String,
    /// By folder.
    pub(super) tables: BTreeMap<String, Followed>,
    /// A digest of what the catalog was last told of the lake's other tables and views.
    pub(super) registered: Option<String>,
}

impl Stored for Progress {}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Followed {
    pub name: String,
    /// The lake's revision that gave it that name.
    pub named_at: u64,
    pub reached: Option<(Goal, i64)>,
    pub committed_at: Option<DateTime<Utc>>,
    /// When the lake first had something that the table lacks.
    pub behind_since: Option<DateTime<Utc>>,
    pub error: Option<String>,
}

impl Followed {
    /// A record that is older than a table knows nothing of its name.
    pub fn is_known_at(&self, revision: u64) -> bool {
        self.named_at <= revision && self.reached.as_ref().is_none_or(|(reached, _)| reached.revision <= revision)
    }

    pub fn satisfies(&self, wanted: &Goal) -> bool {
        self.reached.as_ref().is_some_and(|(reached, _)| reached.satisfies(wanted))
    }
}

/// The name stays the same when a lake with no catalog is moved.
fn name_of(lake: &dyn BlobStore, home: &str) -> String {
    if home == lake.address() { "folders".to_owned() } else { digest(home.as_bytes()) }
}

impl Progress {
    /// `None` if no window has used this catalog. A copy that is damaged, or of another lake, says nothing.
    pub async fn read(lake: &dyn BlobStore, lake_id: &str, home: &str) -> Result<Option<Self>> {
        let path = format!("{FOLDER}/{}.json", name_of(lake, home));
        let Some(blob) = lake.get(&path).await? else { return Ok(None) };
        let found =
            Self::decode(&blob.bytes, &path).ok().filter(|it| it.lake == lake.address() && it.lake_id == lake_id);
        Ok(Some(found.unwrap_or_else(|| Self::new(lake, lake_id, home))))
    }

    pub fn new(lake: &dyn BlobStore, lake_id: &str, home: &str) -> Self {
        Self { home: home.to_owned(), lake: lake.address(), lake_id: lake_id.to_owned(), ..Self::default() }
    }

    /// A warning for each catalog beside `home` that has tables of this lake.
    pub async fn other_homes(lake: &dyn BlobStore, home: Option<&str>) -> Result<Vec<String>> {
        let (own, mut others) = (home.map(|home| format!("{}.json", name_of(lake, home))), Vec::new());
        for file in lake.list(FOLDER).await?.into_iter().filter(|file| Some(&file.name) != own.as_ref()) {
            let path = format!("{FOLDER}/{}", file.name);
            let progress = lake.get(&path).await?.and_then(|blob| Self::decode(&blob.bytes, &path).ok());
            let has_tables = |progress: &Self| progress.tables.values().any(|followed| followed.reached.is_some());
            others.extend(progress.filter(has_tables).map(|Self { home, .. }| {
                format!(
                    "the Iceberg tables in {home} are not kept up under this --catalog and --freshness, and keep their \
                     rows. If you know, or that is this catalog's earlier address, delete {}/{path}",
                    lake.address()
                )
            }));
        }
        Ok(others)
    }

    pub(super) async fn save(&self, lake: &dyn BlobStore) -> Result<()> {
        lake.put(&format!("{FOLDER}/{}.json", name_of(lake, &self.home)), self.encode().into()).await
    }

    pub(super) fn draft_path(&self, lake: &dyn BlobStore, folder: &str) -> String {
        format!("{FOLDER}/{}/{folder}.json", name_of(lake, &self.home))
    }
}
