//! `producer.override.*`: the settings of Java's producer, as librdkafka's.
//!
//! No message from here repeats a value, which may be a password.

use std::collections::BTreeMap;
use std::fmt;

use regex_lite::Regex;

use crate::property_reader::Reader;

const PREFIX: &str = "producer.override.";

/// They mean the same to both.
const SHARED: [&str; 6] =
    ["client.id", "compression.type", "linger.ms", "sasl.mechanism", "security.protocol", "ssl.key.password"];

/// How their names start. The guarantee fixes the first row, and the rest only tune Java's client.
#[rustfmt::skip]
const IGNORED: [&str; 28] = [
    "acks", "enable.idempotence", "max.in.flight.", "retries", "transaction.", "transactional.id",
    "buffer.memory", "client.dns.lookup", "compression.", "connections.max.idle.ms", "delivery.timeout.ms",
    "enable.metrics.push", "max.block.ms", "metadata.", "metric.", "metrics.", "partitioner.adaptive.",
    "partitioner.availability.", "receive.buffer.bytes", "reconnect.backoff.", "request.timeout.ms", "retry.backoff.",
    "sasl.client.callback.handler.class", "send.buffer.bytes", "socket.connection.setup.", "ssl.enabled.protocols",
    "ssl.protocol", "ssl.provider",
];

#[derive(Clone, Default)]
pub struct ProducerSettings(pub BTreeMap<String, String>);

impl fmt::Debug for ProducerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl ProducerSettings {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let given: BTreeMap<_, _> = reader.all_under(PREFIX).into_iter().collect();
        let mut settings = BTreeMap::new();
        for (name, value) in &given {
            if name == "bootstrap.servers" {
                reader.warn(format!("{PREFIX}{name} has no effect: events go to the brokers in --target"));
            } else if let Some(pairs) = reader.check(&format!("{PREFIX}{name}"), translate(name, value.trim(), &given))
            {
                settings.extend(pairs.into_iter().map(|(name, value)| (name.to_owned(), value)));
            }
        }
        Self(settings)
    }
}

type Pairs<'a> = Vec<(&'a str, String)>;

fn translate<'a>(name: &'a str, value: &str, given: &BTreeMap<String, String>) -> Result<Pairs<'a>, String> {
    let is_pem = |store: &str| given.get(&format!("ssl.{store}.type")).is_some_and(|kind| kind.trim() == "PEM");
    let bytes = |least: u32| match value.parse::<u32>() {
        Ok(bytes) => Ok(bytes.clamp(least, 1_000_000_000).to_string()),
        Err(_) => Err("it must be a number of bytes".to_owned()),
    };
    let as_is = |names: &[&'a str]| Ok(names.iter().map(|name| (*name, value.to_owned())).collect());
    match name {
        _ if value.contains('\0') => Err("it holds a NUL character".into()),
        "compression.type" if !["none", "gzip", "snappy", "lz4", "zstd"].contains(&value) => {
            Err("it must be none, gzip, snappy, lz4 or zstd".into())
        }
        "linger.ms" if value.parse::<u32>().is_err() => Err("it must be a number of milliseconds".into()),
        _ if SHARED.contains(&name) => as_is(&[name]),
        "batch.size" => Ok(vec![(name, bytes(1)?)]),
        "max.request.size" => Ok(vec![("message.max.bytes", bytes(1000)?)]),
        "sasl.jaas.config" => login(value),
        "ssl.endpoint.identification.algorithm" => {
            Ok(vec![(name, if value.is_empty() { "none" } else { "https" }.to_owned())])
        }
        "ssl.truststore.location" if is_pem("truststore") => as_is(&["ssl.ca.location"]),
        "ssl.keystore.location" if is_pem("keystore") => as_is(&["ssl.certificate.location", "ssl.key.location"]),
        "ssl.truststore.location" | "ssl.truststore.certificates" => Err(
            "tidegate reads no Java trust store. Export its certificates to a PEM file, and name that in --target as \
             ssl.ca.location instead"
                .into(),
        ),
        "ssl.keystore.location" | "ssl.keystore.key" | "ssl.keystore.certificate.chain" => Err(
            "tidegate reads no Java key store. Export it to PEM files, and name those in --target as \
             ssl.certificate.location and ssl.key.location instead"
                .into(),
        ),
        // A store is taken or refused by its location.
        "ssl.truststore.type" | "ssl.truststore.password" | "ssl.keystore.type" | "ssl.keystore.password" => as_is(&[]),
        "partitioner.class" | "interceptor.classes" if value.is_empty() => as_is(&[]),
        "partitioner.class" if value.ends_with(".internals.DefaultPartitioner") => as_is(&[]),
        "partitioner.ignore.keys" if value.eq_ignore_ascii_case("false") => as_is(&[]),
        "partitioner.class" | "partitioner.ignore.keys" => Err(
            "tidegate places each key as Java's default partitioner does. Leave this out, once consumers can bear keys \
             that move to other partitions"
                .into(),
        ),
        "key.serializer" | "value.serializer" if value.ends_with(".ByteArraySerializer") => as_is(&[]),
        "interceptor.classes" | "key.serializer" | "value.serializer" => {
            Err("tidegate runs no Java classes. Leave this out, and do their work in a transform or a consumer".into())
        }
        _ if IGNORED.iter().any(|start| name.starts_with(start)) => as_is(&[]),
        _ => Err("tidegate knows no such setting of Java's producer. One of librdkafka's goes in --target".into()),
    }
}

/// `com.example.SomeLoginModule required name="value" …;`
fn login(jaas: &str) -> Result<Pairs<'static>, String> {
    let module = jaas.split_whitespace().next().and_then(|class| class.rsplit('.').next());
    let options = options_of(jaas);
    match (module, options.get("username"), options.get("password")) {
        (Some("IAMLoginModule"), ..) if options.keys().any(|name| name != "awsDebugCreds") => Err(
            "tidegate signs with the usual AWS credentials. Leave the options out, and set AWS_PROFILE or AWS_ROLE_ARN"
                .into(),
        ),
        (Some("IAMLoginModule"), ..) => Ok(Vec::new()),
        (Some("PlainLoginModule" | "ScramLoginModule"), Some(user), Some(password)) if options.len() == 2 => {
            Ok(vec![("sasl.username", user.clone()), ("sasl.password", password.clone())])
        }
        _ => Err("tidegate supports PlainLoginModule and ScramLoginModule with only a username and a password, and \
                  MSK's IAMLoginModule"
            .into()),
    }
}

fn options_of(jaas: &str) -> BTreeMap<String, String> {
    let option =
        Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#).expect("a constant");
    let escape = Regex::new(r"\\(.)").expect("a constant");
    let pair = |found: regex_lite::Captures<'_>| {
        let value = found.iter().skip(2).flatten().next()?.as_str();
        Some((found[1].to_owned(), escape.replace_all(value, "$1").into_owned()))
    };
    option.captures_iter(jaas).filter_map(pair).collect()
}
