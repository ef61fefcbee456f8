"""A load across many one-second windows, some of them killed, under writes of every kind. TEST_ROWS sets its size."""

import contextlib
import json
import os
import random
import subprocess

import pytest

from harness.cutter import Rationer
from harness.lake import Lake, in_source, query
from harness.workload import Workload
from servers import wait_until

ROWS = int(os.environ.get("TEST_ROWS", 30_000))
UNAVAILABLE = "__debezium_unavailable_value"


class CrossingWorkload(Workload):
    """Moves keys to either side of the cursor, and leaves TOASTed values untouched."""

    def statement(self):
        # A hundredth of the rows have a TOASTed value, and get half of the writes.
        old, new = self.random.randrange(0, 2 * ROWS, self.random.choice([2, 200])), self.random.randrange(-9, 2 * ROWS)
        free = f"NOT EXISTS (SELECT FROM t WHERE id = {new})"
        statements = [
            f"INSERT INTO t SELECT {new}, 'new', repeat('n', 3000) WHERE {free}",
            f"UPDATE t SET v = '{self.random.getrandbits(32)}' WHERE id = {old}",
            f"UPDATE t SET id = {new} WHERE id = {old} AND {free}",
            f"DELETE FROM t WHERE id = {old}",
        ]
        self.connection.execute(self.random.choices(statements, [2, 4, 4, 1])[0])


def replayed(reader):
    """A placeholder stands for the row's last value, under its old key if that changed.

    The two keys may be in different partitions, which come in any order, so the old key's value is looked up last.
    """
    rows, deleted = {}, {}
    for record in filter(lambda record: record.value, reader.each_record()):
        key, after, place = record.key["id"], record.value["after"], record.value["source"]["lsn"]
        _, big = rows.pop(key, (None, UNAVAILABLE))
        if not after:
            deleted[key, place] = big
        elif after["big"] != UNAVAILABLE:
            rows[key] = (after["v"], after["big"])
        else:
            old_key = record.headers.get("__debezium.oldkey")
            old_key = json.loads(old_key) if isinstance(old_key, str) else old_key
            rows[key] = (after["v"], (old_key["id"], place) if old_key else big)

    def resolved(big):
        return resolved(deleted[big]) if isinstance(big, tuple) else big

    return [(key, v, resolved(big)) for key, (v, big) in sorted(rows.items())]


@pytest.mark.timeout(300 + ROWS // 3000)
@pytest.mark.parametrize("target", ["lake", "nats", "kafka"])
def test_replaying_by_key_gives_the_table(request, db, pipe, target):
    reader, chance, windows = request.getfixturevalue(target), random.Random(1), 0
    db("ALTER TABLE t ADD big text, ALTER big SET STORAGE EXTERNAL")
    big = "CASE WHEN n % 200 = 0 THEN n || repeat('b', 3000) END"
    db(f"INSERT INTO t SELECT n, 'old', {big} FROM generate_series(0, {2 * ROWS - 1}, 2) n")
    pipe = pipe.but(**reader.options, lease="100ms", flush_interval="200ms", max_rows_per_second=ROWS // 4)
    with CrossingWorkload(db):
        while windows == 0 or '"state":"streaming"' not in pipe.attempt("status", source=None).stdout:
            # A machine too busy for so short a window still gets through.
            window, windows = pipe.spawn("drain", window="1s" if windows % 20 < 19 else "10s"), windows + 1
            with contextlib.suppress(subprocess.TimeoutExpired):
                window.communicate(timeout=chance.uniform(0.1, 0.9) if windows % 3 == 0 else None)
            window.kill()
    pipe.catch_up()
    print(f"{ROWS} rows took {windows} windows")
    assert windows > 3
    expected = db("SELECT * FROM t ORDER BY id")
    if isinstance(reader, Lake):
        assert query(f"{pipe.run('sql', 't')['sql']} ORDER BY id") == expected
        pipe.run("compact")
        assert query("SELECT id, v, big FROM files ORDER BY id", reader.base_files()) == expected
    else:
        assert replayed(reader) == expected


def test_a_row_that_moves_again_as_the_load_ends_keeps_its_toasted_value(db, pipe, nats):
    """It moves behind the cursor, and again after the last drain has begun, while a lock on `a` holds that up."""
    db("ALTER TABLE t ADD big text, ALTER big SET STORAGE EXTERNAL", "CREATE TABLE a (LIKE t INCLUDING ALL)")
    db("INSERT INTO a VALUES (2000, 'a', repeat('a', 3000))")
    # Wide, so that the reader does not have the last row in hand from the start.
    db("INSERT INTO t SELECT n, repeat('v', 1800) FROM generate_series(1, 1000) n")
    db("UPDATE t SET v = 'last', big = repeat('b', 3000) WHERE id = 1000")
    pipe = pipe.but(**nats.options, max_rows_per_second=250)
    pipe.drain(tables="a")
    sent, window, holder = nats.info().state.messages, pipe.spawn("drain"), db.connect()
    wait_until(lambda: nats.info().state.messages > sent, "the load of t begins")
    db("UPDATE a SET id = 2001", "UPDATE t SET id = -1 WHERE id = 1000")
    with holder.transaction():
        holder.execute("LOCK TABLE a")
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation' AND query LIKE '%LIMIT 1;%'"
        wait_until(lambda: db(waiting), "the drain waits for the lock")
        db("UPDATE t SET id = -2 WHERE id = -1")
    window.communicate()
    pipe.catch_up()
    assert not [r for r in nats.records() if r.key["id"] == 1000 and r.value and r.value["op"] == "r"]
    assert replayed(nats) == db("SELECT * FROM t UNION ALL SELECT * FROM a ORDER BY id")


def test_a_window_that_loads_is_not_caught_up_until_the_log_has_replayed_over_the_load(db, pipe, lake):
    pipe.drain()
    db("CREATE TABLE a (id int PRIMARY KEY)", "INSERT INTO a SELECT generate_series(1, 400)")
    rationer, url = db.behind(lambda port: Rationer(port, left=0))
    window = pipe.spawn("drain", source=url, window="10s", max_rows_per_second=200)
    assert any("loading public.a" in line for line in window.stderr)
    db("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 3000) n")
    report = json.loads(window.communicate()[0])
    rationer.close()
    assert (report["status"], report["snapshot_rows"]) == ("more", 400)
    assert pipe.drain()["status"] == "caught_up" and lake.current() == in_source(db)
