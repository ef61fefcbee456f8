"""After any DDL the lake equals the source, with a reload only where the log cannot explain the rows."""

import pytest

from harness.current import assert_compacts_to_the_source, from_source, from_view
from harness.ddl_cases import CASES, assert_lake_follows
from harness.recordings import RUNS_ALL_CASES


# shared/replay runs every case from a recording.
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_live or RUNS_ALL_CASES])
def test_old_rows_are_right_after_ddl(empty_db, pipe, lake, name):
    assert_lake_follows(empty_db, pipe, lake, CASES[name])


def test_ddl_with_no_write_after_it_reaches_the_manifest_and_the_readers(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    for ddl in ["RENAME v TO w", "ADD v text", "ADD n int DEFAULT 7", "DROP w", "ADD w text"]:
        db(f"ALTER TABLE t {ddl}")
        assert pipe.drain()["snapshot_rows"] == 0
        assert [column["name"] for column in lake.manifest()["schemas"]["public.t"]["columns"]] == from_source(db)[0]
        assert from_view(pipe) == from_source(db)
    assert_compacts_to_the_source(db, pipe, lake)


def test_an_unchanged_value_follows_its_column_through_a_rename(db, pipe, lake):
    db("ALTER TABLE t ADD n int, ALTER v SET STORAGE EXTERNAL", "INSERT INTO t VALUES (1, repeat('x', 9000))")
    pipe.drain()
    for ddl in ["RENAME v TO w", "ADD v text"]:
        db("UPDATE t SET n = 1", f"ALTER TABLE t {ddl}", "UPDATE t SET n = 2")
        assert pipe.drain()["snapshot_rows"] == 0
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE t ADD until timestamp DEFAULT 'infinity'",
        "ALTER TABLE t ALTER p TYPE numeric",
        "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
    ],
)
def test_what_rewrites_nothing_yet_reads_differently_is_loaded(db, pipe, ddl):
    db("CREATE TYPE mood AS ENUM ('ok')", "CREATE TYPE day AS (moods mood[])")
    db("ALTER TABLE t ADD p numeric(8,2), ADD d day", "INSERT INTO t VALUES (1, 'a', 1.5, ROW('{ok}'))")
    pipe.drain()
    db(ddl)
    assert pipe.drain()["snapshot_rows"] == 1
    assert pipe.run("verify")["status"] == "equal"


def test_a_column_created_again_while_the_log_is_behind_inherits_nothing(db, pipe, lake, disk_faults):
    pipe.drain()
    db("ALTER TABLE t ADD a int", "INSERT INTO t VALUES (1, 'a', 5)")
    # This window sees the catalog, and dies before it has read the log.
    pipe.but(disk_faults(DISK_FULL="staging")).attempt("drain")
    db("ALTER TABLE t DROP a, ADD a int")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_table_that_may_not_be_loaded_is_stale_after_a_gap(db, pipe, lake, tmp_path):
    (tmp_path / "tidegate.yml").write_text("snapshot: {t: never}")
    pipe.drain()
    db("ALTER PUBLICATION p DROP TABLE t", "INSERT INTO t VALUES (1)")
    assert "it has missed changes" in pipe.drain()["skipped_tables"][0]["reason"]
    assert lake.entry()["status"] == "stale"


def test_a_renamed_table_keeps_its_rows_and_its_old_name_does_not(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    db("INSERT INTO t VALUES (2, 'b')", "ALTER TABLE t RENAME TO u", "INSERT INTO u VALUES (3, 'c')")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake, "u")
    assert list(lake.manifest()["tables"]) == ["public.u"] and "no one table named t" in pipe.refused(
        "sql", "t", code=2
    )
    db("CREATE TABLE t (id text PRIMARY KEY)", "INSERT INTO t VALUES ('new')")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake)


def test_two_tables_that_swap_names_swap_rows(db, pipe, lake):
    db("CREATE TABLE u (LIKE t INCLUDING ALL)", "INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)")
    pipe.drain()
    db("ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u", "INSERT INTO t VALUES (3)")
    pipe.drain()
    assert [from_view(pipe, table) for table in "tu"] == [from_source(db, table) for table in "tu"]


def test_a_table_that_had_the_name_for_a_while_leaves_no_rows(db, pipe, lake):
    db("CREATE PUBLICATION p FOR ALL TABLES", "INSERT INTO t VALUES (1)")
    pipe.drain()
    db("ALTER TABLE t RENAME TO x", "CREATE TABLE t (LIKE x INCLUDING ALL)", "INSERT INTO t VALUES (2)")
    db("DROP TABLE t", "ALTER TABLE x RENAME TO t")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_table_above_the_limit_is_stale_and_keeps_its_old_rows_until_a_resync(db, pipe, lake):
    pipe = pipe.but(reload_limit="1KB")
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    db("INSERT INTO t VALUES (2, 'bb')")
    old_rows = from_source(db)
    db("ALTER TABLE t ALTER v TYPE int USING length(v)", "INSERT INTO t VALUES (3, 3)")
    for _ in range(2):
        report = pipe.drain()
        assert (report["status"], report["snapshot_rows"]) == ("caught_up", 0)
        assert "`tidegate resync public.t` loads it again" in report["skipped_tables"][0]["reason"]
        assert lake.entry()["status"] == "stale" and "changed its type" in lake.entry()["reason"]
        assert from_view(pipe) == old_rows
        pipe.run("compact")
    assert [table["state"] for table in pipe.run("status")["tables"]] == ["stale"]
    assert pipe.run("resync", "t", yes=True)["skipped_tables"] == []
    assert lake.entry()["status"] == "active"
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_table_that_is_no_longer_selected_is_stale_not_dropped(db, pipe, lake):
    db("CREATE TABLE u (id int PRIMARY KEY)")
    pipe.drain()
    pipe.drain(tables="u")
    assert (lake.entry()["status"], lake.entry()["reason"]) == ("stale", "--tables leaves it out")


def test_a_field_declared_later_is_filled_for_the_documents_that_were_there(mongo, tidegate):
    pipe = tidegate.but(source=mongo.url(), target="lake")
    mongo.app.t.insert_many({"_id": key, "v": "a"} | ({"rare": 7} if key == 0 else {}) for key in range(20))
    pipe.drain()
    assert pipe.drain(fields="t.rare=long")["compared_rows"] == 20
    names, rows = from_view(pipe)
    assert (names[-1], sum(row[-1] or 0 for row in rows)) == ("rare", 7)
