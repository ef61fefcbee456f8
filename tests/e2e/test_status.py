"""What `status` can say from the checkpoint alone, and what a source adds."""

import json
import sqlite3
from contextlib import closing

import pytest

from servers import wait_until


@pytest.fixture
def age(tmp_path):
    """Moves what the checkpoint knows of time into the past."""

    def by(seconds):
        with closing(sqlite3.connect(tmp_path / ".tidegate/state.db")) as store, store:
            body = json.loads(store.execute("SELECT document FROM checkpoints").fetchone()[0])
            for moment in ("reported_at", "current_as_of", "measured_at"):
                body["activity"][moment] -= seconds * 1000
            store.execute("UPDATE checkpoints SET document = ?", [json.dumps(body)])

    return by


def counts(status):
    return [(w["windows"], w["failures"], w["changes"], w["snapshot_rows"]) for w in status["recent_windows"]]


def test_windows_are_listed_with_idle_ones_together_and_changes_by_table(db, pipe, tidegate):
    db("CREATE TABLE u (id int PRIMARY KEY)", "CREATE TABLE w (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    pipe.drain()
    db("INSERT INTO t VALUES (2), (3); INSERT INTO u VALUES (1); DELETE FROM t WHERE id = 1")
    for _ in range(4):
        pipe.drain()
    status = tidegate.run("status")
    assert status["health"]["state"] == "healthy"
    assert counts(status) == [(1, 0, 0, 1), (1, 0, 4, 0), (3, 0, 0, 0)]
    assert [[recent["changes"] for recent in table["recent_changes"]] for table in status["tables"]] == [[3], [1], []]
    assert {table["lag_seconds"] for table in status["tables"]} == {status["lag"]["seconds"]}
    text = tidegate.attempt("status", json=None).stdout
    assert all(words in text for words in ("health      healthy", "lag         up to", "WAL kept", "ROWS LOADED"))


def test_a_pipeline_whose_windows_have_stopped_does_not_look_healthy(db, pipe, tidegate, age):
    pipe.drain()
    age(3600)
    db("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 20000) n")
    saved, live = tidegate.run("status"), pipe.run("status")
    assert saved["health"]["state"] == live["health"]["state"] == "stopped"
    assert saved["lag"]["seconds"] >= 3600 and saved["tables"][0]["lag_seconds"] >= 3600
    assert live["retained_wal_bytes"] >= live["lag"]["bytes"] > saved["lag"]["bytes"] + 1_000_000
    pipe.catch_up()
    status = tidegate.run("status")
    assert status["health"]["state"] == "healthy" and status["lag"]["seconds"] < 3600


def test_failing_windows_measure_the_log_and_their_error_outlasts_the_repair(db, pipe, tidegate, nats, age):
    pipe, tidegate = pipe.but(**nats.options), tidegate.but(id=nats.options["id"])
    db("CREATE TABLE t2 (id int PRIMARY KEY, v text)", "ALTER TABLE t2 ALTER v SET STORAGE EXTERNAL")
    pipe.drain()
    age(1000)
    db("INSERT INTO t2 VALUES (1, repeat('x', 3000000))")
    error = [pipe.refused() for _ in range(3)][-1].removeprefix("error: ")
    status = tidegate.run("status")
    assert (status["health"]["state"], status["last_error"]["message"]) == ("failing", error)
    assert status["lag"]["seconds"] >= 1000 and status["retained_wal_bytes"] >= status["lag"]["bytes"] > 3_000_000
    assert counts(status)[-1] == (3, 3, 0, 0)
    assert [bool(table["last_error"]) for table in status["tables"]] == [False, True]

    pipe.run("pause", "t2")
    pipe.drain()
    status = tidegate.run("status")
    assert (status["health"]["state"], status["stale_tables"], status["last_error"]) == ("degraded", 1, None)
    assert [past["message"][:100] for past in status["recent_errors"]] == [error[:100]]


def test_a_killed_run_shows_as_stopped_once_its_lease_ends(db, pipe, tidegate):
    pipe.drain()
    running = pipe.spawn("run", lease="1s", listen="off")
    db.wait_until_streaming()
    running.kill()
    wait_until(lambda: "was killed" in tidegate.run("status")["health"]["message"], "the lease ends")


def test_a_lost_slot_shows_before_any_window_has_met_it(db, pipe):
    pipe.drain()
    db("SELECT pg_drop_replication_slot('s')")
    health = pipe.run("status")["health"]
    assert health["state"] == "failing" and "tidegate resync" in health["message"]


def test_mongodb_has_oplog_left_in_place_of_bytes(mongo, tidegate):
    mongo.app.t.insert_one({"_id": 1})
    pipe = tidegate.but(source=mongo.url(), target="lake")
    pipe.drain()
    for status in (tidegate.run("status"), pipe.run("status")):
        assert status["oplog_seconds_left"] > 0 and status["lag"]["seconds"] >= 0
        assert status["retained_wal_bytes"] is status["lag"]["bytes"] is None


def test_the_checkpoint_item_is_small_when_idle_and_bounded_with_many_tables(db, cloud, aws, name):
    def item_bytes(pipeline="tidegate"):
        key = {"pipeline": {"S": pipeline}, "item": {"S": "checkpoint"}}
        item = aws.client("dynamodb").get_item(TableName=name, Key=key)["Item"]
        return sum(len(field) + len(text) for field, value in item.items() for text in value.values())

    for _ in range(5):
        cloud.drain()
    assert item_bytes() < 2048

    db(";".join(f"CREATE TABLE keyless_{n} (id int); CREATE TABLE t{n} (id int PRIMARY KEY)" for n in range(300)))
    cloud = cloud.but(catalog=None, target="stdout", id="many", source=db.url(slot="many", publication="many"))
    cloud.drain()
    db(";".join(f"INSERT INTO t{n} VALUES (1)" for n in range(300)))
    report = cloud.drain()
    assert (report["changes"], len(report["skipped_tables"])) == (300, 300)
    assert cloud.run("status")["skipped_tables"] == 300
    assert item_bytes("many") < 12_000
