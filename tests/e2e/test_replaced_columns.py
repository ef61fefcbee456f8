"""A table's last column is dropped and another is added. The log shows no difference between two that had one name."""

import signal

import pytest

from harness.binary import freeze
from harness.current import assert_compacts_to_the_source

INSERT = "INSERT INTO t (id, w) VALUES (2, 'logged'), (3, 'logged')"
IN_A_SUBTRANSACTION = f"BEGIN; SAVEPOINT s; {INSERT}; COMMIT"
RENAME = "ALTER TABLE t RENAME v TO w"


@pytest.fixture
def loaded(db, pipe):
    db("INSERT INTO t SELECT -n, 'loaded' FROM generate_series(1, 50) n")
    pipe.drain()


@pytest.mark.parametrize(
    ("before", "new_column"),
    [
        ([RENAME, INSERT], "w text"),
        (["ALTER TABLE t ADD w text", INSERT], "w text"),
        ([RENAME, IN_A_SUBTRANSACTION], "w text"),
        ([RENAME, INSERT, "DELETE FROM t WHERE id = 2"], "w text"),
        ([RENAME, "INSERT INTO t VALUES (2, NULL)"], "w text DEFAULT 'new'"),
        ([RENAME, "INSERT INTO t VALUES (2, 'new'), (3, 'logged')"], "w text DEFAULT 'new'"),
    ],
    ids=["renamed", "added", "subtransaction", "first row gone", "null", "first row as the default"],
)
def test_a_migration_that_began_before_a_write_gets_none_of_its_values(db, pipe, lake, loaded, before, new_column):
    migration = db.begin("SELECT txid_current()")
    db(*before)
    migration.execute(f"ALTER TABLE t DROP w; ALTER TABLE t ADD {new_column}; COMMIT")
    db("INSERT INTO t (id, w) VALUES (4, 'after')")
    pipe.catch_up()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_running_window_gives_the_new_column_no_old_value(db, pipe, lake, loaded):
    window = pipe.spawn("drain", linger="3s")
    db.wait_until_streaming()
    assert freeze(window)
    migration = db.begin("SELECT txid_current()")
    db(RENAME, INSERT)
    migration.execute("ALTER TABLE t DROP w; ALTER TABLE t ADD w text; COMMIT")
    window.send_signal(signal.SIGCONT)
    window.communicate()
    pipe.catch_up()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_change_of_type_with_no_rewrite_hides_no_old_column(db, pipe, lake):
    db("ALTER TABLE t ADD at timestamp", "SET TimeZone = 'UTC'")
    pipe.drain()
    migration = db.begin("SELECT txid_current()")
    db("ALTER TABLE t ALTER at TYPE timestamptz; ALTER TABLE t RENAME at TO w", "INSERT INTO t VALUES (2, 'a', now())")
    migration.execute("ALTER TABLE t DROP w; ALTER TABLE t ADD w timestamptz; COMMIT")
    pipe.catch_up()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_row_that_its_transaction_wrote_again_after_the_change_proves_nothing(db, pipe, lake, loaded):
    migration = db.begin("SELECT txid_current()")
    db(f"{RENAME}; {INSERT}; ALTER TABLE t DROP w; ALTER TABLE t ADD w text; UPDATE t SET w = 'logged' WHERE id = 2")
    migration.execute("ALTER TABLE t ALTER w SET DEFAULT 'later'; COMMIT")
    pipe.catch_up()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_table_with_no_key_gets_no_old_value_either(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (id int, v text)", "ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (1, 'loaded')")
    pipe.drain()
    migration = db.begin("SELECT txid_current()")
    db(RENAME, INSERT)
    migration.execute("ALTER TABLE t DROP w; ALTER TABLE t ADD w text; COMMIT")
    pipe.catch_up()
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize(
    "writes",
    [
        [INSERT],
        [IN_A_SUBTRANSACTION],
        [INSERT, "UPDATE t SET w = 'again' WHERE id = 2", "DELETE FROM t WHERE id = 3"],
        ["INSERT INTO t SELECT n, 'logged' FROM generate_series(1, 3000) n"],
    ],
    ids=["insert", "subtransaction", "written again", "many"],
)
def test_writes_to_the_new_column_have_no_row_compared(db, pipe, lake, loaded, writes):
    db("ALTER TABLE t DROP v, ADD w text", *writes)
    report = pipe.drain()
    assert (report["status"], report["snapshot_rows"], report.get("compared_rows", 0)) == ("caught_up", 0, 0)
    assert_compacts_to_the_source(db, pipe, lake)
