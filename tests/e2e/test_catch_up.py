"""A backlog read in slices is the backlog that streaming gives, and the route leaves nothing behind."""

import itertools
import json
import os
import re
import signal

import pytest

from harness.binary import lsn
from harness.database import Database
from servers import wait_until

SLICE_SLOTS = "SELECT 1 FROM pg_replication_slots WHERE slot_name LIKE 'tidegate\\_slice\\_%'"
SMALL = "32kB"


@pytest.fixture
def sliced(db, pipe):
    """A pipeline for which a few transactions are a backlog, and that has been set up."""
    pipeline = pipe.but(source=db.url(catch_up=SMALL), log_level="debug")
    pipeline.drain()
    return pipeline


def write_backlog(db, first=0, count=20_000):
    """Returns the changes that it makes. The checkpoint lets `restart_lsn` follow, as time would."""
    db(*(f"INSERT INTO t SELECT generate_series({n}, {n + 199}), 'x'" for n in range(first, first + count, 200)))
    db("CHECKPOINT")
    return [("I", n) for n in range(first, first + count)]


def drain(pipeline, **options):
    """What a window printed, and what it logged."""
    done = pipeline.attempt("drain", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def slices_in(log):
    """The number of messages in each."""
    return [int(count) for count in re.findall(r"read a slice of (\d+) messages", log)]


def timeless(events):
    """Without the time at which each was made. That is the only time that a message outside a transaction has."""
    made_at = r'"ts_ms":\d+,"ts_us":\d+,"ts_ns":\d+}|(?<="op":"m",)"ts_ms":\d+'
    return [re.sub(r'"ts_.s":\d+' if '"alone"' in line else made_at, "", line) for line in events.splitlines()]


def write_a_bit_of_everything(db):
    toasted = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)"
    straddling = db.connect()
    for turn in range(12):
        first = turn * 1000
        straddling.execute(f"BEGIN; INSERT INTO t (id, v) VALUES ({first + 900}, 'begun slices before it commits')")
        db(
            f"INSERT INTO t (id, v) SELECT n, 'żółć ' || n FROM generate_series({first}, {first + 299}) n",
            f"COPY t (id) FROM PROGRAM 'seq {first + 300} {first + 599}'",
            f"INSERT INTO t (id, v) VALUES ({first + 700}, {toasted})",
            f"UPDATE t SET id = id WHERE id = {first + 700}",
            f"UPDATE t SET id = id + 1 WHERE id = {first + 700}",
            f"DELETE FROM t WHERE id BETWEEN {first} AND {first + 99}",
            f"SELECT pg_logical_emit_message(false, 'alone', '{turn}')",
            f"SELECT pg_logical_emit_message(true, 'within', '{turn}'); INSERT INTO u VALUES ({turn}), (-1)",
            "INSERT INTO unselected SELECT generate_series(1, 50)",
            f"BEGIN; INSERT INTO t (id) VALUES ({first + 800}); ROLLBACK",
            "TRUNCATE u",
        )
        straddling.execute("SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT")
        db(f"ALTER TABLE t ADD c{turn} timestamptz", f"UPDATE t SET c{turn} = now() WHERE id = {first + 100}")
        if turn % 4 == 0:
            db("CHECKPOINT")


@pytest.mark.parametrize("target", ["stdout", "lake"])
def test_slices_give_the_same_changes_and_positions_as_streaming(db, tidegate, lake, target):
    db("CREATE TABLE u (id int PRIMARY KEY)", "CREATE TABLE unselected (n int)", "CREATE PUBLICATION p FOR ALL TABLES")
    settings = ["skipped.operations=none", "provide.transaction.metadata=true"] if target == "stdout" else []
    pipelines = {
        route: tidegate.but(
            source=db.url(slot=route, catch_up=size),
            target=target if target == "stdout" else f"lake/{route}",
            checkpoint=f"{route}.db",
            tables="t,u",
            set=settings,
            log_level="debug",
        )
        for route, size in [("slices", "64kB"), ("stream", "off")]
    }
    for pipeline in pipelines.values():
        pipeline.drain()
    write_a_bit_of_everything(db)
    (by_slices, log), (by_stream, stream_log) = map(drain, pipelines.values())
    assert len(slices_in(log)) > 3 and sum(slices_in(log)) > 7000 and not slices_in(stream_log)
    if target == "stdout":
        assert timeless(by_slices) == timeless(by_stream)
        assert {*re.findall(r'"op":"(.)"', by_stream)} == {*"cudtm"}
        return
    for table in ["public.t", "public.u"]:
        deltas = [type(lake)(lake.root / route).deltas(table) for route in pipelines]
        assert deltas[0] == deltas[1] != []


def test_a_window_that_resumes_within_a_transaction_goes_on_to_slices(db, sliced, lake):
    db("INSERT INTO t SELECT generate_series(-100000, -1), repeat('x', 600)")
    window = sliced.spawn("drain", log_level="info")
    wait_until(lake.has_begun, "part of the transaction is staged")
    window.send_signal(signal.SIGTERM)
    window.communicate()
    assert 0 < len(lake.changes()) < 100_000
    changes = write_backlog(db, count=200_000)
    assert slices_in(drain(sliced, source=db.url(catch_up="4MB"))[1])
    assert lake.changes() == [("I", n) for n in range(-100_000, 0)] + changes


def test_a_huge_transaction_is_streamed(db, sliced, lake):
    changes = write_backlog(db, count=4000)
    db("INSERT INTO t SELECT generate_series(-50000, -1)")
    slices = slices_in(drain(sliced)[1])
    assert slices and max(slices) < 4100
    assert lake.changes() == changes + [("I", n) for n in range(-50_000, 0)]


def test_a_backlog_far_past_the_start_of_an_open_transaction_is_streamed(db, sliced, lake):
    (open_transaction := db.connect()).execute("BEGIN; INSERT INTO t VALUES (-1)")
    db("BEGIN; INSERT INTO t SELECT generate_series(1, 20000), repeat('x', 1000); ROLLBACK", "CHECKPOINT")
    sliced.drain()
    changes = [*write_backlog(db, count=5000), ("I", -1)]
    assert not slices_in(drain(sliced)[1])
    open_transaction.execute("COMMIT")
    db("CHECKPOINT")
    sliced.drain()
    changes += write_backlog(db, first=5000, count=5000)
    assert slices_in(drain(sliced)[1])
    assert lake.changes() == changes


def test_run_streams_the_tail_and_frees_the_log(db, sliced, lake):
    changes, end = write_backlog(db), db.log_end()
    process = sliced.spawn("run", flush_interval="20ms")
    assert any("read a slice" in line for line in process.stderr)
    wait_until(lambda: len(lake.changes()) == len(changes), "the backlog has arrived")
    db("INSERT INTO t VALUES (-1)")
    wait_until(lambda: lake.changes() == [*changes, ("I", -1)], "the tail has arrived")
    wait_until(lambda: db.confirmed() > end and not db(SLICE_SLOTS), "the slot has moved, and stands alone")
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 0


def test_a_window_leaves_the_slot_at_the_end_of_its_backlog(db, sliced):
    write_backlog(db)
    before_checkpoint = db.log_end()
    db("CHECKPOINT")
    report, log = drain(sliced)
    assert slices_in(log) and db.confirmed() == lsn(json.loads(report)["position"])
    assert lsn(db.slot("restart_lsn")) >= before_checkpoint
    wait_until(lambda: not db(SLICE_SLOTS), "the copies are gone")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_window_interrupted_among_slices_loses_nothing_and_leaves_nothing(db, sliced, lake, how):
    changes = []
    for turn in range(3):
        changes += write_backlog(db, first=turn * 20_000)
        window = sliced.spawn("drain", flush_rows=500, lease="1s")
        slices_read = (line for line in window.stderr if "read a slice" in line)
        for _ in range(turn + 1):
            next(slices_read)
        if how == signal.SIGSTOP:
            sliced.freeze(window)
        else:
            window.send_signal(how)
            window.communicate()
        sliced.catch_up()
        wait_until(lambda: not db(SLICE_SLOTS), "the copies are gone")
        window.kill()
    assert lake.changes() == changes


def test_the_slot_stays_behind_a_target_that_takes_nothing(db, pipe):
    pipeline = pipe.but(source=db.url(catch_up=SMALL), target="stdout")
    pipeline.drain()
    write_backlog(db, count=200)
    first_commit = db.log_end()
    write_backlog(db, first=200, count=60_000)
    window = pipeline.spawn("drain", lease="1s")
    wait_until(lambda: db(f"{SLICE_SLOTS} AND confirmed_flush_lsn - '0/0' > {first_commit}"), "a slice is decoded")
    window.kill()
    wait_until(lambda: not db(SLICE_SLOTS), "the copies are gone")
    assert db.confirmed() < first_commit
    wait_until(lambda: not db("SELECT 1 FROM pg_ls_tmpdir()"), "the server holds no slice")


@pytest.mark.parametrize("obstacle", ["temp_file_limit", "privilege", "slots"])
def test_a_server_that_refuses_slices_is_streamed_from(db, pipe, lake, name, obstacle):
    db(f"CREATE ROLE {name} LOGIN REPLICATION PASSWORD 'x'", f"GRANT SELECT ON t TO {name}")
    db("CREATE PUBLICATION p FOR TABLE t")
    pipeline = pipe.but(source=db.url(f"{name}:x", catch_up="1MB"), log_level="debug")
    pipeline.drain()
    changes = write_backlog(db)
    assert slices_in(drain(pipeline)[1]), "a role that owns nothing can read slices"
    free_slots = "current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)"
    statement, said = {
        "temp_file_limit": (
            f"ALTER ROLE {name} SET temp_file_limit = '256kB'; ALTER ROLE {name} SET work_mem = '256kB'",
            "temp_file_limit",
        ),
        "privilege": ("REVOKE ALL ON FUNCTION pg_logical_slot_get_binary_changes FROM PUBLIC", "permission denied"),
        "slots": (
            f"SELECT pg_create_physical_replication_slot('taken_' || n, false, true) "
            f"FROM generate_series(3, {free_slots}) n",
            "free_slots: 2",
        ),
    }[obstacle]
    wait_until(lambda: not db(SLICE_SLOTS), "the copies are gone")
    db(statement)
    changes += write_backlog(db, first=20_000)
    assert said in drain(pipeline)[1]
    assert lake.changes() == changes


def test_a_wrong_setting_is_refused(db, pipe):
    assert "catch_up must be on, off, or a size" in pipe.refused(source=db.url(catch_up="no"), code=2)


if int(os.environ["LOCAL_POSTGRES"]) >= 17:

    def test_slices_go_no_further_than_the_standbys_have_come(own_postgres, tidegate):
        server = own_postgres(synchronized_standby_slots="standby")
        server.start()
        db = Database(server)
        db("CREATE TABLE t (id int PRIMARY KEY, v text)", "SELECT pg_create_physical_replication_slot('standby', true)")

        def standby_catches_up():
            db("CHECKPOINT", "SELECT pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())")

        pipeline = tidegate.but(source=db.url(catch_up="256kB"), target="stdout")
        window = pipeline.spawn("drain")
        wait_until(lambda: standby_catches_up() or window.poll() == 0, "the pipeline is set up")
        db("INSERT INTO t SELECT generate_series(-30000, -1)")
        write_backlog(db)
        standby_catches_up()
        # The first transaction fills the pipe, so the window looks at its backlog only after the standby fell behind.
        window = pipeline.spawn("drain", linger="10m", window="10m", log_level="debug")
        events = [next(window.stdout)]
        write_backlog(db, first=20_000)
        events += itertools.islice(window.stdout, 49_999)
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'WaitForStandbyConfirmation'"
        wait_until(lambda: db(waiting), "the new stream waits for the standby")
        window.send_signal(signal.SIGTERM)
        events += window.stdout
        assert slices_in(window.stderr.read())
        assert [json.loads(event)["key"]["id"] for event in events] == list(range(-30_000, 20_000))
