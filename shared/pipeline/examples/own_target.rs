// Counts each table's changes in counts.json, exactly once: own_target postgres://…

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_pipeline::{BoxError, Change, Options, Pipeline, Target};

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    position: Option<String>,
    tables: BTreeMap<String, u64>,
}

impl Target for Counts {
    async fn recover(&mut self) -> Result<Option<String>, BoxError> {
        *self = match tokio::fs::try_exists("counts.json").await? {
            true => serde_json::from_slice(&tokio::fs::read("counts.json").await?)?,
            false => Self::default(),
        };
        Ok(self.position.clone())
    }

    async fn write(&mut self, changes: &[Change]) -> Result<(), BoxError> {
        changes.iter().for_each(|change| *self.tables.entry(change.table().to_owned()).or_default() += 1);
        Ok(())
    }

    // One rename stores the counts and the position together.
    async fn commit(&mut self, position: &str, _replaces: Option<&str>) -> Result<(), BoxError> {
        self.position = Some(position.to_owned());
        tokio::fs::write("counts.next", serde_json::to_vec(self)?).await?;
        tokio::fs::File::open("counts.next").await?.sync_all().await?;
        Ok(tokio::fs::rename("counts.next", "counts.json").await?)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let source = std::env::args().nth(1).ok_or("give the source's URL")?;
    let pipeline = Pipeline::new(Options::from_environment()?.with("source", &source)?).await?;
    println!("{}", pipeline.with_target(Counts::default()).drain().await?.status);
    Ok(())
}
