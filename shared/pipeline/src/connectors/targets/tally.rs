//! `tally://folder`: the example of docs/architecture.md. Only the tests have it.

mod adapter;

use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{Findings, Held, Result, TableRecord, Target};

use self::adapter::Tally;
use crate::connectors::ports::{Context, Database, Needs, Scheme, TargetConnector};
use crate::options::BlobAddress;
use crate::stores;

pub const SCHEME: Scheme<dyn TargetConnector> = Scheme {
    names: &["tally://"],
    form: "tally://folder",
    has_login: false,
    parse: |text| Ok(Box::new(TallyAt(BlobAddress::parse(text.trim_start_matches("tally://"), "tally://folder")?))),
};

struct TallyAt(BlobAddress);

#[async_trait]
impl TargetConnector for TallyAt {
    fn needs(&self) -> Needs {
        Needs::events(Duration::from_secs(1))
    }

    async fn open(&self, _: &dyn Database, _: Context<'_>) -> Result<Box<dyn Target>> {
        Ok(Box::new(Tally::new(stores::blobs(&self.0).await?)))
    }

    async fn examine(
        &self,
        _: &[TableRecord],
        _: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        stores::check_writing(&self.0, "target.access", findings).await;
        let mut tally = Tally::new(stores::blobs(&self.0).await?);
        Ok(Some((tally.address(), tally.read().await?)))
    }
}
