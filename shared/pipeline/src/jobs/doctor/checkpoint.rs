//! Whether the checkpoint can be read and written, and what it records.

use std::io::Read;
use std::path::Path;

use chrono::Utc;
use tidegate_core::{
    Adoption, Checkpoint, Class, ErrorKind, Findings, Lease, Position, Result, Stale, TableRecord, window,
};

use crate::config::{Config, wiring};
use crate::connectors::Past;
use crate::options::CheckpointAddress;
use crate::stores;

const CHECK: &str = "checkpoint.access";

/// The default is a pipeline that has never run.
#[derive(Default)]
pub struct Recorded {
    pub checkpoint: Checkpoint,
    pub tables: Vec<TableRecord>,
    pub is_leased: bool,
}

impl Recorded {
    /// The target holds everything before `held`.
    pub fn past(&self, held: Option<Position>, adopts: Adoption) -> Past<'_> {
        let (checkpoint, cursor) = (&self.checkpoint, self.checkpoint.backfill());
        let committed = checkpoint.committed.as_ref().map(|progress| progress.position.clone());
        let loaded = self.tables.iter().filter(|record| record.membership.is_some() && !record.is_pending(&cursor));
        Past {
            state: checkpoint.source_state.as_ref(),
            resume: checkpoint.scanned_to.clone().map(|scanned| scanned.max(committed.max(held).unwrap_or_default())),
            loaded: loaded.map(|record| record.schema.name.clone()).collect(),
            adopts,
            is_running: self.is_leased,
        }
    }
}

pub async fn examine(config: &Config, findings: &mut Findings) -> Result<Recorded> {
    if let CheckpointAddress::Sqlite(path) = &config.checkpoint {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        stores::check_writable(folder.unwrap_or(Path::new(".")), CHECK, findings);
        if !path.exists() || has_no_checkpoint_tables(path) {
            return Ok(Recorded::default());
        }
    }
    let store = wiring::checkpoints(config).await?;
    let (address, stored) = (store.address(), store.read(&config.id).await?);
    // No lease has epoch 0, so a store that lets us write refuses this only for its condition.
    match store.renew(&Lease { pipeline: config.id.clone(), epoch: 0 }, Utc::now()).await {
        Err(error) if error.is(Class::NotCreated) => findings.warn(
            CHECK,
            format!("{address} does not exist, and the first window must create it"),
            "Allow dynamodb:CreateTable and dynamodb:DescribeTable, or correct --checkpoint",
        ),
        Err(error) if error.kind() != ErrorKind::Fenced => _ = findings.require(CHECK, Err::<(), _>(error)),
        _ => findings.pass(CHECK, format!("{address} can be read and updated")),
    }
    if stored.is_none_or(|stored| stored.document.is_none()) {
        return Ok(Recorded::default());
    }
    let window::Saved { checkpoint, tables, requests, leased_until } =
        window::read_checkpoint(&*store, &config.id).await?;
    if let Some(error) = &checkpoint.last_error {
        let message = format!("the last window failed at {}: {}", error.at.format("%F %T UTC"), error.message);
        findings.warn("checkpoint.last_window", message, "If that has been mended, the next window clears this");
    }
    if requests.paused {
        findings.warn(
            "checkpoint.paused",
            if checkpoint.source_state.is_some() {
                "the pipeline is paused, so the source keeps its log"
            } else {
                "the pipeline has been torn down, and left paused"
            },
            "Run `tidegate resume`",
        );
    }
    for (name, stale) in tables.iter().filter_map(|record| Some((&record.schema.name, record.stale.as_ref()?))) {
        let (state, remedy) = match stale {
            Stale::Undeliverable { .. } => {
                ("held", "Correct that, and a later window reads the table again".to_owned())
            }
            _ => ("stale", format!("Run `{}`", stale.remedy(name))),
        };
        findings.warn("checkpoint.stale", format!("{name} is {state}, because {}", stale.cause()), remedy);
    }
    Ok(Recorded { checkpoint, tables, is_leased: leased_until.is_some_and(|until| until > Utc::now()) })
}

/// Opening such a file would add them. The store turns on the write-ahead log and then sets a user version, and
/// SQLite's header shows both.
fn has_no_checkpoint_tables(path: &Path) -> bool {
    const ROLLBACK_JOURNAL: u8 = 1;
    let mut header = Vec::new();
    let is_read = std::fs::File::open(path).and_then(|file| file.take(64).read_to_end(&mut header)).is_ok();
    let is_unclaimed = header.starts_with(b"SQLite format 3\0")
        && header.get(18) == Some(&ROLLBACK_JOURNAL)
        && header.get(60..) == Some(&[0; 4]);
    is_read && (header.is_empty() || is_unclaimed)
}
