//! Whether the target can be written, and belongs with the checkpoint.

use tidegate_core::window::Pairing;
use tidegate_core::{Findings, Position, Result};

use super::checkpoint::Recorded;
use crate::config::{Config, wiring};
use crate::stores;

const CHECK: &str = "target.position";

/// Returns the position that the target holds, if it is this pipeline's.
pub async fn examine(
    config: &Config,
    recorded: Option<&Recorded>,
    findings: &mut Findings,
) -> Result<Option<Position>> {
    if let Some(overflow) = &config.overflow {
        stores::check_writing(overflow, "target.overflow", findings).await;
    }
    let tables = recorded.map_or(&[][..], |recorded| &recorded.tables);
    let found = config.target()?.examine(tables, config.context(), findings).await?;
    let (Some((address, held)), Some(recorded)) = (found, recorded) else { return Ok(None) };
    let store = wiring::checkpoints(config).await?;
    let pairing =
        Pairing { pipeline: &config.id, store: store.address(), target: address.clone(), adopts: config.adopt };
    if findings.require(CHECK, pairing.held_by_target(&mut recorded.checkpoint.clone(), held.clone())).is_none() {
        return Ok(None);
    }
    let Some(last) = held.stamp.filter(|last| last.owner == recorded.checkpoint.owner) else { return Ok(None) };
    // Read again, because a window may have started since.
    let stored = store.read(&config.id).await?;
    match stored.is_some_and(|stored| stored.epoch < last.epoch) {
        true => findings.block(
            CHECK,
            format!("the checkpoint is an old copy: {address} was written under a later lease than it knows"),
            "Use the current checkpoint; if that is lost, give a new --checkpoint and --adopt",
        ),
        false => findings.pass(CHECK, format!("{address} agrees with the checkpoint")),
    }
    Ok(Some(last.progress.position))
}
