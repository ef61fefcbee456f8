"""Debezium's `snapshot.mode`, and the properties that go with it."""

import itertools

import pytest

from harness.doctor import diagnose
from harness.documents import alone, printed
from servers import Mongo, wait_until


@pytest.fixture
def in_mode(db, pipe, nats):
    db("INSERT INTO t VALUES (1, 'a')")
    nats.create(allow_atomic=True)
    return lambda mode, *more: pipe.but(set=[f"snapshot.mode={mode}", *more], **nats.options)


def slots(db):
    return db.value("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")


@pytest.mark.parametrize(("mode", "loaded"), [("exported", [("R", 1)]), ("no_data", []), ("schema_only", [])])
def test_a_mode_decides_on_the_first_load(db, in_mode, nats, mode, loaded):
    in_mode(mode).drain()
    db("INSERT INTO t VALUES (2)")
    in_mode(mode).drain()
    assert nats.changes() == [*loaded, ("I", 2)]


def test_only_the_listed_tables_are_loaded_and_all_are_streamed(db, in_mode, nats):
    db("CREATE TABLE users (id int PRIMARY KEY)", "INSERT INTO users VALUES (7)")
    pipe = in_mode("initial", r"snapshot.include.collection.list=PUBLIC\.us.*")
    pipe.drain()
    db("INSERT INTO t VALUES (2)")
    pipe.drain()
    assert nats.changes() == [("R", 7), ("I", 2)]


def test_what_cannot_be_done_is_refused_by_name(tidegate):
    overrides = ["snapshot.select.statement.overrides", "snapshot.collection.filter.overrides"]
    for mode, reason in [("custom", "Java class"), ("recovery", "history"), ("configuration_based", "nothing")]:
        given = [f"snapshot.mode={mode}", f"{overrides[0]}.a.b=SELECT 1", *(f"{name}=a.b" for name in overrides)]
        errors = tidegate.attempt("config", target="stdout", set=given).stderr
        assert all(text in errors for text in ["3 properties", reason, *overrides]), errors


def test_initial_only_loads_then_gives_up_its_slot(db, in_mode, nats):
    pipe = in_mode("initial_only")
    assert pipe.run("run")["snapshot_rows"] == 1
    db("INSERT INTO t VALUES (2)")
    report = pipe.drain()
    assert (report["status"], nats.changes(), slots(db)) == ("caught_up", [("R", 1)], 0)
    assert "no changes are delivered" in report["warnings"][0]
    assert (pipe.run("status")["health"]["state"], diagnose(pipe)) == ("healthy", {})
    assert "ended with its load" in pipe.refused("resync", "t", yes=True)
    assert "no longer exists" in in_mode("initial").refused()
    assert (pipe.run("resync", yes=True)["snapshot_rows"], slots(db)) == (2, 0)


def test_initial_only_waits_for_a_locked_table_and_names_those_that_it_skips(db, in_mode, nats):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (7)", "CREATE TABLE keyless (id int)")
    pipe, holder = in_mode("initial_only"), db.begin("LOCK TABLE u IN SHARE MODE")
    assert (pipe.drain()["status"], slots(db)) == ("more", 1)
    holder.execute("COMMIT")
    assert "are not loaded: public.keyless" in " ".join(pipe.drain()["warnings"])
    assert (nats.changes(), slots(db)) == ([("R", 1), ("R", 7)], 0)


def test_initial_only_killed_at_each_step_loads_once_and_leaves_no_slot(db, in_mode, nats, disk_faults):
    for step in itertools.count():
        pipe = in_mode("initial_only", f"topic.prefix={nats.prefix}.{step}")
        pipe = pipe.but(id=f"p{step}", target=f"nats://{nats.address}/{nats.prefix}")
        window = pipe.but(disk_faults(DISK_KILL_AT=step)).attempt("drain", lease="150ms")
        pipe.catch_up()
        assert (nats.changes(), slots(db)) == ([("R", 1)] * (step + 1), 0)
        if window.returncode == 0:
            break
    assert step >= 5


def test_initial_only_delivers_no_later_document(mongo, tidegate):
    mongo.insert([1], "a")
    pipe = tidegate.but(source=mongo.url(), set="snapshot.mode=initial_only")
    assert len(printed(pipe)[0]) == 1
    mongo.insert([2], "b")
    assert printed(pipe)[0] == []


def test_always_loads_at_each_start_of_run_and_in_no_drain(db, in_mode, nats):
    pipe = in_mode("always")
    for starts in [1, 2]:
        running = pipe.spawn("run")
        wait_until(lambda: len(nats.changes()) >= starts, "the table is loaded")  # noqa: B023
        running.terminate()
        assert running.wait() == 0
        pipe.drain()
        assert nats.changes() == [("R", 1)] * starts


def test_when_needed_loads_again_after_a_gap_and_says_so(db, in_mode, nats):
    pipe = in_mode("when_needed")
    pipe.drain()
    db("SELECT pg_drop_replication_slot('s')", "INSERT INTO t VALUES (2)")
    report = pipe.drain()
    assert report["status"] == "caught_up" and "CHANGES WERE LOST" in report["warnings"][0]
    db("INSERT INTO t VALUES (3)")
    assert "warnings" not in pipe.drain()
    assert nats.changes() == [("R", 1), ("R", 1), ("R", 2), ("I", 3)]
    assert pipe.run("status")["recent_errors"][0]["code"] == "postgres.slot_missing"


def test_when_needed_killed_at_each_step_of_its_resync_loses_no_row(db, in_mode, nats, disk_faults):
    pipe = in_mode("when_needed")
    pipe.drain()
    for step in itertools.count():
        db("SELECT pg_drop_replication_slot('s')", f"UPDATE t SET v = '{step}'")
        window = pipe.but(disk_faults(DISK_KILL_AT=step)).attempt("drain", lease="150ms")
        pipe.catch_up()
        assert nats.changes("v")[1:] == [("R", str(number)) for number in range(step + 1)]
        if window.returncode == 0:
            break
    assert step >= 5


def test_when_needed_loads_again_when_the_oplog_has_rolled_over(scratch, tidegate):
    small = ["--oplogSize", "1", "--syncdelay", "1", "--setParameter", "minSnapshotHistoryWindowInSeconds=0"]
    with Mongo(scratch(), None, *small) as server:
        mongo = alone(server)
        pipe = tidegate.but(source=mongo.url(), tables="t", set="snapshot.mode=when_needed")
        mongo.app.t.insert_one({"_id": 1})
        printed(pipe)
        mongo.app.t.insert_one({"_id": 2})
        oplog = mongo.client.local.oplog.rs
        end = oplog.find_one(sort=[("$natural", -1)])["ts"]

        def has_rolled():
            mongo.app.busy.insert_one({"pad": "x" * 100_000})
            return oplog.find_one()["ts"] > end

        wait_until(has_rolled, "the oplog has rolled over")
        records, report = printed(pipe)
    assert [(record["value"]["op"], record["key"]["id"]) for record in records] == [("r", "1"), ("r", "2")]
    assert "CHANGES WERE LOST: the oplog" in report["warnings"][0]


def test_when_needed_takes_another_database_for_a_mistake(db, in_mode, nats):
    pipe = in_mode("when_needed")
    pipe.drain()
    assert "another source" in pipe.refused(source=db.url().replace(db.name, "postgres"))
    assert (pipe.drain()["snapshot_rows"], slots(db)) == (0, 1)


def test_when_needed_does_not_overrule_a_resync_without_load(db, in_mode, nats):
    pipe = in_mode("when_needed")
    pipe.drain()
    db("SELECT pg_drop_replication_slot('s')")
    pipe.run("resync", skip_load=True, yes=True)
    assert nats.changes() == [("R", 1)]
