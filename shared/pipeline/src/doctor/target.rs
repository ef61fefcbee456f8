//! Whether the target can be written, and belongs with the checkpoint.

use tidegate_core::stored::unique_id;
use tidegate_core::window::Pairing;
use tidegate_core::{Condition, Findings, Held, Position, Put, Result, Stamp};

use super::checkpoint::Recorded;
use crate::config::{BlobAddress, BrokerAddress, Config, TargetAddress};
use crate::wiring;

const CHECK: &str = "target.position";

/// Returns the position that the target holds, if it is this pipeline's.
pub async fn examine(
    config: &Config,
    recorded: Option<&Recorded>,
    findings: &mut Findings,
) -> Result<Option<Position>> {
    if let Some(overflow) = &config.overflow {
        let outcome = check_writing(overflow, "target.overflow", findings).await;
        findings.require("target.overflow", outcome);
    }
    let (address, holding) = match config.target()? {
        TargetAddress::Lake(lake) => {
            let store = wiring::blob_store(lake).await?;
            let is_pg_cdcs = config.format.is_pg_cdc() && tidegate_lake::awaits_take_over(store.clone()).await?;
            let last = if is_pg_cdcs { None } else { tidegate_lake::last_commit(store.clone()).await? };
            let outcome = check_writing(lake, "target.access", findings).await;
            findings.require("target.access", outcome);
            let stamp = last.map(|it| Stamp { owner: it.owner, epoch: it.lease_epoch, progress: it.progress });
            (store.address(), Some(Held::atomic(stamp)))
        }
        #[cfg(feature = "kafka")]
        TargetAddress::Broker(BrokerAddress::Kafka(url)) => {
            let tables = recorded.into_iter().flat_map(|recorded| &recorded.tables);
            let topics = tables.filter_map(|table| Some((table.destination.clone()?, !table.schema.key.is_empty())));
            let (kafka, topics) = (tidegate_events::Kafka::new(url.clone(), &config.id), topics.collect());
            (tidegate_events::Broker::address(&kafka), kafka.examine(&config.id, topics, findings).await?)
        }
        #[cfg(feature = "nats")]
        TargetAddress::Broker(BrokerAddress::Nats(url)) => {
            let nats = wiring::nats(config, url, &Default::default());
            (tidegate_events::Broker::address(&nats), Some(nats.examine(findings).await?))
        }
        TargetAddress::Broker(BrokerAddress::Files(folder)) => {
            let outcome = check_writing(folder, "target.access", findings).await;
            findings.require("target.access", outcome);
            let store = wiring::blob_store(folder).await?;
            (store.address(), Some(tidegate_events::Files::new(store).read().await?))
        }
        TargetAddress::Broker(BrokerAddress::Stdout) => {
            let message = "stdout is at least once: a killed window's events are printed again";
            findings.warn("target.delivery", message, "For exactly once, use a lake, Kafka or NATS");
            let address = tidegate_events::Broker::address(&tidegate_events::Stdout::default());
            (address, Some(Held::AT_LEAST_ONCE))
        }
    };
    let (Some(holding), Some(recorded)) = (holding, recorded) else { return Ok(None) };
    let store = wiring::checkpoints(config).await?;
    let pairing =
        Pairing { pipeline: &config.id, store: store.address(), target: address.clone(), adopts: config.adopt };
    if findings.require(CHECK, pairing.held_by_target(&mut recorded.checkpoint.clone(), holding.clone())).is_none() {
        return Ok(None);
    }
    let Some(last) = holding.stamp.filter(|last| last.owner == recorded.checkpoint.owner) else { return Ok(None) };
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

async fn check_writing(address: &BlobAddress, check: &'static str, findings: &mut Findings) -> Result<()> {
    if let BlobAddress::Folder(folder) = address {
        super::check_writable(folder, check, findings);
        return Ok(());
    }
    let (store, probe) = (wiring::blob_store(address).await?, format!("_tidegate/doctor-{}", unique_id()));
    store.put_if(&probe, "probe".into(), &Condition::Absent).await?;
    let repeated = store.put_if(&probe, "probe".into(), &Condition::Absent).await;
    store.delete(&[probe]).await?;
    match repeated? {
        Put::Refused => findings.pass(check, format!("{} can be written", store.address())),
        Put::Stored { .. } => findings.warn(
            check,
            format!("{} ignores conditions on writes, so overlapping windows can lose a commit", store.address()),
            "Use a store that honours If-None-Match and If-Match",
        ),
    }
    Ok(())
}
