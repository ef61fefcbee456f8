//! How much history the oplog holds. A router cannot say, and a user may not be allowed to ask.

use bson::{RawDocument, RawDocumentBuf, doc};

use crate::deployment::{Deployment, to_time};
use crate::error::MongoResult;

const DOING: &str = "measuring the oplog";

/// Times are seconds since 1970.
pub struct Oplog {
    pub oldest: u32,
    pub now: u32,
    /// How many seconds it holds when full, at its present rate.
    pub kept: f64,
}

impl Oplog {
    pub async fn measure(deployment: &Deployment) -> MongoResult<Self> {
        let ask = |command| deployment.ask("local", command, DOING);
        let oldest = ask(doc! { "find": "oplog.rs", "sort": { "$natural": 1 }, "limit": 1, "projection": { "ts": 1 } });
        let oldest = first_document(&oldest.await?)?.get_timestamp("ts")?.time;
        let sizes =
            ask(doc! { "aggregate": "oplog.rs", "pipeline": [{ "$collStats": { "storageStats": {} } }], "cursor": {} });
        let sizes = sizes.await?;
        let sizes = first_document(&sizes)?.get_document("storageStats")?;
        let (size, capacity) = (number(sizes, "size")?, number(sizes, "maxSize")?);
        let now = to_time(deployment.now().await?).time;
        let span = now.saturating_sub(oldest);
        // A young oplog is short because it is young.
        let when_full = f64::from(span.max(1)) * (capacity / size.max(1.0)).max(1.0);
        let status = deployment.ask("admin", doc! { "serverStatus": 1 }, DOING).await.ok();
        let least_hours = status
            .and_then(|status| number(status.get_document("oplogTruncation").ok()?, "oplogMinRetentionHours").ok());
        Ok(Self { oldest, now, kept: when_full.max(least_hours.unwrap_or(0.0) * 3600.0) })
    }

    /// Until it rolls over `log`.
    pub fn seconds_left(&self, log: u64) -> u64 {
        let time = to_time(log).time;
        if time < self.oldest { 0 } else { (self.kept as u64).saturating_sub(self.now.saturating_sub(time).into()) }
    }
}

fn first_document(reply: &RawDocumentBuf) -> MongoResult<&RawDocument> {
    Ok(reply.get_document("cursor")?.get_array("firstBatch")?.get_document(0)?)
}

/// The server picks the narrowest type that fits.
fn number(document: &RawDocument, field: &str) -> MongoResult<f64> {
    let whole = document.get_i64(field).map(|number| number as f64);
    Ok(whole.or_else(|_| document.get_i32(field).map(f64::from)).or_else(|_| document.get_f64(field))?)
}
