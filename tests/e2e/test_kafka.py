"""What is particular to Kafka."""

import confluent_kafka
from confluent_kafka.admin import ConfigResource, NewTopic

from harness.doctor import diagnose


def settings(kafka, topic):
    (described,) = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in described.result().items()}


def test_a_key_change_is_a_delete_a_tombstone_and_a_create(db, pipe, kafka):
    pipe = pipe.but(id=kafka.prefix, target=f"kafka://{kafka.address}?partitions=1")
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    db("UPDATE t SET id = 2")
    pipe.drain()
    assert [(r.key["id"], r.value and r.value["op"], r.headers) for r in kafka.records()] == [
        (1, "r", {}),
        (1, "d", {"__debezium.newkey": {"id": 2}}),
        (1, None, {"__debezium.newkey": {"id": 2}}),
        (2, "c", {"__debezium.oldkey": {"id": 1}}),
    ]


def test_keys_go_where_javas_partitioner_puts_them(db, pipe, kafka):
    db("INSERT INTO t SELECT generate_series(1, 50)", "CREATE TABLE log AS SELECT generate_series(1, 50) n")
    pipe.drain(append_only="log", **kafka.options)
    keyed = [record for record in kafka.records() if record.key]
    assert [r.partition for r in keyed] == [confluent_kafka.murmur2(b'{"id":%d}' % r.key["id"], 3) for r in keyed]
    assert len(keyed) == 50 and {r.partition for r in kafka.records() if not r.key} == {0}


def test_topics_are_created_as_asked_and_existing_ones_are_left_alone(db, pipe, kafka):
    existing = f"{kafka.prefix}.public.t"
    kafka.admin.create_topics([NewTopic(existing, 2)])[existing].result()
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)", "INSERT INTO u VALUES (1)")
    pipe.drain(
        id=kafka.prefix, target=f"kafka://{kafka.address}?partitions=4&replicas=1&retention=2d&compression.type=zstd"
    )
    assert {name[-1]: len(topic.partitions) for name, topic in kafka.topics().items()} == {"t": 2, "u": 4}
    assert (
        settings(kafka, f"{kafka.prefix}.public.u")["retention.ms"]
        == "172800000"
        != settings(kafka, existing)["retention.ms"]
    )
    assert settings(kafka, f"_tidegate.{kafka.prefix}")["cleanup.policy"] == "compact"


def test_the_url_may_name_one_topic_for_all_tables(db, pipe, kafka):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)", "INSERT INTO u VALUES (1)")
    pipe.drain(id=f"other{kafka.prefix}", target=f"kafka://{kafka.address}/{kafka.prefix}")
    assert [(r.topic, r.value["source"]["table"]) for r in kafka.records()] == [
        (kafka.prefix, "t"),
        (kafka.prefix, "u"),
    ]


def test_a_deleted_position_topic_is_a_gap(db, pipe, kafka):
    pipe = pipe.but(**kafka.options)
    pipe.drain()
    (deleted,) = kafka.admin.delete_topics([f"_tidegate.{kafka.prefix}"]).values()
    deleted.result()
    assert "tidegate resync" in pipe.refused()


def test_debeziums_slot_is_taken_over_where_it_was_confirmed(db, tidegate, kafka):
    db("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    db("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')", "INSERT INTO t VALUES (1)")
    db("SELECT pg_replication_slot_advance('debezium', pg_current_wal_flush_lsn())", "INSERT INTO t VALUES (2)")
    source = db.url(slot="debezium", publication="dbz_publication")
    tidegate.drain(source=source, adopt=True, snapshot="never", **kafka.options)
    assert kafka.changes() == [("I", 2)]


def test_a_window_that_its_woken_predecessor_fences_starts_again(db, pipe, kafka):
    pipe = pipe.but(**kafka.options)
    pipe.drain()
    db("INSERT INTO t SELECT generate_series(1, 30000)")
    window = pipe.spawn("init")
    next(line for line in window.stderr if "created topic" in line and "public.t" in line)
    settings = {"bootstrap.servers": kafka.address, "transactional.id": f"tidegate.{kafka.prefix}", "log_level": 0}
    confluent_kafka.Producer(settings).init_transactions(30)
    assert window.wait() == 0, window.stderr.read()
    assert sorted(kafka.changes()) == [("I", key) for key in range(1, 30001)]


def create_topic(kafka, **config):
    topic = NewTopic(f"{kafka.prefix}.public.t", 1, 1, config={k.replace("_", "."): v for k, v in config.items()})
    kafka.admin.create_topics([topic])[topic.topic].result()


def test_batches_fit_a_topic_with_a_low_limit(db, pipe, kafka):
    create_topic(kafka, max_message_bytes="100000")
    pipe = pipe.but(**kafka.options)
    pipe.drain()
    db("INSERT INTO t SELECT n, repeat(md5(n::text), n % 50) FROM generate_series(1, 5000) n")
    pipe.catch_up()
    assert kafka.changes() == [("I", key) for key in range(1, 5001)]


def test_a_truncate_that_a_compacted_topic_refuses_is_foreseen_and_named(db, pipe, kafka):
    create_topic(kafka, cleanup_policy="compact")
    pipe = pipe.but(**kafka.options)
    pipe.drain()
    sending = pipe.but(set="skipped.operations=none")
    assert "truncate" in diagnose(sending, "warning")["target.topics"]["message"]
    assert "target.topics" not in diagnose(pipe, "warning")
    db("INSERT INTO t VALUES (1, 'innocent'); TRUNCATE t; INSERT INTO t VALUES (2)")
    error = sending.refused()
    assert "truncate" in error and "public.t" in error and '"id"' not in error
    pipe.drain(set="skipped.operations=t")
    assert kafka.changes() == [("I", 1), ("I", 2)]
