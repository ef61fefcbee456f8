"""`tidegate sql`, run by DuckDB, gives the rows that the source has."""

import json

import duckdb
import pytest

from harness.current import from_source, from_view
from harness.lake import in_source, query
from harness.workload import Workload


def current(pipe, table="t"):
    return sorted(query(pipe.run("sql", table)["sql"]), key=repr)


@pytest.mark.parametrize("snapshot", ["initial", "never"])
def test_the_query_follows_writes_and_truncates(db, pipe, snapshot):
    pipe, workload = pipe.but(target="it's a=lake", snapshot=snapshot), Workload(db)
    pipe.drain()
    for statement in ["SELECT", "UPDATE t SET v = NULL WHERE id % 2 = 0", "TRUNCATE t", "SELECT"]:
        db(statement)
        for _ in range(30):
            workload.transaction()
        pipe.drain()
        assert current(pipe, "public.t") == in_source(db)


def test_the_query_keeps_unchanged_values_and_the_duplicates_of_a_keyless_table(db, pipe):
    db("ALTER TABLE t ADD n int, ALTER v SET STORAGE EXTERNAL", "INSERT INTO t VALUES (1, repeat('x', 9000))")
    db("CREATE TABLE bag AS VALUES (1), (1), (1), (2), (NULL)", "ALTER TABLE bag REPLICA IDENTITY FULL")
    pipe.drain()
    db("UPDATE t SET n = 1", "DELETE FROM bag WHERE ctid = '(0,1)' OR column1 = 2")
    pipe.drain()
    assert (current(pipe), current(pipe, "bag")) == (in_source(db), [(1,), (1,), (None,)])
    assert "no one table named absent" in pipe.refused("sql", "absent", code=2)


def scans(sql):
    """How many rows DuckDB's plan says that each reading of Parquet files gave."""
    with duckdb.connect() as connection:
        ((_, plan),) = connection.execute(f"EXPLAIN (ANALYZE, FORMAT json) {sql}").fetchall()

    def walk(node):
        if node["name"] == "READ_PARQUET":
            yield node["intermediate_rows"]
        for child in node.get("children", []):
            yield from walk(child)

    return [rows for child in json.loads(plan)["operator"] for rows in walk(child)]


@pytest.mark.parametrize("key", ["id", "id, day"])
def test_a_filter_reaches_the_base_and_the_deltas_are_read_once(empty_db, pipe, key):
    db = empty_db
    db(f"CREATE TABLE t (id int, day date, v text, PRIMARY KEY ({key}))")
    db("INSERT INTO t SELECT n, DATE '2026-01-01' + n / 5000, 'old' FROM generate_series(0, 149999) n")
    pipe.drain()
    db("UPDATE t SET v = 'new' WHERE id % 400 = 0")
    pipe.drain()
    one_day = f"SELECT * FROM ({pipe.run('sql', 't')['sql']}) WHERE day = '2026-01-20'"
    assert sorted(query(one_day)) == sorted(db("SELECT * FROM t WHERE day = '2026-01-20'"))
    assert scans(one_day).count(375) == 1 and sum(scans(one_day)) < 2 * 5000


def test_a_key_of_several_columns_follows_updates_and_a_truncate(empty_db, pipe):
    db = empty_db
    db(
        "CREATE TABLE t (id int, at timestamp, big text, n int, PRIMARY KEY (id, at))",
        "ALTER TABLE t ALTER big SET STORAGE EXTERNAL",
    )
    for statement in [
        "INSERT INTO t SELECT n / 2, DATE '2026-01-01' + n % 2, repeat('x', 3000 + n), 0 FROM generate_series(0, 9) n",
        "UPDATE t SET n = 1 WHERE id = 1 AND at = '2026-01-01'; DELETE FROM t WHERE id = 2 AND at = '2026-01-02'",
        "TRUNCATE t; INSERT INTO t VALUES (1, '2026-01-01')",
    ]:
        db(statement)
        pipe.drain()
        assert from_view(pipe) == from_source(db)
