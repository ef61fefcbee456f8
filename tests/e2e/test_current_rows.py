"""`tidegate sql`, run by DuckDB, gives the rows that the source has."""

import pytest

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
