//! Finds replicas that lack messages and yet count as current.
//!
//! Only the leader answers for a stream. But a consumer with one replica is placed on any of the stream's servers, and
//! counts that server's own copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::stream::Stream;
use tidegate_core::with_causes;

/// Placement is random. Of three servers, one is missed about once in 50,000 times.
const PROBES_PER_REPLICA: usize = 10;
/// For a replica that is merely a moment behind.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Comparison {
    /// The servers that have the stream's last message, as of the start.
    pub whole: BTreeSet<String>,
    /// Those that were twice seen to lack it.
    pub short: BTreeSet<String>,
}

/// `sequence` is that of a message that the stream holds. The error is the cause.
pub async fn compare(stream: &Stream, sequence: u64, replicas: usize) -> Result<Comparison, String> {
    let mut whole = BTreeSet::new();
    let mut misses = BTreeMap::<String, u32>::new();
    for _ in 0..2 * replicas * PROBES_PER_REPLICA {
        let (server, pending) = probe(stream, sequence).await?;
        if pending > 0 {
            misses.remove(&server);
            whole.insert(server);
        } else if !whole.contains(&server) {
            let count = misses.entry(server).or_default();
            *count += 1;
            if *count == 1 {
                tokio::time::sleep(GRACE).await;
            }
        }
        if whole.len() + misses.values().filter(|&&count| count > 1).count() >= replicas {
            break;
        }
    }
    let short = misses.into_iter().filter(|(_, count)| *count > 1).map(|(server, _)| server).collect();
    Ok(Comparison { whole, short })
}

/// Some server, and how many messages it holds from `sequence` on. The consumer reads nothing.
async fn probe(stream: &Stream, sequence: u64) -> Result<(String, u64), String> {
    let config = pull::Config {
        description: Some("tidegate doctor".to_owned()),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: sequence },
        ack_policy: AckPolicy::Explicit,
        num_replicas: 1,
        memory_storage: true,
        inactive_threshold: Duration::from_secs(5),
        ..pull::Config::default()
    };
    let consumer = stream.create_consumer(config).await.map_err(|error| with_causes(&error))?;
    let info = consumer.cached_info();
    // Failing that, it expires.
    drop(stream.delete_consumer(&info.name).await);
    let server = info.cluster.as_ref().and_then(|cluster| cluster.leader.clone());
    Ok((server.ok_or("a consumer did not name its server")?, info.num_pending))
}
