"""When a window returns, each table's folder holds an Iceberg table of the source's rows."""

import base64
import itertools
import json
import random
import shutil
import signal
import time

import pytest
from bson import json_util

from harness.current import from_iceberg, from_source, glue_catalog
from harness.documents import in_collection
from harness.iceberg_readers import by_clickhouse, by_polars, by_pyiceberg, current_metadata
from harness.iceberg_tables import files_of, in_folder, java_values, paths_of, position_of, rows_of, values_of
from harness.planted import SECRET, files_with_secret
from harness.values import RANDOM_TABLE, SETUP, insert_random_rows
from servers import wait_until

KEEP_NOTHING = {"keep_replaced": "0s", "keep_changes": "0s"}
THOUSAND = "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 1000) n"
# With this much memory, a round holds 1 MiB of changes and a file 1 MiB of rows.
TINY = {"memory": "8MiB"}
LARGE = "INSERT INTO t SELECT n, md5(n::text) || md5((-n)::text) FROM generate_series(1, 100000) n"
STEPS = [
    "INSERT INTO t SELECT n, repeat(md5(n::text), 300), n FROM generate_series(1, 20) n",
    "UPDATE t SET n = -n WHERE id < 4",
    "UPDATE t SET n = 0 WHERE id = 1; UPDATE t SET id = 100 WHERE id = 2; DELETE FROM t WHERE id = 5",
    "DELETE FROM t WHERE id = 6; INSERT INTO t VALUES (6, NULL, 6), (0, 'first', 0)",
    "ALTER TABLE t ADD later text; UPDATE t SET later = 'x' WHERE id = 7",
    "ALTER TABLE t ADD filled int DEFAULT 7; UPDATE t SET n = 1 WHERE id = 8",
    "ALTER TABLE t RENAME v TO w; UPDATE t SET n = 2 WHERE id = 8",
    "ALTER TABLE t DROP later; DELETE FROM t WHERE id = 9",
    "ALTER TABLE t ALTER id TYPE bigint",
    "UPDATE t SET n = 3 WHERE id IN (8, 10)",
    "INSERT INTO t VALUES (200); TRUNCATE t; INSERT INTO t VALUES (8, 'again')",
    "DELETE FROM t",
]


def drain_after(db, pipe, statement, **options):
    db(statement)
    return pipe.drain(**options)


@pytest.mark.parametrize("version", [2, 3])
def test_four_readers_get_the_sources_rows_after_each_window(db, pipe, lake, java_engine, version):
    db("ALTER TABLE t ADD n int, ALTER v SET STORAGE EXTERNAL")
    folder, formats = lake.root / "public.t", set()
    for statement in STEPS:
        assert drain_after(db, pipe, statement, iceberg_version=version)["status"] == "caught_up"
        expected = from_source(db)
        for read in (by_pyiceberg, by_polars, by_clickhouse):
            assert values_of(read(folder)) == expected, (read.__name__, statement)
        assert java_values(java_engine.rows(folder), expected[0]) == expected, statement
        table = in_folder(lake)
        formats |= {file.file_format.value for file in files_of(table, content=1)}
        assert files_of(table, content=2) == [] and table.metadata.format_version == version
    assert formats == {"PARQUET" if version == 2 else "PUFFIN"}
    assert any(delta["__unchanged"] for delta in lake.deltas())


def test_equal_rows_of_a_keyless_table_are_deleted_one_by_one(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (a int, b text); ALTER TABLE t REPLICA IDENTITY FULL")
    one = "ctid = (SELECT min(ctid) FROM t WHERE a = 1)"
    for statement in [
        "INSERT INTO t SELECT n % 2, NULL FROM generate_series(1, 12) n",
        f"DELETE FROM t WHERE {one}",
        f"UPDATE t SET b = 'x' WHERE {one}; INSERT INTO t VALUES (1, NULL)",
        f"DELETE FROM t WHERE {one}; DELETE FROM t WHERE {one}",
        "ALTER TABLE t DROP b; DELETE FROM t WHERE a = 1",
    ]:
        drain_after(db, pipe, statement)
        assert rows_of(in_folder(lake)) == from_source(db), statement


def test_every_type_has_the_value_that_the_base_has(empty_db, pipe, lake, java_engine):
    empty_db(SETUP, RANDOM_TABLE)
    insert_random_rows(empty_db, random.Random(4), 60)
    pipe.drain()
    java_engine.rewrite(lake.root / "public.t")
    drain_after(empty_db, pipe, "UPDATE t SET id = id + 100 WHERE id % 3 > 0")
    pipe.run("compact")
    current = sorted(java_engine.rows(lake.root / "public.t"), key=lambda row: row["id"])
    assert all(row.pop("__changed_at") for row in current)
    assert current == sorted(java_engine.rows(lake.root / lake.entry()["iceberg_metadata"]), key=lambda row: row["id"])


def test_a_collection_is_current_too(mongo, tidegate, lake):
    pipe, collection = tidegate.but(source=mongo.url(), target="lake"), mongo.app.t
    for change in [
        lambda: collection.insert_many({"_id": key, "v": 0} for key in [1, 2, "two", 3.5, {"a": 1}]),
        lambda: collection.update_many({"_id": {"$in": ["two", {"a": 1}]}}, {"$inc": {"v": 1}}),
        lambda: collection.delete_one({"_id": 2}),
        lambda: (collection.drop(), collection.insert_one({"_id": 1, "v": 5})),
    ]:
        change()
        pipe.drain()
        documents = in_folder(lake, "app.t").scan().to_arrow()["document"].to_pylist()
        assert sorted(json_util.dumps(json_util.loads(text)) for text in documents) == in_collection(collection)


def test_a_reload_and_a_repair_reach_it(db, pipe, lake):
    drain_after(db, pipe, THOUSAND)
    for command, row in [(("resync", "t"), 1), (("verify", "--repair"), 2)]:
        # The log says nothing of a table that no publication has.
        db(f"BEGIN; ALTER PUBLICATION p DROP TABLE t; DELETE FROM t WHERE id = {row}; COMMIT")
        db("ALTER PUBLICATION p ADD TABLE t")
        pipe.attempt(*command, **{"yes": True} if row == 1 else {})
        pipe.catch_up()
        assert rows_of(in_folder(lake)) == from_source(db)


def test_an_incremental_model_misses_no_row(db, pipe, lake):
    model, newest = {}, None

    def refresh():
        nonlocal newest
        rows = in_folder(lake).scan().to_arrow().to_pylist()
        new = [row for row in rows if newest is None or row["__changed_at"] > newest]
        model.update((row["id"], row["v"]) for row in new)
        newest = max(row["__changed_at"] for row in rows)
        assert sorted(model.items()) == db.rows()
        return len(new)

    drain_after(db, pipe, THOUSAND)
    assert refresh() == 1000
    drain_after(db, pipe, "UPDATE t SET v = 'new' WHERE id <= 600")
    assert refresh() == 600 and newest == lake.deltas()[-1]["__commit_time"]
    drain_after(db, pipe, "UPDATE t SET v = 'newer' WHERE id = 1")
    pipe.run("compact", purge=True)
    assert refresh() == 1
    pipe.run("resync", "t", yes=True)
    assert refresh() == 1000


def test_a_column_of_that_name_keeps_it(db, pipe, lake):
    drain_after(db, pipe, "ALTER TABLE t ADD __changed_at int; INSERT INTO t VALUES (1, 'a', 5)")
    (row,) = in_folder(lake).scan().to_arrow().to_pylist()
    assert row["__changed_at"] == 5 and row["__changed_at_2"].year > 2000


def test_the_summary_has_the_sources_position(db, pipe, lake):
    pipe.drain()
    before = db.log_end()
    drain_after(db, pipe, THOUSAND)
    snapshot = in_folder(lake).current_snapshot()
    assert before < position_of(snapshot) and snapshot.summary["tidegate.position"] == lake.manifest()["position"]
    assert (snapshot.summary.operation.value, snapshot.summary["tidegate.seq"]) == ("append", "1000")


def test_freshness_puts_commits_off_and_status_says_how_far(db, pipe, lake):
    pipe = pipe.but(freshness="1h")
    drain_after(db, pipe, THOUSAND)
    loaded = from_source(db)
    for row in (1, 2):
        assert drain_after(db, pipe, f"DELETE FROM t WHERE id = {row}")["status"] == "caught_up"
    status = pipe.tables()["public.t"]["iceberg"]
    assert rows_of(in_folder(lake)) == loaded
    assert (status["is_current"], status["trailing_changes"]) == (False, 2) and status["trailing_seconds"] > 0
    assert "2 changes" in pipe.attempt("status", json=None).stdout
    # An idle window finds it due.
    pipe.drain(freshness="1ms")
    assert rows_of(in_folder(lake)) == from_source(db) and len(in_folder(lake).snapshots()) == 2
    assert pipe.tables()["public.t"]["iceberg"]["is_current"]


def test_run_commits_by_itself_when_freshness_has_passed(db, pipe, lake):
    drain_after(db, pipe, THOUSAND)
    running = pipe.spawn("run", listen="off", flush_interval="10ms", freshness="2s")
    for row in (1, 2):
        db(f"DELETE FROM t WHERE id = {row}")
        wait_until(lambda: rows_of(in_folder(lake)) == from_source(db), "the table is current")
    running.send_signal(signal.SIGTERM)
    assert running.wait() == 0


def test_freshness_off_writes_none_and_says_what_is_left_behind(db, pipe, lake):
    drain_after(db, pipe, THOUSAND, freshness="off")
    pipe.run("compact")
    assert not (lake.root / "public.t/metadata").exists()
    assert pipe.drain()["snapshot_rows"] == 0 and rows_of(in_folder(lake)) == from_source(db)
    assert "Iceberg tables in" in pipe.run("status", freshness="off")["warnings"][0]
    assert "keep their rows" in pipe.run("compact", purge=True, freshness="off")["skipped_tables"][0]["reason"]


def test_a_table_that_fell_behind_the_clean_up_starts_from_the_base(db, pipe, lake):
    drain_after(db, pipe, THOUSAND)
    drain_after(db, pipe, "DELETE FROM t WHERE id = 1", freshness="off")
    pipe.run("compact", freshness="off", **KEEP_NOTHING)
    assert lake.delta_files() == []
    drain_after(db, pipe, "DELETE FROM t WHERE id = 2")
    assert rows_of(in_folder(lake)) == from_source(db)


def test_version_2_is_upgraded_in_place(db, pipe, lake, java_engine):
    for statement in (THOUSAND, "DELETE FROM t WHERE id = 1"):
        drain_after(db, pipe, statement)
    data = paths_of(in_folder(lake))
    for row, version in [(2, 3), (3, 2)]:
        drain_after(db, pipe, f"DELETE FROM t WHERE id = {row}", iceberg_version=version)
        table = in_folder(lake)
        assert [file.file_format.value for file in files_of(table, content=1)] == ["PUFFIN"]
        assert java_values(java_engine.rows(lake.root / "public.t"), ["id", "v"]) == from_source(db)
    assert paths_of(table) == data and table.metadata.next_row_id == 1000


def test_scattered_changes_rewrite_no_large_file_and_leave_few_small_ones(db, pipe, lake):
    pipe = pipe.but(**TINY)
    drain_after(db, pipe, LARGE)
    loaded = {file.file_path for file in files_of(in_folder(lake)) if file.file_size_in_bytes > 1 << 19}
    for window in range(30):
        drain_after(db, pipe, f"UPDATE t SET v = 'new' WHERE id % 1000 = {window}")
    table = in_folder(lake)
    assert len(loaded) > 1 and loaded <= paths_of(table) and len(paths_of(table) - loaded) <= 8
    assert len(files_of(table, content=1)) == 1 and rows_of(table) == from_source(db)


def test_a_file_is_rewritten_once_half_of_it_is_dead(db, pipe, lake):
    drain_after(db, pipe, THOUSAND)
    loaded = paths_of(in_folder(lake))
    drain_after(db, pipe, "DELETE FROM t WHERE id < 500")
    assert paths_of(in_folder(lake)) == loaded
    drain_after(db, pipe, "DELETE FROM t WHERE id = 500")
    table = in_folder(lake)
    assert [file.record_count for file in files_of(table)] == [500] and files_of(table, content=1) == []
    assert rows_of(table) == from_source(db)


def test_updating_every_row_in_many_rounds_is_one_snapshot_and_writes_the_table_once(db, pipe, lake):
    pipe = pipe.but(**TINY)
    drain_after(db, pipe, LARGE)
    size = sum(file.stat().st_size for file in lake.root.glob("public.t/data/*"))
    db("UPDATE t SET v = reverse(v) FROM (SELECT id FROM t ORDER BY md5(v)) mixed WHERE t.id = mixed.id")
    pipe.catch_up()
    table = in_folder(lake)
    assert len(lake.delta_files()) > 3 and len(table.snapshots()) == 2 and rows_of(table) == from_source(db)
    assert sum(file.stat().st_size for file in lake.root.glob("public.t/data/*")) < 2.5 * size


def test_work_that_outlasts_a_window_is_taken_up_by_the_next(db, cloud, s3_lake, proxy):
    db("INSERT INTO t SELECT n, repeat(md5(n::text), 100) FROM generate_series(1, 30000) n")
    cloud = cloud.but(catalog=None)
    cloud.drain(freshness="off")
    assert len(s3_lake.base_files()) > 4
    reads = []

    def slow_down(request):
        if request.method == "GET" and "/base/" in request.path:
            reads.append(request.path)
            time.sleep(1)

    proxy.before = slow_down
    *earlier, _ = cloud.catch_up(window="4s")
    assert earlier and all("trails the lake" in report["warnings"][0] for report in earlier)
    assert len(set(reads)) == len(s3_lake.base_files()) and reads.count(reads[0]) == 1
    s3_lake.fetch()
    metadata = json.loads(current_metadata(s3_lake.root / "public.t").read_text())
    assert [snapshot["summary"]["total-records"] for snapshot in metadata["snapshots"]] == ["30000"]
    assert [path for path in s3_lake.objects() if path.startswith("_tidegate/iceberg/folders/")] == []


def test_a_kill_at_any_step_leaves_a_whole_table_and_its_orphans_are_removed(db, pipe, lake, disk_faults):
    pipe = pipe.but(lease="10ms")
    drain_after(db, pipe, THOUSAND)
    for step in itertools.count():
        before = from_source(db)
        db(f"UPDATE t SET v = '{step}' WHERE id = {step + 1}")
        killed = pipe.but(disk_faults(DISK_KILL_AT=step * 2)).attempt("drain")
        assert values_of(by_pyiceberg(lake.root / "public.t")) in (before, from_source(db))
        pipe.catch_up()
        assert values_of(by_pyiceberg(lake.root / "public.t")) == from_source(db)
        if killed.returncode == 0:
            break
    assert step > 10 and len(in_folder(lake).snapshots()) == step + 2
    pipe.run("compact", **KEEP_NOTHING)
    table = in_folder(lake)
    (snapshot,) = table.snapshots()
    named = paths_of(table) | paths_of(table, 1) | {manifest.manifest_path for manifest in snapshot.manifests(table.io)}
    named |= {snapshot.manifest_list, table.metadata_location, f"{lake.root}/public.t/metadata/version-hint.text"}
    assert {str(path) for folder in ("data", "metadata") for path in lake.root.glob(f"public.t/{folder}/*")} == named


def test_snapshots_that_are_kept_keep_their_files(db, pipe, lake):
    states = []
    for statement in [THOUSAND, "DELETE FROM t WHERE id < 900", "UPDATE t SET v = 'new'", "TRUNCATE t"]:
        drain_after(db, pipe, statement)
        states.append(from_source(db))
    pipe.run("compact")
    table = in_folder(lake)
    assert [rows_of(table, snapshot.snapshot_id) for snapshot in table.snapshots()] == states


def test_a_purge_leaves_no_deleted_row_or_dropped_column_even_in_another_engines_files(db, pipe, lake, java_engine):
    db(THOUSAND, f"UPDATE t SET v = '{SECRET}' WHERE id = 1", f"ALTER TABLE t ADD gone text DEFAULT '{SECRET}'")
    pipe.drain()
    for _ in range(2):
        java_engine.rewrite(lake.root / "public.t")
    drain_after(db, pipe, "DELETE FROM t WHERE id = 1; ALTER TABLE t DROP gone")
    assert any("/data/" in path for path in files_with_secret(lake.root))
    pipe.run("compact", purge=True)
    assert files_with_secret(lake.root) == [] and rows_of(in_folder(lake)) == from_source(db)


def test_a_deleted_rows_values_go_with_keep_deleted(db, pipe, lake):
    drain_after(db, pipe, f"{THOUSAND}; UPDATE t SET v = '{SECRET}' WHERE id = 1")
    drain_after(db, pipe, "DELETE FROM t WHERE id = 1")
    pipe.run("compact", **KEEP_NOTHING)
    assert any("/data/" in path for path in files_with_secret(lake.root))
    pipe.run("compact", keep_deleted="0s", **KEEP_NOTHING)
    assert files_with_secret(lake.root) == []


@pytest.mark.parametrize(
    "pattern", ["data/*-deletes.parquet", "data/*[0-9a-f].parquet", "metadata/*.avro", "metadata/v*"]
)
def test_damaged_files_are_made_again_from_the_lake(db, pipe, lake, pattern):
    for statement in (THOUSAND, "DELETE FROM t WHERE id = 1"):
        drain_after(db, pipe, statement)
    for path in lake.root.glob(f"public.t/{pattern}"):
        path.write_bytes(path.read_bytes()[:-30])
    db("DELETE FROM t WHERE id = 2")
    done = pipe.attempt("drain")
    assert done.returncode == 0 and "damaged" in done.stderr, done.stderr
    assert rows_of(in_folder(lake)) == from_source(db)


def test_a_lake_that_was_moved_gets_its_table_in_the_new_place(db, pipe, lake, tmp_path):
    drain_after(db, pipe, THOUSAND, target="elsewhere")
    shutil.move(tmp_path / "elsewhere", lake.root)
    pipe.run("compact", **KEEP_NOTHING)
    assert rows_of(in_folder(lake)) == from_source(db) and len(list(lake.root.glob("public.t/data/*"))) == 1


def test_the_base_keeps_its_meaning(db, pipe, lake):
    drain_after(db, pipe, THOUSAND)
    loaded = from_source(db)
    drain_after(db, pipe, "DELETE FROM t WHERE id = 1")
    assert from_iceberg(lake) == loaded != rows_of(in_folder(lake))


def test_a_few_changes_do_not_make_a_large_base_due(db, pipe, lake):
    db("INSERT INTO t SELECT n, repeat('x', 70000) FROM generate_series(1, 1000) n")
    pipe.drain()
    for row in range(1, 1000, 100):
        drain_after(db, pipe, f"UPDATE t SET v = 'new' WHERE id = {row}")
    assert pipe.run("compact", if_worthwhile=True)["bytes_written"] == 0
    assert pipe.run("compact", if_worthwhile=True, freshness="off")["changes"] == 10


def test_full_files_that_compress_well_are_not_merged_for_ever(empty_db, pipe, lake):
    columns = ", ".join(f"repeat(md5((n * {number})::text), 8) AS c{number}" for number in range(1, 41))
    empty_db(
        f"CREATE TABLE t AS SELECT n AS id, {columns} FROM generate_series(1, 9000) n",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    pipe.drain(window="2m", **TINY)
    loaded = paths_of(in_folder(lake))
    assert pipe.run("compact", window="20s", **TINY)["status"] == "caught_up"
    assert len(loaded) > 8 and paths_of(in_folder(lake)) == loaded


def test_a_new_column_does_not_get_the_exact_values_of_a_dropped_one_of_its_name(db, pipe, lake):
    drain_after(db, pipe, "ALTER TABLE t ADD d numeric(5,2); INSERT INTO t VALUES (1, 'a', 'NaN')")
    assert in_folder(lake).scan().to_arrow()["__exact"].to_pylist() == ['{"d":"NaN"}']
    drain_after(db, pipe, "ALTER TABLE t DROP d")
    drain_after(db, pipe, "ALTER TABLE t ADD d numeric(5,2)")
    assert in_folder(lake).scan().to_arrow()["__exact"].to_pylist() == [None]


def test_run_does_not_point_a_view_back_at_a_snapshot_that_a_compaction_has_expired(db, cloud, aws, glue, name):
    def is_current(table):
        view = glue.get_table(DatabaseName=name, Name=table)["Table"]["ViewOriginalText"]
        iceberg = glue_catalog(aws).load_table(f"{name}.{table}__current")
        is_pinned = b"AS OF %d" % iceberg.current_snapshot().snapshot_id in base64.b64decode(view.split()[-2])
        return is_pinned and rows_of(iceberg) == from_source(db, table)

    drain_after(db, cloud, f"{THOUSAND}; CREATE TABLE u (id int PRIMARY KEY)")
    cloud.spawn("run", listen="off", flush_interval="10ms")
    db("DELETE FROM t WHERE id = 1")
    wait_until(lambda: is_current("t"), "the delete has arrived")
    cloud.run("compact", purge=True)
    db("INSERT INTO u VALUES (1)")
    wait_until(lambda: is_current("u"), "the insert has arrived")
    assert is_current("t")


def test_a_compaction_finds_a_missing_file(db, pipe, lake):
    drain_after(db, pipe, THOUSAND)
    next(lake.root.glob("public.t/data/*")).unlink()
    pipe.run("compact")
    assert rows_of(in_folder(lake)) == from_source(db)


def test_a_column_with_a_name_that_iceberg_reserves_gets_another(db, pipe, lake, java_engine):
    drain_after(db, pipe, f"{THOUSAND}; ALTER TABLE t RENAME v TO _pos")
    drain_after(db, pipe, "UPDATE t SET _pos = 'new' WHERE id = 1")
    assert java_values(java_engine.rows(lake.root / "public.t"), ["id", "_pos_2"])[1] == from_source(db)[1]
