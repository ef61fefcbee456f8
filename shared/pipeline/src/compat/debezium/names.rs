//! Debezium's properties that tidegate does not read as they are: older names, tuning, and what it cannot do.

use tidegate_core::text::without_salt;
use tidegate_events::Review;

use super::connection::Kind;
use super::file::Config;

/// Each older name, with today's. `…whitelist` and `…blacklist` are renamed too.
const RENAMED: [(&str, &str); 3] = [
    ("database.server.name", "topic.prefix"),
    ("mongodb.name", "topic.prefix"),
    ("toasted.value.placeholder", "unavailable.value.placeholder"),
];

/// They change no message. One that ends in a dot stands for all that start so.
const TUNING: &str = "
    acks admin.override. behavior.on.null.values bootstrap.servers config.action.reload config.providers config.providers.
    connection.validation.timeout.ms connector.plugin.version consumer.override. cursor.max.await.time.ms
    cursor.oversize.handling.mode cursor.oversize.skip.threshold cursor.pipeline.order custom.metric.tags
    custom.sanitize.pattern database.history database.history. database.query.timeout.ms database.sslfactory
    database.tcpKeepAlive database.connectTimeout database.socketTimeout errors.deadletterqueue. errors.log. errors.max.retries
    errors.retry. exactly.once.support executor.shutdown.timeout.ms guardrail. include.schema.changes
    incremental.snapshot. internal. legacy.snapshot.max.threads lsn.flush.timeout. max.batch.size max.queue.size
    max.queue.size.in.bytes mongodb.connect.timeout.ms mongodb.connection.mode mongodb.heartbeat.frequency.ms
    mongodb.members.auto.discover mongodb.poll.interval.ms mongodb.poll.interval.sec mongodb.server.selection.timeout.ms
    mongodb.socket.timeout.ms connect.backoff. connect.max.attempts initial.sync.max.threads notification.sink.
    offset.flush. offset.mismatch.strategy offset.storage offset.storage. offsets.storage.topic openlineage. poll.interval.ms
    query.fetch.size queue.provider.type read.only retriable.restart.connector.wait.ms schema.history.internal
    schema.history.internal. schema.refresh.mode signal.consumer. signal.kafka. signal.file signal.poll.interval.ms slot.max.retries
    slot.retry.delay.ms snapshot.delay.ms snapshot.fetch.size snapshot.isolation.mode snapshot.lock.timeout.ms
    snapshot.locking.mode snapshot.max.threads snapshot.max.threads.multiplier snapshot.tables.order.by.row.count
    statistics.metrics.enabled status.update.interval.ms streaming.delay.ms table.ignore.builtin tasks.max tasks.max.enforce
    topic.cache.size transaction.boundary transaction.boundary. xmin.fetch.interval.ms";

/// They would change the messages. Each comes with the values that change nothing, and what is missing for the others.
const UNSUPPORTED: [(&str, &[&str], &str); 17] = [
    ("capture.start.op.time", &["-1"], "a start at a given time. Use --offsets"),
    ("column.propagate.source.type", &[], "the source's types in schemas"),
    ("converters", &[], "custom converters of columns, which are Java classes"),
    ("cursor.pipeline", &[], "stages of your own in the change stream"),
    ("datatype.propagate.source.type", &[], "the source's types in schemas"),
    ("include.schema.comments", &["false"], "comments in schemas"),
    ("mongodb.authentication.class", &["DefaultMongoDbAuthProvider"], "login classes. Give --source in its place"),
    (
        "mongodb.ssl.invalid.hostname.allowed",
        &["false"],
        "TLS that checks all but the host's name. Give --source in its place",
    ),
    ("notification.enabled.channels", &["log", "jmx"], "notifications in a topic. `tidegate status` shows each load"),
    ("post.processors", &[], "post processors, which are Java classes"),
    ("skip.messages.without.change", &["false"], "skipping of updates that change no column that is sent"),
    ("snapshot.query.mode", &["select_all"], "snapshot queries of your own"),
    ("source.struct.version", &["v2"], "the `source` block from before Debezium 0.10"),
    (
        "sourceinfo.struct.maker",
        &["PostgresSourceInfoStructMaker", "MongoDbSourceInfoStructMaker"],
        "a `source` block of your own",
    ),
    (
        "topic.naming.strategy",
        &["SchemaTopicNamingStrategy", "DefaultTopicNamingStrategy"],
        "other naming strategies. Use RegexRouter",
    ),
    ("transaction.metadata.factory", &["DefaultTransactionMetadataFactory"], "transaction metadata of your own"),
    ("transaction.topic", &[], "Debezium 1's name for it. Use topic.transaction"),
];

const MOVES_SLOT: &str = "tidegate always moves its slot past what the target holds";
const NEVER_SKIPS: &str = "tidegate skips no event. It stops at one that it cannot deliver, and names it";

/// They are taken with a warning, unless they have the value that is given here.
const DIFFERENT: [(&str, &str, &str); 6] = [
    ("errors.tolerance", "none", NEVER_SKIPS),
    ("event.converting.failure.handling.mode", "fail", NEVER_SKIPS),
    ("event.processing.failure.handling.mode", "fail", NEVER_SKIPS),
    ("flush.lsn.source", "true", MOVES_SLOT),
    ("lsn.flush.mode", "connector", MOVES_SLOT),
    ("include.unknown.datatypes", "false", "a type that Debezium does not know is sent as its text, and not as bytes"),
];

/// Removes the properties that change no message, and lists them.
pub fn take_tuning(config: &mut Config) -> Vec<String> {
    let is_tuning =
        |name: &str| TUNING.split_whitespace().any(|it| name == it || it.ends_with('.') && name.starts_with(it));
    config.extract_if(.., |name, _| is_tuning(name)).map(|(name, _)| name).collect()
}

/// Leaves only today's names, of what tidegate can do and this kind of connector reads.
pub fn update(config: &mut Config, kind: Kind, review: &mut Review) {
    rename(config);
    let of_the_other: &[&str] = match kind {
        Kind::Postgres => {
            &["database.include.", "database.exclude.", "collection.", "field.exclude.", "field.renames", "filters."]
        }
        Kind::Mongo => {
            &["schema.include.", "schema.exclude.", "table.", "column.", "message.", "slot.", "publication.", "plugin."]
        }
    };
    for (name, _) in config.extract_if(.., |name, _| of_the_other.iter().any(|start| name.starts_with(start))) {
        review.warnings.push(format!("{} is for another kind of connector, and is ignored", without_salt(&name)));
    }
    for (name, harmless, missing) in UNSUPPORTED {
        let is_harmless = |item: &str| {
            harmless.iter().any(|it| it.eq_ignore_ascii_case(item.trim().rsplit('.').next().unwrap_or_default()))
        };
        if config.remove(name).is_some_and(|value| !value.split(',').all(is_harmless)) {
            review.problems.push(format!("{name} is not supported: tidegate lacks {missing}"));
        }
    }
    for (name, usual, difference) in DIFFERENT {
        if let Some(value) = config.remove(name).filter(|value| !value.eq_ignore_ascii_case(usual)) {
            review.warnings.push(format!("{name}={value} has no effect: {difference}"));
        }
    }
}

/// Where a file has both names, today's stands.
fn rename(config: &mut Config) {
    let mut renamed = Vec::new();
    if !config.contains_key("topic.prefix") {
        // Debezium 1's default.
        renamed.push(("schema.name.adjustment.mode".to_owned(), "avro".to_owned()));
    }
    renamed.extend(RENAMED.into_iter().filter_map(|(old, new)| Some((new.to_owned(), config.remove(old)?))));
    for kind in ["schema", "table", "column", "database", "collection", "field"] {
        for (old, new) in [("whitelist", "include.list"), ("blacklist", "exclude.list")] {
            renamed.extend(config.remove(&format!("{kind}.{old}")).map(|value| (format!("{kind}.{new}"), value)));
        }
    }
    let switches = [
        ("sanitize.field.names", "true", "field.name.adjustment.mode", "avro"),
        ("truncate.handling.mode", "include", "skipped.operations", "none"),
    ];
    for (old, chosen, new, value) in switches {
        if config.remove(old).is_some_and(|given| given.eq_ignore_ascii_case(chosen)) {
            renamed.push((new.to_owned(), value.to_owned()));
        }
    }
    for (name, value) in renamed {
        config.entry(name).or_insert(value);
    }
}
