"""A change of key gets the TOASTed values that its row had, and never another row's or a later one."""

import pytest

from harness.current import assert_compacts_to_the_source
from harness.lake import in_source

ANN, BOB = "a" * 9000, "b" * 9000
MOVE = "UPDATE t SET id = 2 WHERE id = 1"
HISTORIES = {
    "replaced": [MOVE, "DELETE FROM t WHERE id = 2", f"INSERT INTO t VALUES (2, 'bob', '{BOB}')"],
    "truncated": [MOVE, "TRUNCATE t", f"INSERT INTO t VALUES (2, 'bob', '{BOB}')"],
    "moved on": [MOVE, "UPDATE t SET id = 3 WHERE id = 2", f"INSERT INTO t VALUES (2, 'bob', '{BOB}')"],
    "overwritten": [MOVE, f"UPDATE t SET v = 'bob', big = '{BOB}' WHERE id = 2"],
}


@pytest.fixture
def ann(db, pipe):
    db("ALTER TABLE t ADD big varchar(10000)", "ALTER TABLE t ALTER big SET STORAGE EXTERNAL")
    db(f"INSERT INTO t VALUES (1, 'ann', '{ANN}')")
    pipe.drain()
    return db


def owners(lake):
    return {(name, initial) for _, name, initial in lake.changes("v", "left(big, 1)") if initial}


@pytest.mark.parametrize("together", [False, True], ids=["apart", "in one transaction"])
@pytest.mark.parametrize("history", HISTORIES)
def test_no_change_has_a_value_that_its_row_did_not_have(ann, pipe, lake, history, together):
    ann(*(["; ".join(HISTORIES[history])] if together else HISTORIES[history]))
    pipe.drain()
    assert ("bob", "b") in owners(lake) <= {("ann", "a"), ("bob", "b")}
    assert_compacts_to_the_source(ann, pipe, lake)


@pytest.mark.parametrize("ddl", ["varchar(20000)", "text"])
def test_the_value_is_found_after_its_type_was_widened(ann, pipe, lake, ddl):
    ann(f"{MOVE}; ALTER TABLE t ALTER big TYPE {ddl}")
    assert pipe.drain()["snapshot_rows"] == 0
    assert lake.current() == [(2, "ann", ANN)]


def test_a_key_whose_label_has_been_renamed_since_stops_nothing(ann, pipe, lake):
    ann("CREATE TYPE state AS ENUM ('new', 'paid')", "ALTER TABLE t ALTER id TYPE state USING 'new'")
    pipe.drain()
    ann("UPDATE t SET id = 'paid'", "ALTER TYPE state RENAME VALUE 'paid' TO 'settled'")
    pipe.drain()
    assert lake.current() == [("settled", "ann", ANN)]


def test_a_value_that_later_changes_left_alone_comes_with_the_change_of_key(ann, pipe, lake):
    ann(MOVE, "UPDATE t SET v = 'anne'")
    pipe.drain()
    assert lake.changes("v", "big") == [("D", None, None), ("I", "ann", ANN), ("U", "anne", None)]


@pytest.mark.parametrize(
    ("move", "later", "loaded"),
    [
        (MOVE, ["UPDATE t SET v = 'ann'"], 1),
        (MOVE, HISTORIES["replaced"][1:], 0),
        (f"UPDATE t SET v = 'ann'; {MOVE}", [], 0),
    ],
    ids=["kept", "replaced", "not written again"],
)
def test_the_row_is_right_however_much_log_follows_its_move(ann, pipe, lake, move, later, loaded):
    ann("CREATE TABLE filler (id int PRIMARY KEY, v text)")
    pipe.drain()
    ann(move, "INSERT INTO filler SELECT n, repeat('x', 1000) FROM generate_series(1, 25000) n", *later)
    assert pipe.drain()["snapshot_rows"] == loaded
    assert owners(lake) <= {("ann", "a"), ("bob", "b")}
    assert lake.current() == in_source(ann)
