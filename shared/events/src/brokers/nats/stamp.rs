//! The header that makes each message a commit: `1 <owner> <epoch> <generation> <log> <index> <token> <parts> <load> [<key>]`.
//!
//! The first field is the format's version. The token is MongoDB's, or `-`. The last is the JSON list of a load's cursor.

use serde::de::Error as _;
use tidegate_core::stored::Unreadable;
use tidegate_core::{BackfillCursor, Claim, Position, Progress, Stamp};

pub const HEADER: &str = "Tidegate-Position";

pub fn write(claim: &Claim, position: &Position, parts: u32, cursor: &BackfillCursor) -> String {
    let Position { generation, log, index, token } = position;
    let token = token.as_deref().unwrap_or("-");
    let after = cursor.after.as_ref().map(|key| format!(" {}", serde_json::json!(key))).unwrap_or_default();
    format!("1 {} {} {generation} {log} {index} {token} {parts} {}{after}", claim.owner, claim.epoch, cursor.load)
}

/// With how many events of the entry at its position came up to here. `None` if it is damaged, or from a later release.
pub fn read(header: &str) -> Option<(Stamp, u32)> {
    let fields: Vec<_> = header.splitn(10, ' ').collect();
    let ["1", owner, epoch, generation, log, index, token, parts, load, ref after @ ..] = fields[..] else {
        return None;
    };
    let token = (token != "-").then(|| token.into());
    let position =
        Position { generation: generation.parse().ok()?, log: log.parse().ok()?, index: index.parse().ok()?, token };
    let (owner, epoch, parts, load) = (owner.to_owned(), epoch.parse().ok()?, parts.parse().ok()?, load.parse().ok()?);
    let after = after.first().map(|json| serde_json::from_str(json)).transpose().ok()?;
    Some((Stamp { owner, epoch, progress: Progress { position, backfill: BackfillCursor { load, after } } }, parts))
}

/// For a header that [`read`] refuses.
pub fn why_unreadable(header: &str, object: String) -> Unreadable {
    match header.split(' ').next().and_then(|version| version.parse().ok()) {
        Some(version @ 2..) => Unreadable::Newer { object, version, known: 1 },
        _ => Unreadable::Damaged { object, cause: serde_json::Error::custom("its fields cannot be read") },
    }
}
