//! `tidegate doctor` for NATS. It publishes nothing, and creates or changes no stream.

use async_nats::jetstream::stream::{DiscardPolicy, Info, RetentionPolicy, StorageType};
use tidegate_core::{Claim, Findings, Held, Result};

use super::batching::Support;
use super::stream::covers;
use super::versions::Version;
use super::{Link, Nats, StreamOptions, replicas, stamp};
use crate::broker::Broker;

const CHECK: &str = "target.stream";
/// From this version on, neither a mirror nor a source applies a message's expected sequence or id again.
const COPIES_ALL: Version = Version(2, 11, 5);
const MAY_REPEAT: &str = "Nothing is lost, but after a killed window about a second's worth may repeat";

impl Nats {
    pub async fn examine(mut self, findings: &mut Findings) -> Result<Held> {
        // Here recovery only reads: the fence is the first message, which is never sent.
        self.recover(&Claim { pipeline: String::new(), owner: String::new(), epoch: 0, adopts: false }).await?;
        findings.pass("target.connection", format!("JetStream answers at {}", self.address()));
        let StreamOptions { name, subjects, .. } = self.options.clone();
        let link = self.link();
        let tail = link.read_tail().await?;
        match &link.stream {
            Some(stream) => check_stream(stream.cached_info(), &subjects, findings),
            None => match link.context.stream_by_subject(&subjects).await {
                Ok(other) => findings.block(
                    CHECK,
                    format!("stream {name} cannot be created, because stream {other} has subjects under {subjects}"),
                    format!("End --target with /{other}, or use another --id"),
                ),
                Err(_) => findings.pass(CHECK, format!("stream {name} will be created")),
            },
        }
        link.check_batches(findings).await?;
        link.check_copies(findings);
        if let Some(tail) = &tail {
            link.check_replicas(tail.sequence, findings).await;
        }
        let stamp = tail.as_ref().and_then(|tail| stamp::read(tail.stamp.as_ref()?));
        if tail.is_some() && stamp.is_none() {
            let message = format!("the last message under {subjects} is not tidegate's. {MAY_REPEAT}");
            findings.warn(CHECK, message, "Let nothing else publish on those subjects");
        }
        Ok(link.held(stamp.map(|(stamp, _)| stamp)))
    }
}

impl Link {
    async fn check_batches(&self, findings: &mut Findings) -> Result<()> {
        const CHECK: &str = "target.batches";
        const SLOW: &str = "Each message is awaited, which is safe but slow";
        if self.stream.is_none() || self.options.is_shared {
            return Ok(());
        }
        let name = &self.options.name;
        let allow = format!("nats stream edit {name} --allow-batch");
        match self.support().await? {
            Support::On => findings.pass(CHECK, format!("stream {name} takes atomic batches")),
            Support::CanBeSwitchedOn(_) => findings.warn(
                CHECK,
                format!(
                    "stream {name} does not allow atomic batches yet. A window with a backlog allows them, if its \
                     login may update the stream. Until then: {SLOW}"
                ),
                allow,
            ),
            Support::LeftToOperator => findings.warn(
                CHECK,
                format!("stream {name} does not allow atomic batches. {SLOW}"),
                format!("Once every server runs 2.12 or later: {allow}"),
            ),
            Support::TooOld(server) => findings.warn(
                CHECK,
                format!("stream {name} cannot take atomic batches, because {server} is older than 2.12. {SLOW}"),
                "Upgrade every server to 2.12 or later",
            ),
        }
        Ok(())
    }

    /// The mirror or source may be in another account or cluster, where it cannot be seen.
    fn check_copies(&self, findings: &mut Findings) {
        let version = self.client.server_info().version;
        if Version::parse(&version) < Some(COPIES_ALL) && !self.options.is_shared {
            findings.warn(
                "target.copies",
                format!("on NATS {version}, a stream that mirrors or sources {} can miss messages", self.options.name),
                "Keep a sourcing stream on NATS 2.10.14 or later, and a mirror on 2.11.5 or later",
            );
        }
    }

    async fn check_replicas(&self, sequence: u64, findings: &mut Findings) {
        const CHECK: &str = "target.replicas";
        // Under any other retention a consumer decides what is kept.
        let Some(stream) = self.stream.as_ref().filter(|_| self.keeps_messages()) else { return };
        let name = &self.options.name;
        let count = stream.cached_info().config.num_replicas;
        if count < 2 {
            return;
        }
        let by_hand = "Compare the stream's last_seq on each server's /jsz?streams=true";
        match replicas::compare(stream, sequence, count).await {
            Ok(found) if !found.short.is_empty() => findings.warn(
                CHECK,
                format!(
                    "stream {name} lacks message {sequence} on {}. If such a server comes to lead, messages are lost",
                    Vec::from_iter(found.short).join(", ")
                ),
                format!(
                    "Unless it is only catching up, copy the leader's replica before any restart: nats stream edit \
                     {name} --replicas=1, then --replicas={count}"
                ),
            ),
            Ok(found) if found.whole.len() == count => {
                findings.pass(CHECK, format!("all {count} replicas of stream {name} reach message {sequence}"));
            }
            Ok(found) => {
                let message = format!("only {} of the {count} replicas of stream {name} answered", found.whole.len());
                findings.warn(CHECK, message, by_hand);
            }
            Err(cause) => {
                findings.warn(CHECK, format!("the replicas of stream {name} were not compared: {cause}"), by_hand);
            }
        }
    }
}

fn check_stream(Info { config, state, .. }: &Info, subjects: &str, findings: &mut Findings) {
    let name = &config.name;
    let own_stream = "Name a new stream in --target, and tidegate creates it as it should be";
    if config.sealed || config.no_ack {
        findings.block(CHECK, format!("stream {name} is sealed or does not acknowledge messages"), own_stream);
    }
    match config.retention {
        RetentionPolicy::Limits => {}
        RetentionPolicy::Interest if state.consumer_count == 0 => findings.warn(
            CHECK,
            format!("stream {name} has interest retention and no consumer, so it discards every message"),
            format!("nats consumer add {name}"),
        ),
        _ => findings.warn(CHECK, format!("stream {name} drops messages once consumed. {MAY_REPEAT}"), own_stream),
    }
    if config.storage == StorageType::Memory {
        findings.warn(CHECK, format!("stream {name} is kept in memory, so a restart of NATS is a gap"), own_stream);
    }
    if config.subjects.iter().any(|filter| !covers(subjects, filter)) {
        let message = format!(
            "stream {name} takes other subjects too. Delivery stays exactly once, but slows, and stops if others \
             publish without a pause"
        );
        findings.warn(CHECK, message, own_stream);
    }
    let is_at = |limit: i64, used: u64| u64::try_from(limit).is_ok_and(|limit| limit > 0 && used >= limit);
    let lift = format!("nats stream edit {name} --max-msgs=-1 --max-bytes=-1 --max-msgs-per-subject=-1");
    if config.discard == DiscardPolicy::New {
        if is_at(config.max_messages, state.messages) || is_at(config.max_bytes, state.bytes) {
            findings.block(CHECK, format!("stream {name} is full, and refuses new messages"), lift);
        }
    } else if config.max_messages > 0 || config.max_bytes > 0 || config.max_messages_per_subject > 0 {
        findings.warn(CHECK, format!("at its limits, stream {name} drops old messages, read or not"), lift);
    }
}
