"""Kafka Connect's `topic.creation.*` and `producer.override.*`."""

import json

from confluent_kafka.admin import ConfigResource, NewPartitions

from harness.brokers import KafkaReader
from harness.secured_kafka import SecuredKafka
from servers import wait_until


def prefixed(prefix, settings):
    return [f"{prefix}.{name}={value}" for name, value in settings.items()]


def layout(kafka, topic):
    """Its partitions, and the settings that are its own."""
    (described,) = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
    own = {name: entry.value for name, entry in described.result().items() if entry.source == 1}
    return len(kafka.admin.list_topics(timeout=30).topics[topic].partitions), own


def test_a_topic_gets_the_layout_of_its_first_group_and_the_position_keeps_its_own(db, pipe, kafka):
    tables = ["t", "log_a", "log_b", "log_old"]
    db(
        *(
            f"CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)"
            for table in tables
        )
    )
    creation = {
        "default.partitions": 5,
        "default.replication.factor": -1,
        "default.cleanup.policy": "compact,delete",
        "groups": "logs,late",
        "logs.include": r".*\.log_a,.*\.log_[a-z]{3,9}",
        "logs.exclude": ".*old",
        "logs.partitions": 2,
        "logs.replication.factor": 1,
        "logs.retention.ms": 7776000000,
        "late.include": r".*\.log_[ab]",
        "late.compression.type": "gzip",
    }
    pipe.drain(id=kafka.prefix, target=f"kafka://{kafka.address}", set=prefixed("topic.creation", creation))
    assert [layout(kafka, f"{kafka.prefix}.public.{table}") for table in tables] == [
        (5, {"cleanup.policy": "compact,delete"}),
        (2, {"retention.ms": "7776000000"}),
        (5, {"compression.type": "gzip"}),
        (5, {"cleanup.policy": "compact,delete"}),
    ]
    assert layout(kafka, f"_tidegate.{kafka.prefix}") == (1, {"cleanup.policy": "compact"})
    assert len(kafka.records()) == len(tables)


def test_the_url_comes_before_the_properties_and_creation_can_be_turned_off(db, pipe, kafka):
    creation = {"partitions": 5, "replication.factor": 3, "retention.ms": 1000000, "segment.ms": 600000}
    pipe = pipe.but(id=kafka.prefix, set=prefixed("topic.creation.default", creation))
    db("INSERT INTO t VALUES (1)")
    assert "replication.factor" in pipe.refused(target=f"kafka://{kafka.address}")
    pipe.drain(target=f"kafka://{kafka.address}?partitions=2&replicas=1&retention=1d")
    assert layout(kafka, f"{kafka.prefix}.public.t") == (2, {"retention.ms": "86400000", "segment.ms": "600000"})
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)")
    pipe.drain(target=f"kafka://{kafka.address}", set=[*pipe.options["set"], "topic.creation.enable=false"])
    assert layout(kafka, f"{kafka.prefix}.public.u") == (1, {})


def test_a_setting_that_the_broker_refuses_is_named_and_loses_nothing(db, pipe, kafka):
    db("INSERT INTO t VALUES (1)")
    assert "retension.ms=5" in pipe.refused(set="topic.creation.default.retension.ms=5", **kafka.options)
    pipe.drain(**kafka.options)
    assert [key for _, key in kafka.changes()] == [1]


def test_an_outbox_row_chooses_its_partition_and_time_and_waits_for_a_partition_that_is_missing(db, pipe, kafka):
    columns = "aggregatetype text, aggregateid text, payload text, part int, at timestamp"
    db(f"CREATE TABLE outbox (id int PRIMARY KEY, {columns})")
    router = {
        "type": "io.debezium.transforms.outbox.EventRouter",
        "route.topic.replacement": kafka.prefix + ".${routedByValue}",
        "table.field.event.timestamp": "at",
        "table.fields.additional.placement": "part:partition",
    }
    pipe = pipe.but(tables="outbox", set=["transforms=outbox", *prefixed("transforms.outbox", router)], **kafka.options)
    pipe.drain()
    earlier = "date_trunc('second', now()) - interval '1 hour'"
    db(f"INSERT INTO outbox SELECT n, 'order', 'same', 'x', n, {earlier} FROM generate_series(1, 3) n")
    topic = f"{kafka.prefix}.order"
    assert f"partition 3 of topic {topic}, which has 3" in pipe.refused()
    kafka.admin.create_partitions([NewPartitions(topic, 4)])[topic].result()
    wait_until(lambda: len(kafka.ends("read_committed")) == 4, "the topic has a new partition")
    pipe.drain()
    at = db.value("SELECT (extract(epoch FROM at) * 1000)::int8 FROM outbox")
    assert sorted((m.partition(), m.timestamp()[1]) for m in kafka.each_message()) == [(1, at), (2, at), (3, at)]


def test_every_setting_that_cannot_be_used_is_listed_without_its_secret(pipe, kafka):
    overrides = {
        "partitioner.class": "com.example.ByRegion",
        "interceptor.classes": "com.example.Audit",
        "ssl.truststore.location": "trust.jks",
        "sasl.jaas.config": 'com.example.VaultLoginModule required password="hunter2";',
        "lingerms": 5,
    }
    wrong = [*prefixed("producer.override", overrides), "topic.creation.default.partitions=0"]
    done = pipe.attempt("drain", set=wrong, **kafka.options)
    assert done.returncode == 2 and "hunter2" not in done.stderr and "ssl.ca.location" in done.stderr
    assert all(setting.split("=")[0] in done.stderr for setting in wrong), done.stderr


def test_javas_settings_log_in_and_compress(db, pipe, scratch, name):
    with SecuredKafka(scratch()) as broker:
        broker.allow("TRANSACTIONAL_ID", f"tidegate.{name}.", "WRITE")
        broker.allow("TOPIC", f"_tidegate.{name}", "CREATE", "WRITE", "READ")
        broker.allow("TOPIC", f"{name}.", "CREATE", "WRITE")
        module = "org.apache.kafka.common.security.scram.ScramLoginModule"
        overrides = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.jaas.config": f'{module} required username="me" password="s3cret";',
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": broker.authority,
            "compression.type": "gzip",
            "linger.ms": 50,
            "batch.size": 32768,
            "max.request.size": 20_000_000,
            "acks": 1,
            "enable.idempotence": "false",
            "buffer.memory": 1,
        }
        db("INSERT INTO t VALUES (1, repeat('plain text ', 5000))")
        pipe = pipe.but(id=name, target=f"kafka://{broker.secured_address}")
        pipe.drain(set=prefixed("producer.override", overrides))
        (record,) = KafkaReader(broker.address, name).records()
        (segment,) = broker.folder.rglob(f"{name}.public.t-0/*.log")
        assert 0 < segment.stat().st_size < len(json.dumps(record.value)) / 10
