"""tidegate takes over from Debezium on Kafka Connect, with the same file, while the application writes."""

import json
from collections import defaultdict, namedtuple

import pytest

from harness.brokers import per_key
from servers import Connect, wait_until

SNAPSHOT_IDS = range(-20, 0)
# `run` is the id that the process which sent it puts in a header. `change` is (operation, id, v), as in the workload.
Event = namedtuple("Event", "run partition change")


@pytest.fixture(scope="module")
def connect(scratch, kafka_address):
    with Connect(scratch(), kafka_address) as worker:
        yield worker


def postgres_settings(db):
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": str(db.server.port),
        "database.user": "postgres",
        "database.password": "postgres",
        "database.dbname": db.name,
        "slot.name": db.name,
    }


def mongo_settings(mongo):
    return {
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
        "mongodb.connection.string": f"{mongo.address}/?replicaSet=rs0",
        "collection.include.list": "app.t",
    }


def stored_position(connect, name, source, form):
    """In the unit of `source.log_end()`."""
    if form == "slot":
        slot = f"pg_replication_slots WHERE slot_name = '{source.name}'"
        return source.value(f"SELECT (confirmed_flush_lsn - '0/0')::int8 FROM {slot}")
    offset = next((entry["offset"] for entry in connect.offsets(name)["offsets"]), {})
    return offset["sec"] << 32 | max(offset["ord"], 0) if "sec" in offset else offset.get("lsn", 0)


def offsets_option(form, connect, name, kafka, folder):
    if form == "file":
        (folder / "offsets.json").write_text(json.dumps(connect.offsets(name)))
    topic = f"kafka://{kafka.address}/{connect.offsets_topic}"
    return {"rest": connect.url, "topic": topic, "file": "offsets.json", "slot": None}[form]


def as_event(message):
    key, value = (json.loads(part)["payload"] for part in (message.key(), message.value()))
    # MongoDB looks an updated document up later, when it may have changed again.
    row = (value.get("updateDescription") or {}).get("updatedFields") or value["after"]
    row = json.loads(row) if isinstance(row, str) else row
    operation = {"c": "I", "u": "U", "d": "D", "r": "R"}[value["op"]]
    run = dict(message.headers())["__debezium.context.runId"]
    return Event(run, message.partition(), (operation, int(key["id"]), row and row["v"]))


def consumed(kafka):
    return [as_event(message) for message in kafka.each_message() if message.value()]


def assert_nothing_is_missed(events, written):
    debezium = events[0].run
    before = [event.change for event in events if event.run == debezium]
    after = [event.change for event in events if event.run != debezium]
    assert sorted(key for operation, key, _ in before + after if operation == "R") == list(SNAPSHOT_IDS)
    before = [change for change in before if change[0] != "R"]
    heads, tails, due = per_key(before), per_key(after), per_key(written)
    assert heads.keys() | tails.keys() == due.keys(), "a row is missing, or was never written"
    assert heads.keys() & tails.keys(), "no row changed on both sides of the switch"
    for key, changes in due.items():
        head, tail = heads[key], tails[key]
        assert head == changes[: len(head)] and tail == changes[len(changes) - len(tail) :], key
        assert len(head) + len(tail) >= len(changes), f"a change of {key} is missing"
    # Debezium stores its position after it sends, so its last events may come again.
    repeated = len(before) + len(after) - len(written)
    assert repeated < len(before)


def assert_keys_stay_in_their_partitions(events):
    partitions = defaultdict(set)
    for event in events:
        partitions[event.change[1]].add(event.partition)
    assert {frozenset(found) for found in partitions.values()} == {frozenset([number]) for number in range(3)}


@pytest.mark.parametrize(
    ("kind", "form"),
    [("db", "rest"), ("db", "topic"), ("db", "slot"), ("mongo", "rest"), ("mongo", "file")],
)
def test_a_consumer_misses_nothing_across_the_switch(request, connect, kafka, tidegate, name, kind, form):
    source = request.getfixturevalue(kind)
    config = (mongo_settings if kind == "mongo" else postgres_settings)(source) | {
        "topic.prefix": kafka.prefix,
        "topic.creation.default.partitions": "3",
        "topic.creation.default.replication.factor": "1",
    }
    (tidegate.folder / "connector.json").write_text(json.dumps({"name": name, "config": config}))
    source.insert(SNAPSHOT_IDS, "loaded")
    connect.create_connector(name, config)
    request.addfinalizer(lambda: connect.delete_connector(name))
    connect.wait_until_running(name)
    wait_until(lambda: len(consumed(kafka)) == len(SNAPSHOT_IDS), "Debezium has sent its snapshot", pause=0.2)

    with source.workload() as workload:
        workload.wait_for(50)
        early = source.log_end()
        wait_until(
            lambda: stored_position(connect, name, source, form) > early, "Debezium stores its position", pause=0.2
        )
        connect.stop_connector(name)
        sent_by_debezium = len(consumed(kafka))
        workload.wait_for(50)
        offsets = offsets_option(form, connect, name, kafka, tidegate.folder)
        log = tidegate.folder / "log"
        with log.open("w") as output:
            options = {"config": "connector.json", "target": f"kafka://{kafka.address}", "offsets": offsets}
            process = tidegate.spawn("run", stdout=output, stderr=output, **options)

        def wait_for_tidegate(condition, what):
            wait_until(lambda: process.poll() is not None or condition(consumed(kafka)), what, pause=0.2)
            assert process.poll() is None, log.read_text()

        wait_for_tidegate(lambda events: len(events) > sent_by_debezium, "tidegate sends")
        workload.wait_for(50)
    last = ("I", 0, "last")
    source.insert([0], "last")
    wait_for_tidegate(lambda events: any(event.change == last for event in events), "tidegate has caught up")
    # A transaction's commit reaches its partitions one by one.
    wait_until(lambda: not kafka.has_open_transaction(), "all is committed")

    events = consumed(kafka)
    assert_nothing_is_missed(events, [*workload.changes, last])
    assert_keys_stay_in_their_partitions(events)
