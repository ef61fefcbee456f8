"""Frameworks' migrations, pg_partman and pg_repack, under writes."""

import itertools
import os
import subprocess
import threading

import pytest

from harness.current import assert_compacts_to_the_source
from harness.database import Database
from harness.framework_migrations import DJANGO, PRISMA, RAILS
from harness.lake import skipped
from servers import HOME, HOST, Postgres

DEBIAN = HOME / "postgres-debian"
DAYS = 30


@pytest.fixture(scope="module")
def debian_postgres(scratch):
    """It has pg_partman and pg_repack, which conda-forge lacks."""
    programs = max(DEBIAN.glob("usr/lib/postgresql/*/bin/pg_repack")).parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", ":".join(map(str, DEBIAN.glob("usr/lib/*-linux-gnu"))))
        with Postgres(scratch(), programs=programs, fsync="off", autovacuum="off") as server:
            yield server


@pytest.fixture
def maintained(debian_postgres, tidegate):
    db = Database(debian_postgres)
    yield db, tidegate.but(source=db.url(), target="lake", reload_limit=0)
    tidegate.end_children()
    db.drop()


def fill(db):
    """With keys that the workload leaves alone."""
    db("INSERT INTO t SELECT -n, n FROM generate_series(1, 2000) n")


@pytest.mark.parametrize("migrations", [RAILS, DJANGO, PRISMA], ids=["rails", "django", "prisma"])
def test_the_usual_migrations_read_no_row_again(db, pipe, lake, migrations):
    fill(db)
    pipe = pipe.but(reload_limit=0)
    pipe.drain()
    with db.workload() as workload:
        for migration in migrations:
            db(migration)
            workload.wait_for(5)
            reports = pipe.catch_up()
            is_new_table = "CREATE TABLE" in migration
            assert is_new_table or sum(report["snapshot_rows"] for report in reports) == 0, migration
            assert skipped(reports[-1]) == {}, migration
            assert pipe.run("verify")["status"] == "equal", migration
    pipe.catch_up()
    assert_compacts_to_the_source(db, pipe, lake)


def test_pg_repack_reads_no_row_again(maintained, lake):
    db, pipe = maintained
    db("CREATE EXTENSION pg_repack", "CREATE TABLE t (id int PRIMARY KEY, v text)")
    fill(db)
    pipe.drain()
    server, reports = db.server, []
    command = [server.programs / "pg_repack", f"--host={HOST}", f"--port={server.port}", "-Upostgres", "-tt", db.name]
    with db.workload():
        for _ in range(3):
            repack = subprocess.Popen(command, env=os.environ | {"PGPASSWORD": "postgres"})
            while repack.poll() is None:
                reports.append(pipe.drain())
            assert repack.returncode == 0
    reports += pipe.catch_up()
    assert sum(report["snapshot_rows"] for report in reports) == 0
    assert list(lake.manifest()["tables"]) == ["public.t"]
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_month_of_pg_partman_reads_no_row_again(maintained, lake):
    db, pipe = maintained
    db("CREATE SCHEMA partman", "CREATE EXTENSION pg_partman SCHEMA partman")
    db("CREATE TABLE e (id bigserial, at timestamptz, v text, PRIMARY KEY (id, at)) PARTITION BY RANGE (at)")
    # Its clock cannot be moved, so the days start in the past, and the retention is counted from the day at hand.
    day = f"date_trunc('day', now()) + (%s - {DAYS + 7}) * interval '1 day'"
    start = db.connection.execute(f"SELECT ({day})::text", [0]).fetchone()[0]
    kind = "native" if db.value("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'") else "range"
    settings = f"p_type => '{kind}', p_interval => '1 day', p_start_partition => '{start}', p_premake => 1"
    db(f"SELECT partman.create_parent('public.e', 'at', {settings})")
    later = "SELECT partition_tablename FROM partman.show_partitions('public.e') OFFSET 8"
    db(*(f"DROP TABLE {name}" for (name,) in db(later)))
    db(f"INSERT INTO e (at) SELECT '{start}'::timestamptz + n * interval '5 minutes' FROM generate_series(0, 2000) n")
    assert pipe.drain()["snapshot_rows"] == 2001

    today, is_over, writer = [6], threading.Event(), db.connect()

    def write():
        for number in itertools.takewhile(lambda _: not is_over.wait(0.004), itertools.count()):
            writer.execute(f"INSERT INTO e (at, v) VALUES ({day} + interval '1 hour', 'new')", [today[0]])
            writer.execute(f"UPDATE e SET v = %s WHERE id = %s AND at > {day}", [str(number), number, today[0] - 5])

    thread, reports = threading.Thread(target=write), []
    thread.start()
    try:
        for today[0] in range(7, DAYS + 7):
            db.connection.execute(f"SELECT partman.create_partition_time('public.e', ARRAY[{day}])", [today[0] + 1])
            retention = f"'{DAYS + 7 - today[0] + 6} days', p_keep_table => false"
            assert db.value(f"SELECT partman.drop_partition_time('public.e', {retention})") == 1
            reports += pipe.catch_up()
        assert thread.is_alive()
    finally:
        is_over.set()
        thread.join()
    reports += pipe.catch_up()
    assert sum(report["snapshot_rows"] for report in reports) == 0
    # A partition that was attached, and written to before the next window, is the most that a day compares.
    assert sum(report.get("compared_rows", 0) for report in reports) <= sum(report["changes"] for report in reports)
    assert_compacts_to_the_source(db, pipe, lake, "e")
