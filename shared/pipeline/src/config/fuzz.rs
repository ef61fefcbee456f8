//! Damaged configuration files of every format, and the addresses and secrets in them. Nothing here connects.

use futures_util::FutureExt;
use tidegate_fuzz::{Fuzz, allocated_by};

use super::load::{load, load_archive};
use crate::connectors::parse_target;
use crate::options::{CatalogAddress, CheckpointAddress, Options, Reference};

/// YAML's events and values take hundreds of bytes each, and a file is read more than once.
const BYTES_PER_BYTE: usize = 3_000;

const NATIVE: &str = "\
x-shared: &shared [orders, 'audit.*']
source: postgres://me:${UNSET_IN_TESTS:-pw}@db:5432/app?slot=s
target: stdout
checkpoint: a$${b}
tables: {include: *shared, exclude: [tmp_*], tags: {pii: [users]}, policy: {pii: exclude}}
snapshot: {default: never, orders: initial}
columns: {public.users.ssn: mask}
window: 1m 30s
lease: 500ms
flush_rows: 1_000
flush_bytes: 1.5MiB
workers: 4
keep_changes: 7d
listen: 127.0.0.1:9464
set: {decimal.handling.mode: string}
";
const PG_CDC: &str = "\
x-place: &place {region: us-east-1}
source: {postgres: {url: \"host=db user=me password='a$ b' dbname=app\", schemas: [public]}}
storage: {<<: *place, type: s3, bucket: lake, prefix: cdc/}
replication: {slot: s, publication: p}
flush: {interval_sec: 10, max_rows: 1000}
tables: {exclude: ['*tmp?'], tags: {pii: [public.users]}, policy: {pii: exclude}}
catalog: {type: glue, database: d}
";
#[cfg(all(feature = "mongo", feature = "nats"))]
const CONNECTOR: &str = "\
connector:
  mongo: {uri: 'mongodb://db:27017/?replicaSet=rs0'}
  nats: {url: 'nats://me:pw@a:4222, b:4222'}
  server: {addr: ':8080'}
  collections:
    - {dbName: app, collName: a, streamName: A, tokensCollCapped: true, tokensCollSizeInBytes: 4096}
    - {dbName: app, collName: b, changeStreamPreAndPostImages: true}
";
const ARCHIVER: &str = "\
archiver:
  source: {connection_string: 'postgres://me@db/app', schema: public, table: t}
  repository: {type: local, local: {path: out}}
  preserver:
    batch_size_num_records: 100
    parquet: {schema: [{name: n, type: INT64, converted_type: DECIMAL, precision: 10, scale: 2}]}
";
#[cfg(feature = "mongo")]
const DEBEZIUM_JSON: &str = r#"{"name": "a", "config": {
"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "database.hostname": "db,::1", "database.port": 1,
"database.user": "me", "database.dbname": "app", "database.server.name": "tg", "table.whitelist": "a\\.b{1,2},c",
"column.mask.with.2.chars": "a", "column.mask.hash.v2.MD5.with.salt.s": "b", "transforms": "o,r,f",
"transforms.o.type": "io.debezium.transforms.outbox.EventRouter", "transforms.o.table.fields.additional.placement": "a:header:b",
"transforms.r.type": "org.apache.kafka.connect.transforms.RegexRouter", "transforms.r.regex": "(?<n>.*)",
"transforms.r.replacement": "${n}\\$$1", "transforms.f.type": "io.confluent.connect.transforms.Filter$Value",
"transforms.f.filter.type": "include", "transforms.f.filter.condition": "$.a[?(@.b == 'c')]"}}"#;
#[cfg(feature = "mongo")]
const DEBEZIUM_SERVER: &str = r"
debezium.source.connector.class=io.debezium.connector.mongodb.MongoDbConnector
debezium.source.mongodb.connection.string=mongodb://me:${UNSET_IN_TESTS:pw}@db/logins?replicaSet=rs0
debezium.source.topic.prefix = t\u0067
debezium.source.field.renames=a.*.b.c:d,\
  a.b.c:e
debezium.format.value=avro
debezium.format.schema.registry.url=http://me:pw@registry:1,https://other
";

struct File(tempfile::NamedTempFile);

impl File {
    fn new() -> Self {
        Self(tempfile::NamedTempFile::new().unwrap())
    }

    fn holding(&self, text: &[u8]) -> Options {
        std::fs::write(self.0.path(), text).unwrap();
        Options::new().with("config", self.0.path().to_str().unwrap()).unwrap()
    }

    fn load(&self, text: &[u8]) -> Result<(), String> {
        let (configs, _) = load(self.holding(text)).now_or_never().unwrap().map_err(|error| error.to_string())?;
        configs.iter().for_each(|config| drop(config.in_force()));
        Ok(())
    }
}

#[test]
fn no_native_file_upsets_its_reader() {
    let file = File::new();
    Fuzz::new(1_000, [NATIVE]).allowing(BYTES_PER_BYTE).bytes(|text| file.load(text).is_ok());
}

#[test]
fn no_file_of_pg_cdc_upsets_its_reader() {
    let file = File::new();
    Fuzz::new(1_000, [PG_CDC]).allowing(BYTES_PER_BYTE).bytes(|text| file.load(text).is_ok());
}

#[test]
#[cfg(all(feature = "mongo", feature = "nats"))]
fn no_file_of_the_connector_upsets_its_reader() {
    let file = File::new();
    Fuzz::new(1_000, [CONNECTOR]).allowing(BYTES_PER_BYTE).bytes(|text| file.load(text).is_ok());
}

#[test]
#[cfg(feature = "mongo")]
fn no_file_of_debeziums_upsets_its_reader() {
    let file = File::new();
    Fuzz::new(1_000, [DEBEZIUM_JSON, DEBEZIUM_SERVER]).allowing(BYTES_PER_BYTE).bytes(|text| file.load(text).is_ok());
}

#[test]
fn no_file_of_the_archiver_upsets_its_reader() {
    let file = File::new();
    Fuzz::new(1_000, [ARCHIVER])
        .allowing(BYTES_PER_BYTE)
        .bytes(|text| load_archive(file.holding(text)).now_or_never().unwrap().is_ok());
}

#[test]
fn a_file_that_stands_for_a_vast_one_is_refused_before_it_is_built() {
    let aliases = |name: &str, count| vec![format!("*{name}"); count].join(",");
    let long_text = format!("x-a: &a {}\ntables: [{}]", "t".repeat(20_000), aliases("a", 20_000));
    let long_lists = format!("x-a: &a !tag [{}]\nstorage: [{}]", "1,".repeat(10_000), aliases("a", 10_000));
    for text in [long_text, long_lists] {
        let (outcome, allocated) = allocated_by(|| File::new().load(text.as_bytes()));
        assert!(outcome.unwrap_err().contains("with its aliases spelt out, it is larger than 8 MiB"));
        assert!(allocated < 64 << 20, "{allocated}");
    }
    assert!(File::new().load(&vec![b'#'; (8 << 20) + 1]).unwrap_err().contains("it is larger than 8 MiB"));
}

#[test]
fn nesting_and_aliases_that_never_end_are_refused() {
    for value in ["[".repeat(200) + &"]".repeat(200), "&a [*a]".to_owned(), "&a {<<: *a}".to_owned()] {
        for key in ["tables", "storage"] {
            let error = File::new().load(format!("{key}: {value}").as_bytes()).unwrap_err();
            assert!(error.contains("limit exceeded"), "{error}");
        }
    }
    assert!(File::new().load(&vec![b'['; 1 << 20]).unwrap_err().contains("nested over 1000 deep"));
}

#[test]
fn no_address_upsets_its_parser() {
    let addresses = [
        "s3://bucket/a/b?region=us-east-1&endpoint=http://127.0.0.1:4566",
        "dynamodb://table",
        "glue://database?region=eu-west-1",
        "https://catalog.example.com/api?warehouse=w&namespace=a.b",
        "s3tables://arn:aws:s3tables:us-east-1:123456789012:bucket/lake?namespace=cdc",
        "~/lake",
        #[cfg(feature = "kafka")]
        "kafka://me:p%2Fw@a:9092,[::1]:9093/topic?partitions=3&retention=30d&linger.ms=5",
        #[cfg(feature = "nats")]
        "nats://token@a:4222,b/stream?replicas=3&retention=1h30m&tls=true",
    ];
    Fuzz::new(10_000, addresses).text(|text| {
        let catalog = Options::new().with("catalog", text).is_ok_and(|options| CatalogAddress::of(&options).is_ok());
        parse_target(text).is_ok() | CheckpointAddress::parse(text).is_ok() | catalog
    });
}

#[test]
fn no_secret_upsets_its_parser() {
    let secrets = [
        r#"secretsmanager://a?slot=s {"engine":"postgres","host":"::1","port":5432,"username":"me","password":"p@"}"#,
        "postgres://me@db/app?password_from=file%3A%2F%2Fpw&slot=s p@ss\n",
        "file://url?tls=true mongodb://me:pw@db/app?tls=false",
    ];
    Fuzz::new(5_000, secrets).text(|text| {
        let (address, content) = text.split_once(' ').unwrap_or((text, ""));
        Reference::find(address).is_ok_and(|found| found.is_some_and(|found| found.complete(content).is_ok()))
    });
}
