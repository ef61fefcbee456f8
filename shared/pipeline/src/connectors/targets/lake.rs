//! A folder, `s3://` or `gs://`: the lake.

use async_trait::async_trait;
use tidegate_core::{Findings, Held, Result, TableRecord, Target};
use tidegate_lake::{Lake, LakeStore};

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

pub fn open_lake(store: LakeStore, source: &dyn Database, context: Context<'_>) -> Box<dyn Target> {
    let lake = Lake::new(store, context.memory).with_source(source.description(context));
    Box::new(lake.with_deadline(context.has_deadline).with_commits(context.commits.cloned()))
}

#[async_trait]
impl TargetConnector for LakeAt {
    fn needs(&self) -> Needs {
        Needs { keeps_rows: true, ..Needs::ROWS }
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        Ok(open_lake(stores::lake(&self.0).await?, source, context))
    }

    async fn examine(
        &self,
        _: &[TableRecord],
        _: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        let store = stores::lake(&self.0).await?;
        let stamp = tidegate_lake::last_stamp(store.clone()).await?;
        stores::check_writing(&self.0, "target.access", findings).await;
        Ok(Some((store.blobs.address(), Held::atomic(stamp))))
    }

    fn lake(&self) -> Option<&BlobAddress> {
        Some(&self.0)
    }
}
