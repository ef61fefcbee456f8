"""The application neither fails nor waits on tidegate's account."""

import signal
import threading

import psycopg
import pytest

from harness.application import Application
from harness.database import Database
from harness.doctor import diagnose
from harness.lake import in_source
from harness.standby import prepare_standby
from servers import HOME, wait_until


def test_tidegate_never_becomes_the_synchronous_standby(own_postgres, tidegate, lake):
    primary, standby = own_postgres(), own_postgres()
    primary.start()
    db = Database(primary, "app")
    db("CREATE TABLE t (id int PRIMARY KEY)")
    prepare_standby(primary, standby)
    pipe = tidegate.but(source=db.url(), target="lake")
    pipe.drain()
    # Of two that match, the server prefers the one that connected first.
    running = pipe.spawn("run", flush_interval="3s")
    db.wait_until_streaming()
    db("INSERT INTO t VALUES (1)")
    first = db.log_end()
    wait_until(lambda: db.confirmed() >= first, "tidegate has confirmed a change")
    standby.start()
    wait_until(lambda: db.value("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'") == 2, "both read")
    db("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
    synchronous = "SELECT application_name FROM pg_stat_replication WHERE sync_state = 'sync'"
    wait_until(lambda: db(synchronous), "the server has chosen")
    with Application(db, "INSERT INTO t VALUES ({n})"):
        end = db.log_end()
        wait_until(lambda: db.confirmed() >= end, "the slot moves all the same")
        assert db(synchronous) == [("walreceiver",)]
    assert "synchronous_standby_names" in diagnose(pipe)["source.synchronous_standbys"]["fix"]
    running.send_signal(signal.SIGTERM)
    assert running.wait() == 0
    pipe.drain()
    assert lake.changes() == [("I", key) for (key,) in sorted(in_source(db))]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"], ids=["keyless", "keyed"])
def test_a_load_gives_way_to_a_migration_and_then_goes_on(db, pipe, lake, key):
    pipe.drain()
    db(f"CREATE TABLE u (id int {key}, v text)", "ALTER TABLE u REPLICA IDENTITY FULL")
    db("INSERT INTO u SELECT n, repeat('x', 2000) FROM generate_series(1, 6000) n")
    loading = pipe.spawn("init", max_rows_per_second=1000)
    holds_lock = "SELECT 1 FROM pg_locks WHERE relation = 'u'::regclass AND mode = 'AccessShareLock'"
    is_copying = f"{holds_lock} AND pid IN (SELECT pid FROM pg_stat_activity WHERE query LIKE 'COPY%')"
    wait_until(lambda: db(is_copying), "the table is being read")
    migration = threading.Thread(target=db.connect().execute, args=["ALTER TABLE u ADD n int"])
    with Application(db, "INSERT INTO u VALUES ({n})") as application:
        migration.start()
        migration.join()
        application.wait_for_inserts()
    errors = loading.communicate()[1]
    assert loading.returncode == 0 and (key or "waited for its lock" in errors), errors
    pipe.drain()
    assert lake.current("public.u") == in_source(db, "u")


@pytest.fixture
def filtering(own_postgres, postgres, tidegate):
    """A database on a Postgres that has row filters."""
    with postgres.connect() as connection:
        server = postgres
        if connection.info.server_version < 150000:
            server = own_postgres(programs=HOME / "postgres-17.2/bin")
            server.start()
    db = Database(server)
    db("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a')")
    yield db
    db.drop()


@pytest.mark.parametrize(
    ("published", "check"),
    [
        ("t WHERE (v = 'a' AND id > 0)", "source.row_filter"),
        ("t (v)", "source.column_list"),
        ("t (id) WHERE (id > 0)", None),
    ],
)
def test_doctor_blocks_a_publication_under_which_updates_fail(filtering, tidegate, published, check):
    db, pipe = filtering, tidegate.but(source=filtering.url(), target="lake")
    db(f"CREATE PUBLICATION p FOR TABLE {published}")
    with Application(db, "INSERT INTO t VALUES ({n})"):
        blockers = diagnose(pipe)
    assert list(blockers) == [check] * bool(check)
    if check:
        with pytest.raises(psycopg.errors.InvalidColumnReference):
            db("UPDATE t SET v = 'b'")
        db(blockers[check]["fix"].replace("(...)", "(id, v)"))
    db("UPDATE t SET v = 'b'")
    assert not diagnose(pipe)
