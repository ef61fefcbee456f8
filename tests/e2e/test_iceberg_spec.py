"""The Iceberg table keeps to the specification: its own Java library reads rows, changes and metrics from it."""

import itertools
import json
import math
import random
import signal
import threading
from collections import Counter
from decimal import Decimal

from pyiceberg.manifest import ManifestEntryStatus as Status
from pyiceberg.table import StaticTable

from harness.current import from_iceberg, from_source, iceberg_table
from harness.iceberg_readers import current_metadata
from harness.iceberg_tables import rows_of
from harness.java_readers import ask_iceberg
from harness.planted import SECRET, files_with_secret
from harness.values import RANDOM_TABLE, SETUP, TYPES, as_stored, insert_random_rows

KEEP_NOTHING = {"keep_replaced": "0s", "keep_changes": "0s"}
# Enough for a file that is too heavy to be merged with the next rows.
HEAVY_ROWS = "INSERT INTO t SELECT n, repeat('x', 50000) FROM generate_series(1, 100) n"


def latest_metadata(lake):
    return lake.root / lake.entry()["iceberg_metadata"]


def hint(lake):
    return int((lake.root / "public.t/metadata/version-hint.text").read_text())


def by_folder(lake):
    return rows_of(StaticTable.from_metadata(str(lake.root / "public.t")))


def entries(table, snapshot):
    (manifest,) = snapshot.manifests(table.io)
    found = manifest.fetch_manifest_entry(table.io, discard_deleted=False)
    counts = [manifest.existing_files_count, manifest.added_files_count, manifest.deleted_files_count]
    assert counts == [sum(entry.status == status for entry in found) for status in Status]
    return sorted((entry.status, entry.snapshot_id, entry.sequence_number) for entry in found)


def compact_after(db, pipe, statement, **options):
    db(statement)
    pipe.drain()
    pipe.run("compact", **options)


def as_printed(value, is_float):
    if isinstance(value, list):
        return [as_printed(item, is_float) for item in value]
    if is_float and value is not None:
        return "NaN" if math.isnan(float(value)) else float(value)
    return value.hex() if isinstance(value, bytes) else value


def test_the_java_library_reads_the_sources_values_from_the_base_and_from_a_folder(empty_db, pipe, lake):
    empty_db(SETUP, RANDOM_TABLE)
    insert_random_rows(empty_db, random.Random(4), 60)
    pipe.drain()
    compact_after(empty_db, pipe, "UPDATE t SET id = id + 100 WHERE id % 2 = 0", **KEEP_NOTHING)
    for location in [latest_metadata(lake), lake.root / "public.t"]:
        (rows,) = ask_iceberg(location, "rows")
        rows.sort(key=lambda row: row["id"])
        for number, kind in enumerate(TYPES):
            for column, expected in as_stored(empty_db, number).items():
                found, is_float = [row[column] for row in rows], kind.stored_as == "float"
                assert as_printed(found, is_float) == as_printed(expected, is_float), (location, kind.sql)


def test_replaying_the_changelog_gives_the_source_at_each_snapshot(db, pipe, lake):
    db(HEAVY_ROWS)
    states = []
    for statement in [
        "SELECT",
        "INSERT INTO t VALUES (101, 'a'), (102, 'b')",
        "DELETE FROM t WHERE id = 101",
        "UPDATE t SET v = 'c' WHERE id = 7",
        "TRUNCATE t",
        "INSERT INTO t VALUES (1, 'd')",
    ]:
        compact_after(db, pipe, statement)
        states.append(Counter(db.rows()))
    db("UPDATE t SET v = 'e'")
    pipe.run("resync", "t", yes=True)
    states.append(Counter(db.rows()))

    (changes,) = ask_iceberg(latest_metadata(lake), "changes")
    snapshots, rows = iceberg_table(lake).snapshots(), Counter()
    for snapshot, expected in zip(snapshots, states, strict=True):
        for change in (change for change in changes if change["snapshot"] == snapshot.snapshot_id):
            apply = {"INSERT": rows.update, "DELETE": rows.subtract}[change["operation"]]
            apply((row["id"], row["v"]) for row in change["rows"])
        is_equal = rows == expected
        assert is_equal, f"at snapshot {snapshot.sequence_number}"
    operations = [snapshot.summary.operation.value for snapshot in snapshots]
    assert operations == ["append", "append", "overwrite", "overwrite", "delete", "append", "overwrite"]


def test_an_entry_names_the_snapshot_that_added_or_removed_its_file(db, pipe, lake):
    db(HEAVY_ROWS)
    for statement in ["SELECT", "INSERT INTO t VALUES (101)", "UPDATE t SET v = '' WHERE id = 101", "TRUNCATE t"]:
        compact_after(db, pipe, statement)
    table = iceberg_table(lake)
    a, b, c, d = (snapshot.snapshot_id for snapshot in table.snapshots())
    assert [entries(table, snapshot) for snapshot in table.snapshots()] == [
        [(Status.ADDED, a, 1)],
        [(Status.EXISTING, a, 1), (Status.ADDED, b, 2)],
        [(Status.EXISTING, a, 1), (Status.ADDED, c, 3), (Status.DELETED, c, 2)],
        [(Status.DELETED, d, 1), (Status.DELETED, d, 3)],
    ]
    figures = ["added-records", "deleted-records", "total-records"]
    assert [table.snapshots()[2].summary[figure] for figure in figures] == ["1", "1", "101"]


def test_a_damaged_manifest_does_not_make_old_files_look_new(db, pipe, lake):
    db(HEAVY_ROWS)
    pipe.drain()
    (manifest,) = lake.root.glob("*/base_metadata/*-m0.avro")
    manifest.write_bytes(b"damaged")
    db("INSERT INTO t VALUES (101)")
    pipe.drain()
    assert f"{manifest} is missing or damaged" in pipe.attempt("compact").stderr
    table = iceberg_table(lake)
    first, second = table.snapshots()
    assert entries(table, second) == [(Status.EXISTING, first.snapshot_id, 1), (Status.ADDED, second.snapshot_id, 2)]


def test_a_removed_files_entry_keeps_none_of_its_values(db, pipe, lake):
    db(f"INSERT INTO t VALUES (1, '{SECRET}')")
    pipe.drain()
    assert any(path.endswith(".avro") for path in files_with_secret(lake.root))
    compact_after(db, pipe, "UPDATE t SET v = 'harmless'", purge=True)
    table = iceberg_table(lake)
    assert Status.DELETED in [status for status, *_ in entries(table, table.current_snapshot())]
    assert files_with_secret(lake.root) == []


def test_a_maximum_comes_from_metrics_only_where_no_nan_is_greater(db, pipe, lake):
    db("ALTER TABLE t ADD d float8, ADD f real, ADD plain float8, ADD only_nan float8, ADD nothing real")
    db("INSERT INTO t VALUES (1, '', 1.5, 1.5, 1.5, 'NaN'), (2, '', 'NaN', 'NaN', 2.5, 'NaN'), (3, '', 0, 0, 0, NULL)")
    pipe.drain()
    *maxima, with_nan = ask_iceberg(latest_metadata(lake), "max:d", "max:f", "max:only_nan", "max:plain", "nan:d")
    assert maxima == [None, None, None, Decimal("2.5")] and [row["id"] for row in with_nan] == [2]
    (metrics,) = iceberg_table(lake).inspect.files()["readable_metrics"].to_pylist()
    counts = {name: column["nan_value_count"] for name, column in metrics.items()}
    assert counts == {"d": 1, "f": 1, "plain": 0, "only_nan": 2, "nothing": 0} | dict.fromkeys(["id", "v", "__exact"])


def test_the_folder_and_the_base_can_be_opened_whenever_a_compaction_is_killed(db, pipe, lake, disk_faults):
    pipe.drain()
    for step in itertools.count():
        before, version = from_source(db), hint(lake)
        db(f"INSERT INTO t VALUES ({step})")
        pipe.drain()
        killed = pipe.but(disk_faults(DISK_KILL_AT=step * 3)).attempt("compact", **KEEP_NOTHING)
        assert by_folder(lake) == from_source(db) and hint(lake) > version
        assert from_iceberg(lake) in (before, from_source(db))
        pipe.run("compact", **KEEP_NOTHING)
        assert by_folder(lake) == from_iceberg(lake) == from_source(db)
        if killed.returncode == 0:
            break
    assert step > 10
    assert [path.name for path in lake.root.glob("*/metadata/v[0-9]*")] == [f"v{hint(lake)}.metadata.json"]


def test_a_compaction_that_wakes_late_does_not_move_the_hint_back(db, cloud, s3_lake, proxy):
    cloud = cloud.but(catalog=None)
    cloud.drain()
    db("INSERT INTO t VALUES (1)")
    # This leaves the commit to the compaction.
    cloud.drain(freshness="1h")
    is_held, may_go_on, has_landed = threading.Event(), threading.Event(), threading.Event()
    held = []

    def hold_first_write(request):
        if request.is_write and "version-hint.text" in request.path and not held:
            held.append(request)
            is_held.set()
            may_go_on.wait()

    proxy.before = hold_first_write
    proxy.after = lambda request: has_landed.set() if held and request is held[0] else None
    late = cloud.spawn("compact")
    assert is_held.wait(60)
    late.send_signal(signal.SIGSTOP)
    compact_after(db, cloud, "INSERT INTO t VALUES (2)")
    s3_lake.fetch()
    version = hint(s3_lake)
    assert version > int(held[0].body)
    may_go_on.set()
    assert has_landed.wait(60)
    s3_lake.fetch()
    assert hint(s3_lake) == version
    late.send_signal(signal.SIGCONT)
    stderr = late.communicate()[1]
    assert late.returncode == 0, stderr
    assert s3_lake.entry()["base_version"] == 3 and hint(s3_lake) == version
    latest = json.loads(current_metadata(s3_lake.root / "public.t").read_text())["snapshots"][-1]
    assert latest["summary"]["total-records"] == "2"
