//! The header that makes each message a commit: `1 <owner> <epoch> <generation> <log> <index> <parts> <load> [<key>]`.
//!
//! The first field is the format's version. The last is the JSON list of a load's cursor.

use tidegate_core::{BackfillCursor, Claim, Position, Progress};

pub const HEADER: &str = "Tidegate-Position";

pub struct Stamp {
    pub owner: String,
    pub epoch: u64,
    pub progress: Progress,
    pub parts: u32,
}

pub fn write(claim: &Claim, position: &Position, parts: u32, cursor: &BackfillCursor) -> String {
    let Position { generation, log, index } = position;
    let after = cursor.after.as_ref().map(|key| format!(" {}", serde_json::json!(key))).unwrap_or_default();
    format!("1 {} {} {generation} {log} {index} {parts} {}{after}", claim.owner, claim.epoch, cursor.load)
}

/// `None` if it is damaged, or from a later release.
pub fn read(header: &str) -> Option<Stamp> {
    let mut fields = header.strip_prefix("1 ")?.splitn(8, ' ');
    let owner = fields.next()?.to_owned();
    let mut number = || fields.next()?.parse::<u64>().ok();
    let epoch = number()?;
    let position = Position { generation: number()?.try_into().ok()?, log: number()?, index: number()? };
    let (parts, load) = (number()?.try_into().ok()?, number()?);
    let after = fields.next().map(serde_json::from_str).transpose().ok()?;
    Some(Stamp { owner, epoch, progress: Progress { position, backfill: BackfillCursor { load, after } }, parts })
}
