"""Setting a table or a pipeline aside, and going on from a new slot."""

import pytest

from harness.current import assert_compacts_to_the_source, from_source, from_view
from harness.database import Database
from servers import wait_until

ONLY_THE_CHECKPOINT = {"source": None, "target": None}


def states(pipe):
    return {table["table"]: table["state"] for table in pipe.run("status", **ONLY_THE_CHECKPOINT)["tables"]}


def test_a_paused_table_is_stale_until_it_is_resumed_and_reloaded(db, pipe, lake):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipe.drain()
    assert pipe.run("pause", "t", **ONLY_THE_CHECKPOINT)["tables"] == ["public.t"]
    old_rows = from_source(db)
    db("DELETE FROM t WHERE id = 1; INSERT INTO u VALUES (1)", "ALTER TABLE t ALTER v TYPE int USING 5")
    report = pipe.drain()
    assert (report["status"], report["changes"]) == ("caught_up", 1)
    assert "`tidegate resume public.t`" in report["skipped_tables"][0]["reason"]
    assert (states(pipe), lake.entry()["status"]) == ({"public.t": "paused", "public.u": "streaming"}, "stale")
    assert from_view(pipe) == old_rows
    assert "is paused" in pipe.refused("resync", "t", yes=True)

    pipe.run("resume", "t", **ONLY_THE_CHECKPOINT)
    assert pipe.drain()["snapshot_rows"] == 1
    assert lake.entry()["status"] == "active"
    assert_compacts_to_the_source(db, pipe, lake)


def test_pausing_a_table_frees_the_others_from_its_bad_row(db, pipe, nats):
    pipe = pipe.but(**nats.options)
    db("CREATE TABLE u (id int PRIMARY KEY)")
    pipe.drain()
    db("INSERT INTO t VALUES (1, repeat('x', 3000000))", "INSERT INTO u VALUES (7)")
    assert "public.t" in pipe.refused()
    pipe.run("pause", "t")
    db("UPDATE t SET v = 'small'")
    pipe.drain()
    pipe.run("resume", "t")
    pipe.drain()
    assert nats.changes() == [("I", 7), ("R", 1)]


def test_a_table_can_be_paused_in_mid_load(db, pipe, lake):
    db(
        "INSERT INTO t SELECT generate_series(1, 3000)",
        "CREATE TABLE u (id int PRIMARY KEY)",
        "INSERT INTO u VALUES (1)",
    )
    assert pipe.drain(max_rows_per_second=100, window="3s")["status"] == "more"
    pipe.run("pause", "t")
    assert pipe.drain()["snapshot_rows"] == 1
    assert "still being loaded" in pipe.refused("sql", "t")
    pipe.run("resume", "t")
    assert pipe.drain()["snapshot_rows"] == 3000
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize("on", ["pipe", "cloud"])
def test_a_paused_pipeline_reads_nothing_and_loses_nothing(request, db, on):
    pipe = request.getfixturevalue(on)
    pipe.drain()
    pipe.run("pause", **ONLY_THE_CHECKPOINT)
    db("INSERT INTO t VALUES (1)")
    confirmed = db.confirmed()
    assert (pipe.drain()["status"], pipe.run("status")["paused"], db.confirmed()) == ("paused", True, confirmed)
    assert "is paused" in pipe.refused("resync", yes=True)
    pipe.run("resume", **ONLY_THE_CHECKPOINT)
    assert pipe.drain()["changes"] == 1


def test_run_obeys_without_a_restart(db, pipe, lake):
    pipe.drain()
    running = pipe.spawn("run", flush_interval="1ms")
    db.wait_until_streaming()
    pipe.run("pause", "t")
    wait_until(lambda: lake.entry()["status"] == "stale", "the table is set aside")
    pipe.run("pause")
    wait_until(lambda: db.slot("active") == "false", "the pipeline has stopped reading")
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.run("resume", "t")
    pipe.run("resume")
    wait_until(lambda: lake.entry()["status"] == "active", "the table is back")
    assert running.poll() is None and from_view(pipe) == from_source(db)


def test_an_unknown_table_or_pipeline_is_refused(db, pipe):
    assert "has no pipeline" in pipe.refused("pause")
    pipe.drain()
    assert "does not capture a table named nope" in pipe.refused("pause", "nope", code=2)


def test_rows_deleted_during_a_gap_disappear_once_the_new_ones_are_complete(db, pipe, lake):
    db("INSERT INTO t SELECT generate_series(1, 3000)", "CREATE TABLE gone (id int PRIMARY KEY)")
    pipe.drain()
    old_rows = from_source(db)
    db("SELECT pg_drop_replication_slot('s')", "DELETE FROM t WHERE id % 2 = 0", "DROP TABLE gone")
    resync = pipe.spawn("resync", yes=True, max_rows_per_second=100, flush_rows=10)
    wait_until(lambda: lake.entry()["status"] == "reloading", "the load has begun")
    resync.terminate()
    resync.communicate()
    assert from_view(pipe) == old_rows
    pipe.catch_up()
    assert lake.entry("public.gone")["status"] == "dropped"
    assert_compacts_to_the_source(db, pipe, lake)


def test_skip_load_goes_on_from_a_restored_database_with_no_reload(db, pipe, lake, postgres):
    db("ALTER TABLE t DROP v, ADD w text", "INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    db("INSERT INTO t VALUES (2, 'b')")
    pipe.drain()
    db("SELECT pg_drop_replication_slot('s')")
    # As after a dump and a restore: the same rows, under other ids and column numbers.
    restored = Database(postgres)
    try:
        restored("CREATE TABLE t (id int PRIMARY KEY, w text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
        restored("CREATE TABLE new (id int PRIMARY KEY)", "INSERT INTO new VALUES (1)")
        pipe = pipe.but(source=restored.url())
        assert "--yes" in pipe.refused("resync", skip_load=True, code=2)
        assert pipe.run("resync", skip_load=True, yes=True)["snapshot_rows"] == 1
        restored("UPDATE t SET w = 'c' WHERE id = 1")
        assert pipe.drain()["snapshot_rows"] == 0
        assert_compacts_to_the_source(restored, pipe, lake)
    finally:
        restored.drop()


@pytest.mark.parametrize("source", ["db", "mongo"])
def test_skip_load_first_delivers_what_the_old_log_still_has(request, tidegate, nats, source):
    source = request.getfixturevalue(source)
    pipe = tidegate.but(source=source.url(), **nats.options)
    source.insert([1], "a")
    pipe.drain()
    source.insert([2], "b")
    pipe.run("resync", skip_load=True, yes=True)
    source.insert([3], "c")
    pipe.drain()
    assert source.delivered(nats) == [("R", 1, "a"), ("I", 2, "b"), ("I", 3, "c")]
    assert "cannot be used with" in pipe.refused("resync", "t", skip_load=True, code=2)
