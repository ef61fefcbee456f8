"""Debezium's heartbeat events, and the query that runs with each."""

import itertools
import random

import pytest

from harness.brokers import KafkaReader, per_key
from harness.documents import printed
from servers import wait_until

OFTEN = "heartbeat.interval.ms=20"
SELDOM = "heartbeat.interval.ms=3600000"


def is_heartbeat(record):
    return "heartbeat" in record.topic


def count_heartbeats(target):
    return sum(map(is_heartbeat, target.records()))


def test_each_idle_window_sends_debeziums_heartbeat(db, pipe, kafka):
    pipe = pipe.but(set=[SELDOM, "key.converter.schemas.enable=true", "value.converter.schemas.enable=true"])
    reports = [pipe.drain(**kafka.options) for _ in range(2)]
    assert [(report["status"], report["changes"]) for report in reports] == [("caught_up", 0)] * 2
    _, last = KafkaReader(kafka.address, f"__debezium-heartbeat.{kafka.prefix}").records()

    def schema(name, field, kind):
        fields = [{"type": kind, "optional": False, "field": field}]
        name = f"io.debezium.connector.common.{name}"
        return {"type": "struct", "fields": fields, "optional": False, "name": name, "version": 1}

    assert last.key == {
        "schema": schema("ServerNameKey", "serverName", "string"),
        "payload": {"serverName": kafka.prefix},
    }
    assert last.value["schema"] == schema("Heartbeat", "ts_ms", "int64") and last.value["payload"]["ts_ms"] > 1e12


def test_the_topic_can_be_named(db, pipe):
    for given, topic in [
        ("heartbeat.topics.prefix=old", "old.tidegate"),
        ("topic.heartbeat.prefix=new", "new.tidegate"),
        ("topic.heartbeat.name=whole", "whole"),
    ]:
        assert [record["topic"] for record in printed(pipe, set=[SELDOM, given])[0]] == [topic]
    assert printed(pipe, set="heartbeat.interval.ms=0")[0] == []


@pytest.mark.parametrize("broker", ["nats", "kafka"])
def test_windows_killed_among_heartbeats_lose_and_repeat_nothing(request, source, tidegate, broker):
    target, chance = request.getfixturevalue(broker), random.Random(3)
    given = [OFTEN, f"topic.heartbeat.prefix={target.prefix}-heartbeat"]
    pipeline = tidegate.but(source=source.url(), set=given, **target.options)
    pipeline.drain()
    with source.workload() as workload:
        for _ in range(3):
            before = count_heartbeats(target)
            window = pipeline.take_over(lease="300ms", linger="1m")
            wait_until(lambda: count_heartbeats(target) > before + 1, "heartbeats arrive")  # noqa: B023
            workload.wait_for(chance.randrange(30))
            window.kill()
            window.wait()
    pipeline.catch_up()
    assert per_key(source.delivered(target)) == per_key(workload.changes)


def test_no_heartbeat_falls_within_a_transaction_that_a_kill_has_cut(db, pipe, nats):
    nats.create()
    pipeline = pipe.but(set="heartbeat.interval.ms=1", **nats.options)
    pipeline.drain()
    before = nats.info().state.messages
    db.insert(range(3000), "x" * 3000)
    window = pipeline.spawn("drain", lease="300ms")
    wait_until(lambda: nats.info().state.messages > before + 10, "the transaction is arriving", pause=0.002)
    window.kill()
    window.wait()
    assert len(nats.changes()) < 3000
    pipeline.catch_up()
    assert nats.changes() == [("I", key) for key in range(3000)]
    assert [beats for beats, _ in itertools.groupby(nats.records(), is_heartbeat)] == [True, False, True]


def test_heartbeats_keep_a_loads_place(db, pipe, nats):
    nats.create(allow_atomic=True)
    db("INSERT INTO t SELECT generate_series(1, 2000)")
    pipeline = pipe.but(set=OFTEN, **nats.options)
    for _ in range(2):
        db("SELECT pg_logical_emit_message(true, 'moves', 'the log')")
        assert pipeline.drain(max_rows_per_second=200, window="2s")["status"] == "more"
    assert count_heartbeats(nats) > 0
    pipeline.catch_up()
    loaded = [record.key["id"] for record in nats.records() if record.value.get("op") == "r"]
    assert loaded == list(range(1, 2001))


def test_the_action_query_runs_with_the_roles_settings_and_lets_a_drain_end(db, pipe):
    db("CREATE TABLE beats (id serial PRIMARY KEY, seen text)", f"ALTER DATABASE {db.name} SET timezone = 'Asia/Tokyo'")
    query = "INSERT INTO beats (seen) VALUES (current_setting('timezone') || current_setting('app.mark'))"
    given = [f"heartbeat.action.query={query}", "database.initial.statements=SELECT 1; SET app.mark = ';;'"]
    assert "warnings" not in printed(pipe, set=[SELDOM, *given])[1]
    assert db("SELECT seen FROM beats") == [("Asia/Tokyo;",)]
    records, report = printed(pipe, set=[OFTEN, *given], linger="1s")
    assert report["status"] == "caught_up"
    assert len([record for record in records if record["topic"].endswith(".beats")]) > 1


def test_an_action_query_that_fails_or_waits_stops_no_change(db, pipe):
    db("CREATE TABLE beats (id int PRIMARY KEY)", "INSERT INTO beats VALUES (1)")
    printed(pipe)
    db.begin("SELECT FROM beats FOR UPDATE")
    for key, (query, cause) in enumerate([("TABLE absent", "does not exist"), ("DELETE FROM beats", "lock timeout")]):
        db.insert([key], "a")
        _, report = printed(pipe, set=[SELDOM, f"heartbeat.action.query={query}"])
        assert (report["status"], report["changes"]) == ("caught_up", 1)
        assert cause in report["warnings"][0]
