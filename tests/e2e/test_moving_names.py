"""A name that passes to another column while a table is read takes no value to the wrong column or past its rule."""

import signal

import pytest

from harness.binary import freeze
from harness.database import swap_columns
from harness.lake import in_source
from harness.planted import SECRET, files_with_secret
from servers import wait_until

EARLIER_TABLE = "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 600)"
MOVES = {
    "swapped": (swap_columns("v", "ssn"), swap_columns("v", "ssn")),
    "lent to a new column": (
        "ALTER TABLE t RENAME v TO old; ALTER TABLE t ADD v text",
        "ALTER TABLE t DROP v; ALTER TABLE t RENAME old TO v",
    ),
}


def load_with_ddl(db, pipe, ddl, *command):
    """Runs `ddl` after the window's look at the catalog, while it loads `EARLIER_TABLE`."""
    window = pipe.spawn(*command, max_rows_per_second=200, window="15s")
    assert any("loading public.a" in line for line in window.stderr)
    db(ddl)
    return window.communicate()


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("is_first", [True, False], ids=["under the slot's snapshot", "later"])
def test_a_load_reads_the_columns_that_it_planned(empty_db, pipe, lake, move, is_first):
    db, pipe, (there, back) = empty_db, pipe.but(columns="t.ssn=mask"), MOVES[move]
    if not is_first:
        db("CREATE TABLE first (id int PRIMARY KEY)")
        pipe.drain(columns=None)
    db(EARLIER_TABLE, "CREATE TABLE t (id int PRIMARY KEY, v text, ssn text)")
    db(f"INSERT INTO t VALUES (1, 'v', '{SECRET}')")
    _, log = load_with_ddl(db, pipe, there, "drain")
    db(back)
    pipe.catch_up()
    assert lake.current() == [(1, "v", "****")] and not files_with_secret(lake.root)
    assert "its columns changed" in log


def test_a_load_reads_the_types_that_it_planned(empty_db, pipe):
    db = empty_db
    db(EARLIER_TABLE, "CREATE TABLE t (id int PRIMARY KEY, v text)")
    db("INSERT INTO t VALUES (1, 'v')")
    pipe = pipe.but(target="stdout", id="tg")
    pipe.drain()
    printed, log = load_with_ddl(
        db, pipe, "ALTER TABLE t ALTER v TYPE bytea USING v::bytea", "resync", "a", "t", "--yes"
    )
    assert "x76" not in printed and "its columns changed" in log


def test_a_table_is_divided_by_its_key_alone(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(columns="t.ssn=exclude", workers=2)
    db(EARLIER_TABLE, "CREATE TABLE t (id text PRIMARY KEY, v text, ssn text)")
    db(f"INSERT INTO t SELECT n, repeat('x', 1500), '{SECRET}' || n FROM generate_series(1, 20000) n")
    load_with_ddl(db, pipe, swap_columns("id", "ssn"), "drain")
    assert not files_with_secret(lake.root)
    db(swap_columns("id", "ssn"))
    pipe.catch_up()
    assert len(lake.current()) == 20000


@pytest.mark.parametrize("columns", [None, "t.ssn=mask"])
def test_an_unchanged_value_is_looked_up_in_its_own_column(empty_db, pipe, lake, columns):
    db, pipe = empty_db, pipe.but(columns=columns)
    db("CREATE TABLE t (id int PRIMARY KEY, v text, ssn text)", "ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    db(f"INSERT INTO t VALUES (1, repeat('v', 9000), '{SECRET}')")
    pipe.drain()
    window = pipe.spawn("drain", linger="3s", flush_interval="20ms")
    db.wait_until_streaming()
    assert freeze(window)
    db("UPDATE t SET id = 2")
    with db.connect() as migration, migration.transaction():
        migration.execute(swap_columns("v", "ssn"))
        window.send_signal(signal.SIGCONT)
        waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
        wait_until(lambda: db.value(f"SELECT EXISTS ({waiting})"), "the look-up waits for the table")
    window.communicate()
    db(swap_columns("v", "ssn"))
    pipe.catch_up()
    assert lake.current() == ([(2, "v" * 9000, "****")] if columns else in_source(db))
    assert bool(files_with_secret(lake.root)) == (not columns)
