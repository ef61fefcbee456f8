"""A value that cannot be delivered is named, and need stop only its own table."""

import pytest

from harness.current import assert_compacts_to_the_source
from harness.database import Database
from harness.doctor import diagnose
from harness.lake import skipped

# For each encoding, bytes that are no character in Unicode, and some that are.
ENCODINGS = {"SQL_ASCII": ("e9", "c3a9"), "WIN1252": ("81", "e9"), "EUC_JP": ("f5a1", "8fabb1")}


def text(hexadecimal):
    return f"'caf' || convert_from('\\x{hexadecimal}', getdatabaseencoding())"


@pytest.fixture
def encoded(postgres):
    """Makes a database with the tables `bad` and `t`."""
    made = []

    def make(encoding="SQL_ASCII"):
        made.append(Database(postgres, options=f"ENCODING '{encoding}' TEMPLATE template0"))
        made[-1]("SET client_encoding = UTF8")
        made[-1](*(f"CREATE TABLE {table} (id int PRIMARY KEY, v text)" for table in ["bad", "t"]))
        return made[-1]

    yield make
    made[0].drop()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_bad_byte_is_named_and_its_table_can_be_paused(encoded, tidegate, lake, encoding, is_loaded):
    db, (bad, good) = encoded(encoding), ENCODINGS[encoding]
    pipe = tidegate.but(source=db.url(), target="lake")
    assert encoding != "SQL_ASCII" or encoding in str(diagnose(pipe, "warning"))
    if not is_loaded:
        pipe.drain()
    db(f"INSERT INTO bad VALUES (7, {text(bad)})", f"INSERT INTO t VALUES (1, {text(good)})")
    error = pipe.refused()
    assert all(part in error for part in ["public.bad", "(id)=(7)", '"v"', "`tidegate pause public.bad`"]), error
    assert "resync" not in error

    pipe.run("pause", "bad")
    assert pipe.drain()["status"] == "caught_up" and lake.current() == [(1, "café")]
    db("UPDATE bad SET v = 'good'")
    pipe.run("resume", "bad")
    pipe.catch_up()
    assert lake.current("public.bad") == [(7, "good")]


def test_with_one_table_locked_one_unreadable_and_one_bad_a_fourth_goes_on(encoded, tidegate, lake):
    db = encoded()
    role = db.create_role()
    db("CREATE TABLE locked (id int PRIMARY KEY)", "INSERT INTO bad SELECT n, n FROM generate_series(1, 100) n")
    db(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}", "CREATE PUBLICATION p FOR ALL TABLES")
    pipe = tidegate.but(source=db.url(f"{role}:secret"), target="lake", on_table_error="pause")
    pipe.drain()
    db("CREATE TABLE unreadable AS SELECT 1 id", "ALTER TABLE unreadable ADD PRIMARY KEY (id)")
    migration = db.begin("ALTER TABLE locked ADD v text")
    db(f"UPDATE bad SET v = {text('e9')} WHERE id = 7", "DELETE FROM bad WHERE id = 8", "INSERT INTO t VALUES (1, 'a')")

    held = skipped(pipe.drain(window="20s"))
    assert lake.current() == [(1, "a")]
    assert "lock" in held["public.locked"] and "GRANT" in held["public.unreadable"] and "(7)" in held["public.bad"]
    assert [table["state"] for table in pipe.tables().values()] == ["held", "held", "streaming", "held"]
    assert "3 tables are held" in pipe.run("status")["health"]["message"]
    assert skipped(pipe.drain(window="20s")).keys() == held.keys()

    migration.execute("COMMIT")
    db(f"GRANT SELECT ON unreadable TO {role}", "UPDATE bad SET v = 'good' WHERE id = 7")
    reports = pipe.catch_up()
    assert skipped(reports[-1]) == {} and sum(report["snapshot_rows"] for report in reports) == 2
    for table in ["bad", "locked", "unreadable"]:
        assert_compacts_to_the_source(db, pipe, lake, table)


def test_an_event_that_is_too_large_holds_its_table_until_the_row_is_smaller(db, pipe, nats):
    db("CREATE TABLE big (id int PRIMARY KEY, v text)")
    pipe = pipe.but(**nats.options)
    pipe.drain()
    db("INSERT INTO big VALUES (1, repeat('x', 2000000)), (2, 'small')", "INSERT INTO t VALUES (9, 'a')")
    assert "`tidegate pause public.big`" in pipe.refused()
    pipe = pipe.but(on_table_error="pause")
    for _ in range(2):
        assert "public.big" in skipped(pipe.drain()) and nats.changes("id", "v") == [("I", 9, "a")]
    db("UPDATE big SET v = 'smaller' WHERE id = 1")
    assert skipped(pipe.catch_up()[-1]) == {}
    assert nats.changes("id", "v")[1:] == [("R", 1, "smaller"), ("R", 2, "small")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on_table_error": "skip"}, "neither stop nor pause"),
        ({"on_partition_drop": "t=archive"}, "neither delete nor keep"),
        ({"audit": "daily"}, "not a duration"),
        ({"audit": "1d", "target": "stdout"}, "only a lake"),
    ],
)
def test_an_option_that_cannot_work_is_refused(pipe, options, cause):
    assert cause in pipe.refused(code=2, **options)
