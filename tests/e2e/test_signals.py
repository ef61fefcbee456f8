"""Snapshots that are asked for through Debezium's signal table."""

import itertools
import json

import pytest

from harness.documents import printed
from servers import wait_until

SIGNALS = "signal.data.collection=public.signals"


@pytest.fixture
def send(db):
    db("CREATE TABLE signals (id varchar(42) PRIMARY KEY, type varchar(32) NOT NULL, data varchar(2048))")
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    numbers = itertools.count(1)

    def insert(*tables, kind="execute-snapshot", text=None, **data):
        text = text or json.dumps({"data-collections": tables} | data)
        db.connection.execute("INSERT INTO signals VALUES (%s, %s, %s)", [f"s{next(numbers)}", kind, text])

    return insert


@pytest.fixture
def pipeline(send, pipe, nats):
    nats.create(allow_atomic=True)
    return pipe.but(set=[SIGNALS, "snapshot.mode=no_data"], **nats.options)


def reads(target):
    """(table, id, source.snapshot) of each row that was loaded."""
    values = [record.value for record in target.records() if record.value["op"] == "r"]
    return [(value["source"]["table"], value["after"]["id"], value["source"]["snapshot"]) for value in values]


def test_a_signal_loads_the_tables_that_it_names_once(db, send, pipeline, nats):
    for table in ['"My.Table"', "other"]:
        db(f"CREATE TABLE {table} (id int PRIMARY KEY)", f"INSERT INTO {table} VALUES (7)")
    pipeline = pipeline.but(tables="t,other,public.My.Table")
    pipeline.drain()
    send(r"public\.[t]", '"public"."My.Table"')
    report = pipeline.drain()
    assert (report["status"], report.get("warnings"), pipeline.drain()["snapshot_rows"]) == ("caught_up", None, 0)
    assert reads(nats) == [("My.Table", 7, "incremental"), ("t", 1, "incremental"), ("t", 2, "incremental")]
    assert nats.changes()[0] == ("I", "s1")


def test_run_obeys_a_signal_for_a_table_that_has_just_been_published(db, send, pipeline, nats):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (7)", "CREATE PUBLICATION p FOR TABLE t, signals")
    pipeline.drain()
    pipeline.spawn("run")
    db.wait_until_streaming()
    db("ALTER PUBLICATION p ADD TABLE u")
    send("public.u", type="BLOCKING")
    wait_until(lambda: reads(nats), "the table is loaded")
    assert reads(nats) == [("u", 7, "last")]


@pytest.mark.parametrize(("broker", "stride"), [("nats", 1), ("kafka", 3)])
def test_a_killed_window_neither_loses_nor_repeats_a_signal(request, send, pipe, disk_faults, broker, stride):
    target = request.getfixturevalue(broker)
    pipeline = pipe.but(set=[SIGNALS, "snapshot.mode=no_data"], **target.options)
    pipeline.drain()
    for step in itertools.count():
        send("public.t")
        window = pipeline.but(disk_faults(DISK_KILL_AT=step * stride)).attempt("drain", lease="150ms")
        pipeline.catch_up()
        assert sorted(key for _, key, _ in reads(target)) == [1] * (step + 1) + [2] * (step + 1)
        if window.returncode == 0:
            break
    assert step * stride >= 5


def test_a_stop_ends_a_signalled_load_but_not_the_first_one(db, send, pipe, nats):
    db("INSERT INTO t SELECT generate_series(3, 3000)")
    pipeline = pipe.but(set=SIGNALS, **nats.options)

    def stop_in_mid_load():
        running = pipeline.spawn("run", max_rows_per_second=200)
        before = len(reads(nats))
        wait_until(lambda: len(reads(nats)) > before, "the load has begun")
        running.terminate()
        assert running.wait() == 0
        send(kind="stop-snapshot")
        return pipeline.drain()

    nats.create(allow_atomic=True)
    assert "did not stop the load of public.t" in stop_in_mid_load()["warnings"][0]
    assert len([row for row in reads(nats) if row[0] == "t"]) == 3000
    send("public.t")
    report = stop_in_mid_load()
    assert (report["status"], report["snapshot_rows"]) == ("caught_up", 0)
    send("public.t")
    assert pipeline.drain()["snapshot_rows"] == 3000


def test_what_a_signal_did_not_bring_about_is_reported(db, send, pipeline, nats):
    db("CREATE TABLE keyless AS SELECT 1 AS id", "ALTER TABLE keyless REPLICA IDENTITY FULL")
    pipeline.drain()
    send("public.t", **{"additional-conditions": [{"data-collection": "public.t", "filter": "id = 1"}]})
    send(text="{not json")
    send("public.missing")
    send("public.keyless")
    send(kind="pause-snapshot")
    send(kind="reboot")
    send(kind="snapshot-window-open", text='{"openWindowTimestamp": "2024-01-01T00:00:00Z"}')
    send(kind="log", message="hello")
    done = pipeline.attempt("drain")
    warnings = json.loads(done.stdout)["warnings"]
    reasons = ["additional conditions", "cannot be read", "matches no captured", "no key", "cannot pause", "`reboot`"]
    for number, (warning, reason) in enumerate(zip(warnings, reasons, strict=True), 1):
        assert f"`s{number}`" in warning and reason in warning
    assert "says: hello" in done.stderr and reads(nats) == []
    send("public.keyless", type="blocking")
    report = pipeline.drain()
    assert report["snapshot_rows"] == 1 and "has no key" in report["warnings"][0]


def test_a_channel_or_a_table_that_is_not_read_is_reported(send, pipeline, nats):
    assert "public.typo is not captured" in pipeline.drain(set="signal.data.collection=public.typo")["warnings"][0]
    send("public.t")
    loaded = len(reads(nats))
    pipeline.drain(set=[SIGNALS, "signal.enabled.channels=kafka", "signal.kafka.topic=signals"])
    assert len(reads(nats)) == loaded


def test_a_document_signals_as_a_row_does(mongo, tidegate):
    mongo.insert([1, 2], "a")
    pipe = tidegate.but(source=mongo.url(), tables="t", snapshot="never", set="signal.data.collection=app.signals")
    printed(pipe)
    data = {"data-collections": ["app.t"], "type": "incremental"}
    for form in [data, json.dumps(data)]:
        mongo.app.signals.insert_one({"type": "execute-snapshot", "data": form})
        records, _ = printed(pipe)
        sent = [(record["value"]["op"], record["value"]["source"]["collection"]) for record in records]
        assert sent == [("c", "signals"), ("r", "t"), ("r", "t")]
    assert printed(pipe)[0] == []
