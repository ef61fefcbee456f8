//! Librarian's Kafka URLs.

use tidegate_events::{BrokerUrl, KafkaUrl};

/// Its partitioner keeps each key in the partition where it is.
const DEFAULTS: [(&str, &str); 3] =
    [("client.id", "librarian-replicator"), ("compression.type", "snappy"), ("partitioner", "consistent_random")];

/// Leaves out the settings that would weaken delivery. The error says what is wrong with it.
pub fn kafka_url(text: &str) -> Result<KafkaUrl, String> {
    let mut url = BrokerUrl::parse(text)?;
    if url.name.is_none() {
        return Err("Librarian's events go to one topic; write it as kafka://brokers/topic".into());
    }
    url.parameters.retain(|name, _| !KafkaUrl::is_fixed(name));
    for (name, value) in DEFAULTS {
        url.parameters.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }
    KafkaUrl::new(url)
}
