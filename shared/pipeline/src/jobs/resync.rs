//! What `resync` is asked, on the command line or in a function's event.

use serde::Serialize;
use tidegate_core::window::Resync;
use tidegate_core::{Part, Patterns, Report};

use crate::error::{ConfigError, Error};
use crate::pipeline::Pipeline;

#[derive(Serialize)]
pub struct ResyncRequest {
    /// None named means a new slot, and all of them.
    pub tables: Vec<String>,
    pub skip_load: bool,
    pub discard_archive: bool,
    /// Compare the tables, and read again only what differs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repair: bool,
}

impl ResyncRequest {
    /// What it would destroy. `footprint` is what the pipeline has on its source.
    pub fn plan(&self, footprint: &str) -> String {
        if self.skip_load {
            format!(
                "This replaces {footprint} and loads nothing. Whatever was written while it was gone will never arrive."
            )
        } else if self.repair && self.tables.is_empty() {
            format!(
                "This replaces {footprint}, compares every table with the lake, and reads again the rows that differ."
            )
        } else if self.repair {
            format!("This compares {} with the lake, and reads again the rows that differ.", self.tables.join(", "))
        } else if self.tables.is_empty() {
            format!("This drops {footprint}, with any changes not yet read from it, and loads every table again.")
        } else {
            let (tables, archives) = (self.tables.join(", "), if self.discard_archive { "even" } else { "except" });
            format!(
                "This loads {tables} again. In a lake, the new rows replace the old, {archives} in append-only tables \
                 and kept partitions."
            )
        }
    }

    pub async fn carry_out(&self, pipeline: &Pipeline) -> Result<Report, Error> {
        let refused = |reason: &str| Err(ConfigError::Unsupported(reason.to_owned()).into());
        let repairs = self.repair;
        match (self.skip_load, self.discard_archive, self.tables.is_empty()) {
            (true, ..) | (_, true, _) if repairs => {
                refused("`repair` goes with neither `skip_load` nor `discard_archive`")
            }
            _ if repairs && pipeline.config.lake().is_none() => refused("only a lake can be repaired"),
            (.., true) if repairs => pipeline.resync_as(&Resync::Repairing).await,
            _ if repairs => {
                pipeline.request_repairs(&[(Patterns::new(&self.tables), Part::default())]).await?;
                pipeline.init().await
            }
            (true, _, false) => refused("`skip_load` is for the whole pipeline. Leave `tables` out"),
            (_, true, true) => refused("`discard_archive` needs `tables`"),
            (true, ..) => pipeline.resync_without_load().await,
            (_, true, _) => pipeline.resync_as(&Resync::DiscardingArchives(Patterns::new(&self.tables))).await,
            _ => pipeline.resync(&self.tables).await,
        }
    }
}
