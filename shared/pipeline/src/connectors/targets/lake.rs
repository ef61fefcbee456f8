//! A folder, `s3://` or `gs://`: the lake.

use async_trait::async_trait;
use tidegate_core::{Findings, Held, Result, Stamp, TableRecord, Target};
use tidegate_lake::Lake;

use crate::connectors::ports::{Context, Database, Needs, Scheme, TargetConnector};
use crate::options::BlobAddress;
use crate::stores;

const FORMS: &str = "a folder, s3://bucket/prefix, gs://bucket/prefix";

/// It also gets whatever no other scheme claims, which is how a path reaches it.
pub const SCHEME: Scheme<dyn TargetConnector> = Scheme {
    names: &["s3://", "gs://"],
    form: FORMS,
    has_login: false,
    parse: |text| Ok(Box::new(LakeAt(BlobAddress::parse(text, FORMS)?))),
};

pub struct LakeAt(pub BlobAddress);

impl LakeAt {
    pub async fn open_lake(&self, source: &dyn Database, context: Context<'_>) -> Result<Lake> {
        Ok(source.describe_to(Lake::new(stores::blobs(&self.0).await?, context.memory), context))
    }
}

#[async_trait]
impl TargetConnector for LakeAt {
    fn needs(&self) -> Needs {
        Needs { keeps_rows: true, ..Needs::ROWS }
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        Ok(Box::new(self.open_lake(source, context).await?))
    }

    async fn examine(
        &self,
        _: &[TableRecord],
        _: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        let store = stores::blobs(&self.0).await?;
        let last = tidegate_lake::last_commit(store.clone()).await?;
        stores::check_writing(&self.0, "target.access", findings).await;
        let stamp = last.map(|it| Stamp { owner: it.owner, epoch: it.lease_epoch, progress: it.progress });
        Ok(Some((store.address(), Held::atomic(stamp))))
    }

    fn lake(&self) -> Option<&BlobAddress> {
        Some(&self.0)
    }
}
