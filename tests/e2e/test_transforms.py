"""tidegate's own options for routing, flattening and the outbox, and transforms where Debezium cannot be the oracle."""

import json
import time

import pytest

from harness.printed import printed

OUTBOX = "CREATE TABLE outbox (id int {key}, aggregatetype text, aggregateid text, type text, payload json)"
ROUTER = ["transforms=outbox", "transforms.outbox.type=io.debezium.transforms.outbox.EventRouter"]
PAYLOAD = '{"total": 0.10000000000000000001,\n "note": null, "lines": [], "mixed": [1, "a"]}'


@pytest.fixture
def events(db, tidegate):
    return tidegate.but(source=db.url(), target="stdout", id="tg")


def chain(**transforms):
    """`--set` for transforms, each given as its class and its options."""
    properties = [f"transforms={','.join(transforms)}"]
    for alias, (kind, options) in transforms.items():
        properties += [f"transforms.{alias}.{name}={value}" for name, value in ({"type": kind} | options).items()]
    return properties


def parts(records, *names):
    return [tuple(record.get(name) for name in names) for record in records]


def send(number, kind="'order'", payload="{}"):
    insert = f"INSERT INTO outbox VALUES ({number}, {kind}, '{number % 3}', 'placed', '{payload}')"
    return f"{insert}; DELETE FROM outbox WHERE id = {number}"


def test_rows_are_flattened_and_routed(db, events):
    db("CREATE TABLE other (id int PRIMARY KEY)", "INSERT INTO other VALUES (7)")
    pipeline = events.but(flatten=True, route=["*=rest", "t,u=app.{schema}-{table}"])
    assert parts(printed(pipeline), "topic", "value") == [("rest", {"id": 7, "__deleted": "false"})]
    db("INSERT INTO t VALUES (1, 'a')", "DELETE FROM t")
    assert parts(printed(pipeline), "topic", "key", "value") == [
        ("app.public-t", {"id": 1}, {"id": 1, "v": "a", "__deleted": "false"}),
        ("app.public-t", {"id": 1}, {"id": 1, "v": None, "__deleted": "true"}),
        ("app.public-t", {"id": 1}, None),
    ]


def test_documents_are_flattened_and_an_outbox_document_is_its_message(mongo, tidegate):
    pipeline = tidegate.but(source=mongo.url(), target="stdout", id="tg", flatten=True, outbox="outbox")
    mongo.app.t.insert_one({"_id": 1, "sizes": [1, 2**40, None], "lines": [{"a": 1}, {"b": {"c": True}}]})
    mongo.app.t.update_one({}, {"$set": {"mixed": [1, "a"]}})
    mongo.app.create_collection("outbox")
    lines = [{"a": 1, "b": None}, {"a": None, "b": {"c": True}}]
    whole = {"_id": 1, "sizes": [1, 2**40, None], "lines": lines, "mixed": [1, "a"], "__deleted": False}
    assert parts(printed(pipeline), "key", "value") == [({"id": 1}, whole)]
    mongo.app.t.delete_one({})
    payload = {"note": None, "mixed": [1, "a"]}
    with mongo.connect() as session, session.start_transaction():
        message = {"_id": 5, "aggregatetype": "order", "aggregateid": "k", "payload": payload, "unused": [1, "a"]}
        mongo.app.outbox.insert_one(message, session=session)
        mongo.app.outbox.delete_one({}, session=session)
    assert parts(printed(pipeline), "topic", "key", "value") == [
        ("tg.app.t", {"id": 1}, {"__deleted": True, "_id": 1}),
        ("tg.app.t", {"id": 1}, None),
        ("outbox.event.order", "k", payload),
    ]


def test_an_outboxs_payload_arrives_as_it_was_written_from_a_row_or_a_logical_message(db, events):
    db(OUTBOX.format(key="PRIMARY KEY"))
    pipeline = events.but(outbox="outbox", outbox_messages="outbox")
    assert printed(pipeline) == []
    row = f'{{"id": "2", "aggregatetype": "order", "aggregateid": "1", "type": "placed", "payload": {PAYLOAD}}}'
    emit = "SELECT pg_logical_emit_message(true, '{}', '{}')".format
    db(send(1, payload=PAYLOAD), f"BEGIN; {emit('outbox', row)}; ROLLBACK", emit("outbox", row))
    db(emit("other", "text"), "INSERT INTO t VALUES (1, 'a')")
    records = printed(pipeline)
    message = ("outbox.event.order", "1", json.loads(PAYLOAD, parse_float=str))
    assert parts(records[:2], "topic", "key", "value") == [message, message]
    assert [record["headers"] for record in records[:2]] == [{"id": id, "type": "placed"} for id in (1, "2")]
    assert [record["topic"] for record in records[2:]] == ["tg.message", "tg.public.t"]
    assert printed(pipeline) == []


@pytest.mark.parametrize("broker", ["kafka", "nats"])
def test_each_outbox_message_arrives_once_however_windows_are_killed(request, db, tidegate, broker):
    db(OUTBOX.format(key="PRIMARY KEY"))
    reader = request.getfixturevalue(broker)
    routed = f"transforms.outbox.route.topic.replacement={reader.prefix}.${{routedByValue}}"
    pipeline = tidegate.but(source=db.url(), **reader.options, set=[*ROUTER, routed], lease="50ms", flush_rows=20)
    pipeline.catch_up()
    for lot in range(6):
        db(*(send(number, f"'kind{number % 2}'") for number in range(lot * 200, lot * 200 + 200)))
        window = pipeline.take_over(linger="1m")
        time.sleep(0.08 * lot)
        window.kill()
        window.communicate()
    pipeline.catch_up()
    by_key = {}
    for record in reader.records():
        by_key.setdefault((record.topic, record.key), []).append(int(record.headers["id"]))
    assert by_key == {(f"{reader.prefix}.kind{n % 2}", str(n % 3)): list(range(n, 1200, 6)) for n in range(6)}


@pytest.mark.parametrize("options", [{"outbox": "outbox"}, {"set": ROUTER}], ids=["native", "router"])
def test_an_outbox_with_no_key_loses_no_message_to_its_first_load(db, events, options):
    db(OUTBOX.format(key=""), "ALTER TABLE outbox REPLICA IDENTITY FULL")
    db("CREATE PUBLICATION p FOR TABLE outbox", "SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    db(send(1))
    assert parts(printed(events.but(adopt=True, tables="outbox", **options)), "topic") == [("outbox.event.order",)]


def test_a_message_that_cannot_be_routed_stops_the_pipeline_and_is_not_lost(db, events):
    db(OUTBOX.format(key="PRIMARY KEY"))
    pipeline = events.but(set=ROUTER, tables="outbox")
    printed(pipeline)
    db(send(1, "NULL"), send(2, "'new order/é'"))
    error = pipeline.refused()
    assert "the transform `outbox` cannot take the event of public.outbox, key (id)=(1)" in error
    assert "`aggregatetype`, which names its topic, is null" in error
    assert "would be lost" in pipeline.refused(code=2, on_table_error="pause")
    corrected = printed(pipeline, set=[*ROUTER, "transforms.outbox.route.by.field=type"])
    assert parts(corrected, "topic", "key") == [("outbox.event.placed", "1"), ("outbox.event.placed", "2")]


@pytest.mark.parametrize(("value", "topic"), [("new order/é", "new_order__"), ("_tidegate.tg", None), ("..", None)])
def test_a_topic_that_a_row_names_is_legal_and_not_tidegates_own(db, events, value, topic):
    db(f"INSERT INTO t VALUES (1, '{value}')")
    pipeline = events.but(set=chain(flat=("io.debezium.transforms.ExtractNewRecordState", {"route.by.field": "v"})))
    if topic:
        assert parts(printed(pipeline), "topic") == [(topic,)]
    else:
        assert "public.t, key (id)=(1): its topic" in pipeline.refused()


def test_confluents_filter_and_extract_topic_follow_their_documentation(db, events):
    db("INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, 'skip'), (4, 'b')")
    confluent = "io.confluent.connect.transforms."
    present = {"filter.condition": "$.after.v", "filter.type": "include", "missing.or.null.behavior": "exclude"}
    transforms = chain(
        present=(f"{confluent}Filter$Value", present),
        flat=("io.debezium.transforms.ExtractNewRecordState", {}),
        wanted=(f"{confluent}Filter$Value", {"filter.condition": "$[?(@.v == 'skip')]", "filter.type": "exclude"}),
        topic=(f"{confluent}ExtractTopic$Value", {"field": "v"}),
    )
    assert parts(printed(events, set=transforms), "topic", "key") == [("a", {"id": 1}), ("b", {"id": 4})]


def test_a_rule_that_hides_nothing_is_warned_of(db, events):
    db("CREATE TABLE cards (id text PRIMARY KEY, pin int, owner text)", "INSERT INTO cards VALUES ('a', 1, 'b')")
    mask = chain(mask=("org.apache.kafka.connect.transforms.MaskField$Value", {"fields": "owner"}))
    log = events.attempt("drain", set=[*mask, "column.mask.with.3.chars=.*cards.(id|pin)"]).stderr
    for warning in ['"id" of public.cards is still in each key', '"pin" of public.cards is sent as', "`owner` of"]:
        assert warning in log


def test_the_placeholder_of_an_unchanged_value_is_not_hashed_or_cut(db, events):
    db("ALTER TABLE t ADD w text, ADD n int, ALTER v SET STORAGE EXTERNAL, ALTER w SET STORAGE EXTERNAL")
    db("INSERT INTO t VALUES (1, repeat('v', 9999), repeat('w', 9999))")
    pipeline = events.but(set=["column.mask.hash.MD5.with.salt.s=.*v", "column.truncate.to.2.chars=.*w"])
    assert printed(pipeline)[0]["value"]["after"]["w"] == "ww"
    printed(pipeline)
    db("UPDATE t SET n = 1")
    after = printed(pipeline)[0]["value"]["after"]
    assert after["v"] == after["w"] == "__debezium_unavailable_value"


def test_an_excluded_field_leaves_by_no_path_of_an_update(mongo, tidegate):
    mongo.app.t.insert_one({"_id": 1, "cards": [{"pin": "hunter2", "kind": "a"}], "user": {"pin": "hunter2"}})
    rules = "field.exclude.list=app.t.cards.pin,*.*.user.pin"
    pipeline = tidegate.but(source=mongo.url(), target="stdout", set=rules)
    records = printed(pipeline)
    for update in [
        {"$set": {"cards.0.pin": "hunter2a", "user.pin": {"deep": "hunter2"}}},
        {"$set": {"user.pin.deep": "hunter2b", "cards.1": {"pin": "hunter2", "kind": "b"}}},
        {"$set": {"cards": [{"pin": "hunter2", "kind": "c"}], "user": {"pin": "hunter2"}}},
    ]:
        mongo.app.t.update_one({}, update)
    records += printed(pipeline)
    assert len(records) == 4
    assert "hunter2" not in json.dumps(records)
    changed = [json.loads(record["value"]["updateDescription"]["updatedFields"]) for record in records[1:]]
    assert changed == [{}, {"cards.1": {"kind": "b"}}, {"cards": [{"kind": "c"}], "user": {}}]


def test_the_short_options_cover_partitions_and_warn_of_a_name_that_matches_nothing(db, events):
    db(OUTBOX.format(key="PRIMARY KEY") + " PARTITION BY RANGE (id)", "CREATE TABLE part PARTITION OF outbox DEFAULT")
    pipeline = events.but(tables="outbox", outbox="outbox,outbx")
    assert pipeline.drain()["warnings"] == ["--outbox names outbx, which matches no table"]
    db(send(1))
    assert parts(printed(pipeline), "topic") == [("outbox.event.order",)]


@pytest.mark.parametrize("leaving", ["DROP TABLE {}", "ALTER TABLE parted DETACH PARTITION {}"])
def test_a_partitions_changes_arrive_although_it_has_left_its_table(db, events, leaving):
    partition = "CREATE TABLE p{0} PARTITION OF parted FOR VALUES IN ({0})".format
    db("CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id)", partition(1), partition(2))
    pipeline = events.but(tables="parted")
    printed(pipeline)
    db(partition(3), "INSERT INTO parted VALUES (1), (2), (3)", leaving.format("p1"), leaving.format("p3"))
    assert parts(printed(pipeline), "topic") == [(f"tg.public.p{number}",) for number in (1, 2, 3)]


def test_a_malformed_message_does_not_hold_up_the_short_options(db, events):
    db(OUTBOX.format(key="PRIMARY KEY"))
    pipeline = events.but(outbox="outbox", outbox_messages="outbox")
    printed(pipeline)
    emit = "SELECT pg_logical_emit_message(true, 'outbox', '{}')".format
    db(send(1, "NULL"), emit("not JSON"), emit('{"aggregatetype": "order"}'))
    assert parts(printed(pipeline), "topic") == [("tg.public.outbox",), ("tg.message",), ("outbox.event.order",)]


def test_no_error_advises_pausing_an_outbox(db, events):
    db(OUTBOX.format(key="PRIMARY KEY"), "INSERT INTO outbox VALUES (1, 'order', '1', 'placed', '{}')")
    error = events.refused(outbox="outbox", set="value.converter=ByteArrayConverter")
    assert "Do not pause public.outbox" in error
    assert "tidegate pause" not in error


def test_objects_with_nothing_in_common_are_not_filled_with_nulls(db, events):
    payload = json.dumps({"lines": [{f"k{number}": 1} for number in range(500)]})
    db(OUTBOX.format(key="PRIMARY KEY"), f"INSERT INTO outbox VALUES (1, 'order', '1', 'placed', '{payload}')")
    records = printed(events, set=[*ROUTER, "transforms.outbox.table.expand.json.payload=true"])
    assert parts(records, "value") == [(payload,)]
