"""A load across many one-second windows, some of them killed, under writes of every kind. TEST_ROWS sets its size."""

import contextlib
import os
import random
import subprocess

import pytest

from harness.lake import Lake, query
from harness.workload import Workload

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
    rows = {}
    for record in reader.each_record():
        after = record.value and record.value["after"]
        if not after:
            rows.pop(record.key["id"], None)
        else:
            big = rows.get(after["id"], (None, None))[1] if after["big"] == UNAVAILABLE else after["big"]
            rows[after["id"]] = (after["v"], big)
    return [(key, *values) for key, values in sorted(rows.items())]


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
