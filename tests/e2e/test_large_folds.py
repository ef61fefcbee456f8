"""A backlog of many rounds that is scattered over the base rewrites it once, and not once for each round."""

import json

import pytest

from harness.current import assert_compacts_to_the_source, from_base_files, from_source
from harness.lake import rows_of

ROWS = 4000
SET_UP = f"""
    ALTER TABLE t ADD big text, ALTER big SET STORAGE EXTERNAL;
    INSERT INTO t SELECT n, md5(n::text) || md5((-n)::text), CASE WHEN n % 500 = 0 THEN repeat('x', 3000) END
    FROM generate_series(1, {ROWS}) n"""
SMALL_ROUNDS = {"compact_memory": "20KB"}


def scatter(db, pipe, statement, parts=20):
    for part in range(parts):
        db(f"{statement} id % {parts} = {part}")
        pipe.drain()


def base_bytes(lake):
    return sum(path.stat().st_size for path in lake.root.glob("public.t/base/*"))


def deferred(lake):
    record = json.loads((lake.root / "_tidegate/commit.json").read_text())
    return record["version"], "deferred" in record["tables"]["public.t"]


def test_updating_every_row_writes_the_base_once(db, pipe, lake):
    db(SET_UP)
    pipe.drain()
    loaded = base_bytes(lake)
    scatter(db, pipe, "UPDATE t SET v = reverse(v) WHERE")
    pipe.run("compact", **SMALL_ROUNDS)
    assert from_base_files(lake) == from_source(db)
    # The new rows are written once, and once more because their files are small enough to merge.
    assert base_bytes(lake) - loaded < 2.5 * loaded and lake.entry()["base_version"] == 2


@pytest.mark.parametrize("has_key", [True, False])
def test_rows_that_change_in_several_rounds_end_with_their_last_values(db, pipe, lake, has_key):
    db(SET_UP, "SELECT" if has_key else "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL")
    pipe.drain()
    for statement in ["UPDATE t SET v = 'one' WHERE", "UPDATE t SET v = v || 'two' WHERE id > 1000 AND"]:
        scatter(db, pipe, statement, parts=4)
    scatter(db, pipe, "DELETE FROM t WHERE id % 100 = 0 AND id > 2000 AND", parts=3)
    assert_compacts_to_the_source(db, pipe.but(**SMALL_ROUNDS), lake)
    deleted = rows_of(lake.root / path for path in lake.entry()["deleted_files"])
    last = sorted((row["id"], row["big"]) for row in deleted if row["v"] == "onetwo")
    assert last == [(key, None if key % 500 else "x" * 3000) for key in range(2100, ROWS + 1, 100)]


@pytest.mark.parametrize("meanwhile", ["SELECT", "ALTER TABLE t ADD n int DEFAULT 7", "TRUNCATE t", "resync"])
def test_it_is_taken_up_where_it_stopped_and_leaves_nothing_behind(db, pipe, lake, meanwhile):
    db(SET_UP)
    pipe.drain()
    loaded = lake.entry()["base_files"]
    scatter(db, pipe, "UPDATE t SET v = 'new' WHERE", parts=6)
    for _ in range(2):
        assert pipe.run("compact", window="1ms", **SMALL_ROUNDS)["status"] == "more"
    assert deferred(lake) == (2, True) and lake.entry()["base_files"] == loaded
    pipe.run("resync", "t", yes=True) if meanwhile == "resync" else db(meanwhile)
    pipe.drain()
    assert_compacts_to_the_source(db, pipe.but(keep_replaced="0s", **SMALL_ROUNDS), lake)
    assert deferred(lake) == (1, False) and not list(lake.root.glob("_tidegate/compactions/*"))
    assert sorted(lake.root.glob("public.t/base/*")) == sorted(lake.base_files())
