"""`tidegate compact` folds deltas into the base, and removes only what nothing needs."""

import itertools
import json
import random
import time

import pytest

from harness.current import assert_compacts_to_the_source, from_iceberg, from_source, from_view, iceberg_table
from harness.documents import in_collection, live_documents
from harness.iceberg_tables import PROGRESS, in_folder
from harness.lake import rows_of
from harness.lambda_api import Lambda
from harness.values import RANDOM_TABLE, SETUP, insert_random_rows
from harness.workload import Workload

KEEP_NOTHING = {"keep_replaced": "0s", "keep_changes": "0s"}
TOASTED = "ALTER TABLE t ADD n int, ALTER v SET STORAGE EXTERNAL"
# 160 MB in memory, and so ten files and three steps, yet quick to compress.
WIDE_ROWS = "INSERT INTO t SELECT n, n || repeat('x', 40000) FROM generate_series(1, 4000) n"


def files_in(lake):
    return {str(path.relative_to(lake.root)) for path in lake.root.rglob("*") if path.is_file()}


def deleted_rows(lake, table="public.t"):
    return rows_of(lake.root / path for path in lake.entry(table)["deleted_files"])


def equals_the_source(pipe):
    return pipe.run("verify")["status"] == "equal"


def test_every_kind_of_change_is_folded_without_the_source(db, pipe, lake):
    db(TOASTED, "INSERT INTO t SELECT n, repeat(n::text, 5000) FROM generate_series(1, 5) n")
    pipe.drain()
    db("UPDATE t SET n = 1", "UPDATE t SET id = 12 WHERE id = 2", "DELETE FROM t WHERE id = 3")
    pipe.drain()
    db("INSERT INTO t VALUES (3, 'again'), (6, repeat('y', 9000))", "UPDATE t SET n = 2 WHERE id > 4")
    pipe.drain()
    report = pipe.run("compact", source=None, checkpoint="/nonexistent/state.db")
    assert (report["status"], report["tables"], report["changes"]) == ("caught_up", 1, 13)
    entry = lake.entry()
    assert (entry["base_epoch"], entry["row_count"], len(entry["base_files"])) == (entry["latest_delta_epoch"], 6, 1)
    assert_compacts_to_the_source(db, pipe, lake)
    db("TRUNCATE t")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_compaction_with_nothing_to_do_commits_nothing(db, pipe, lake):
    pipe.drain()
    before = lake.manifest()
    assert pipe.run("compact")["tables"] == 0
    assert lake.manifest() == before


@pytest.mark.parametrize("key", ["id", None])
def test_every_type_survives_as_a_value_and_as_part_of_a_keyless_row(empty_db, pipe, key):
    db = empty_db
    db(SETUP, RANDOM_TABLE)
    if not key:
        db("ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL")
    insert_random_rows(db, random.Random(1), 60)
    pipe.drain()
    db("UPDATE t SET id = id + 60")
    insert_random_rows(db, random.Random(2), 60)
    db("DELETE FROM t WHERE id % 5 = 0", "UPDATE t SET id = id + 1000 * (id % 2) WHERE id % 3 = 0")
    pipe.drain()
    assert equals_the_source(pipe)
    pipe.run("compact")
    assert equals_the_source(pipe)


def test_values_that_only_exact_can_hold_stay_with_their_rows(empty_db, pipe, lake):
    db = empty_db
    db(
        "CREATE TABLE t (id numeric(4,1) PRIMARY KEY, grid int[], n int)",
        "ALTER TABLE t ALTER grid SET STORAGE EXTERNAL",
    )
    db("INSERT INTO t VALUES ('NaN', array_fill(7, ARRAY[40, 40]), 0), (1, '{1}', 0)")
    pipe.drain()
    db("UPDATE t SET n = 1", "ALTER TABLE t RENAME grid TO board")
    pipe.drain()
    assert from_view(pipe)[1] == [(db.value("SELECT 1.0"), [1], 1), (None, None, 1)]
    pipe.run("compact")
    (special,) = [row for row in rows_of(lake.base_files()) if row["__exact"]]
    assert special["n"] == 1
    assert json.loads(special["__exact"]) == {"id": "NaN", "board": db.value("SELECT max(board)::text FROM t")}


def test_equal_rows_of_a_keyless_table_are_counted_across_files_and_steps(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (id int, v text)", "ALTER TABLE t REPLICA IDENTITY FULL", WIDE_ROWS.replace("n, n", "n % 2, 0"))
    pipe.drain()
    db("DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE id = 1 LIMIT 900)", "INSERT INTO t VALUES (5), (5)")
    pipe.drain()
    pipe.run("compact")
    assert len(lake.base_files()) > 4 and lake.entry()["row_count"] == 3102
    assert equals_the_source(pipe)


def test_documents_are_folded_by_id(mongo, tidegate, lake):
    pipe = tidegate.but(source=mongo.url(), target="lake")
    mongo.app.t.insert_many({"_id": key, "v": "old"} for key in [1, "1", 1.5, {"a": 1}, 7])
    pipe.drain()
    mongo.app.t.update_many({}, {"$set": {"v": "new"}})
    mongo.app.t.delete_one({"_id": "1"})
    pipe.drain()
    pipe.run("compact")
    assert lake.entry("app.t")["row_count"] == 4
    assert live_documents(lake) == in_collection(mongo.app.t)
    assert [(row["_id"], row["v"]) for row in deleted_rows(lake, "app.t")] == [('"1"', "old")]


def test_a_deleted_row_is_kept_apart_until_its_time_is_up(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    pipe.drain()
    for statement in ["DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'last'; DELETE FROM t WHERE id = 2"]:
        db(statement)
        pipe.drain()
        assert_compacts_to_the_source(db, pipe, lake)
    times = [row["__commit_time"] for row in lake.deltas() if row["__op"] == "D"]
    deleted = sorted((row["id"], row["v"], row["__deleted_at"]) for row in deleted_rows(lake))
    assert deleted == [(1, "a", times[0]), (2, "last", times[1])]
    assert len(lake.entry()["deleted_files"]) == 1
    pipe.run("compact", keep_deleted="1ms", **KEEP_NOTHING)
    assert deleted_rows(lake) == [] and not list(lake.root.glob("*/deleted/*"))
    assert from_iceberg(lake) == from_source(db)


def test_only_the_files_that_changes_touch_are_rewritten(db, pipe, lake):
    db(WIDE_ROWS)
    pipe.drain()
    before = lake.base_files()
    db("UPDATE t SET v = 'new' WHERE id = 1000", "INSERT INTO t VALUES (9999, 'new')")
    pipe.drain()
    pipe.run("compact")
    assert len(before) >= 8 and len(set(before) - set(lake.base_files())) == 1
    assert iceberg_table(lake).scan(selected_fields=["id"]).to_arrow().num_rows == 4001
    assert equals_the_source(pipe)


def test_small_files_are_merged(db, pipe, lake):
    db("INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(1, 20000) n")
    pipe.drain(flush_rows=1)
    assert len(lake.base_files()) > 3
    for row in range(3):
        db(f"INSERT INTO t VALUES ({-row})")
        pipe.drain()
        assert_compacts_to_the_source(db, pipe, lake)
    assert len(lake.base_files()) <= 2


def test_more_deltas_than_memory_holds_rewrite_the_base_once(db, pipe, lake):
    db(TOASTED, "INSERT INTO t VALUES (0, repeat('x', 9000), 0)")
    pipe.drain()
    for batch in range(4):
        db(f"INSERT INTO t SELECT n + {batch} * 500, 'v' FROM generate_series(1, 500) n", "UPDATE t SET n = n + 1")
        pipe.drain()
    pipe.run("compact", compact_memory="1KB")
    assert len(iceberg_table(lake).snapshots()) == 2
    assert from_iceberg(lake) == from_source(db)


def test_a_deadline_leaves_steps_for_the_next_run_and_readers_on_the_old_base(db, pipe, lake):
    db(WIDE_ROWS)
    pipe.drain()
    db("UPDATE t SET v = 'new' WHERE id % 100 = 0", "DELETE FROM t WHERE id % 100 = 1")
    pipe.drain()
    before, runs = lake.base_files(), 0
    while pipe.run("compact", window="1ms", workers=1)["status"] == "more" and lake.base_files() == before:
        assert runs < 10
        db(f"INSERT INTO t VALUES ({-runs})")
        pipe.drain()
        runs += 1
    assert runs >= 2 and lake.base_files() != before
    assert equals_the_source(pipe)


def test_a_reload_ends_a_compaction_that_is_under_way_and_damaged(db, pipe, lake):
    db(WIDE_ROWS)
    pipe.drain()
    db("UPDATE t SET v = 'new' WHERE id % 100 = 0")
    pipe.drain()
    assert pipe.run("compact", window="1ms", workers=1)["status"] == "more"
    (found,) = lake.root.glob("_tidegate/compactions/*")
    truncate(found)
    assert f"{found} is damaged" in pipe.refused("compact")
    db("DELETE FROM t WHERE id > 3")
    pipe.run("resync", "t", yes=True)
    pipe.run("compact", **KEEP_NOTHING)
    assert set(lake.root.glob("*/base/*")) == set(lake.base_files())
    assert from_iceberg(lake) == from_source(db)


def test_a_compaction_killed_at_each_disk_operation_is_finished_by_the_next(db, pipe, lake, disk_faults):
    workload = Workload(db)
    pipe.drain()
    for step in itertools.count():
        for _ in range(3):
            workload.transaction()
        pipe.drain()
        killed = pipe.but(disk_faults(DISK_KILL_AT=step * 2)).attempt("compact", **KEEP_NOTHING)
        assert from_view(pipe) == from_source(db)
        if killed.returncode == 0:
            break
        pipe.run("compact", **KEEP_NOTHING)
        assert from_iceberg(lake) == from_source(db)
    assert step > 15
    assert set(lake.root.glob("*/base/*")) == set(lake.base_files())


def test_compactions_run_beside_each_other_and_beside_the_drain(db, pipe, lake):
    pipe.drain()
    running = pipe.spawn("run", flush_interval="20ms")
    with Workload(db) as workload:
        for _ in range(15):
            pair = [pipe.spawn("compact", keep_replaced="1s") for _ in range(2)]
            for stderr, process in [(process.communicate()[1], process) for process in pair]:
                assert process.returncode == 0, stderr
    running.terminate()
    assert "committed to" not in running.communicate()[1]
    pipe.catch_up()
    assert lake.changes("id", "v") == workload.changes
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_lost_reply_to_any_request_commits_nothing_twice(db, cloud, s3_lake, proxy):
    db("CREATE TABLE bag (n int)", "ALTER TABLE bag REPLICA IDENTITY FULL")
    cloud.drain()
    db("INSERT INTO bag VALUES (1), (1)")
    cloud.drain()
    seen = set()

    def lose_first_reply(request):
        is_first = request.method == "PUT" and (request.path, request.body) not in seen
        seen.add((request.path, request.body))
        return 500 if is_first else None

    proxy.after = lose_first_reply
    assert cloud.run("compact")["changes"] == 2
    assert s3_lake.base("public.bag") == [{"n": 1}, {"n": 1}]


def test_what_is_replaced_stays_for_its_retention_and_the_change_log_for_its_own(db, pipe, lake):
    pipe.drain()
    for row in range(3):
        db(f"INSERT INTO t VALUES ({row})")
        pipe.drain()
        before = files_in(lake)
        assert pipe.run("compact")["files_removed"] == 0 and before <= files_in(lake)
    assert len(iceberg_table(lake).snapshots()) == 4

    pipe.run("compact", keep_replaced="0s", keep_changes="forever")
    assert len(lake.delta_files()) == 3 and len(iceberg_table(lake).snapshots()) == 1
    assert set(lake.root.glob("*/base/*")) == set(lake.base_files()) and len(in_folder(lake).snapshots()) == 1
    # A metadata file, a manifest list and a manifest; the current table has its version hint too.
    assert [len(list(lake.root.glob(f"*/{folder}/*"))) for folder in ("base_metadata", "metadata")] == [3, 4]

    db("INSERT INTO t VALUES (9)")
    pipe.drain()
    pipe.run("compact", "t", if_worthwhile=True, **KEEP_NOTHING)
    assert lake.delta_files() == [] and list(lake.root.glob("_tidegate/*/*")) == [lake.root / PROGRESS]
    (lake.root / "manifest.json").unlink()
    assert_compacts_to_the_source(db, pipe, lake)


def test_staged_files_that_were_cleaned_up_can_never_be_committed(db, cloud, s3_lake, proxy):
    cloud.drain()
    # So that the staged file is all that there is to remove.
    cloud.run("compact", **KEEP_NOTHING)
    db("INSERT INTO t VALUES (1, 'a')")
    removed = []

    def clean_up_before_the_commit(request):
        if request.method == "PUT" and "commit.json" in request.path:
            proxy.behave()
            time.sleep(2)
            removed.append(cloud.run("compact", **KEEP_NOTHING)["files_removed"])

    proxy.before = clean_up_before_the_commit
    assert "staged before its last clean-up" in cloud.attempt("drain").stderr
    assert removed == [1] and s3_lake.changes() == [("I", 1)]


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("victim", "damage"),
    [
        (lambda lake: lake.base_files()[0], truncate),
        (lambda lake: lake.base_files()[0], lambda path: path.unlink()),
        (lambda lake: lake.delta_files()[-1], truncate),
        (lambda lake: lake.delta_files()[-2], lambda path: path.unlink()),
        (lambda lake: lake.root / "manifest.json", truncate),
        (lambda lake: lake.root / "_tidegate/commit.json", truncate),
    ],
    ids=["short base", "missing base", "short delta", "missing delta", "manifest", "record"],
)
def test_damage_is_named_and_nothing_is_deleted(db, pipe, lake, victim, damage):
    pipe.drain()
    for row in range(3):
        db(f"INSERT INTO t VALUES ({row})")
        pipe.drain()
        if row == 0:
            pipe.run("compact")
    path = victim(lake)
    content = path.read_bytes()
    damage(path)
    before = files_in(lake)
    named = path if path.exists() or "base" in path.parts else path.parent
    assert f"{named} is damaged" in pipe.refused("compact", **KEEP_NOTHING)
    # The current table is sound, and may have let its old snapshots expire.
    assert before <= files_in(lake) and all(new.startswith("public.t/metadata/v") for new in files_in(lake) - before)
    path.write_bytes(content)
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_damaged_table_does_not_hold_up_the_others_and_a_resync_mends_it(db, pipe, lake):
    db("CREATE TABLE u (id int PRIMARY KEY)")
    pipe.drain()
    db("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
    pipe.drain()
    truncate(lake.delta_files()[0])
    assert "tidegate resync" in pipe.refused("compact")
    assert from_iceberg(lake, "u") == from_source(db, "u")
    pipe.run("resync", "t", yes=True)
    assert_compacts_to_the_source(db, pipe, lake)


def test_the_schedule_passes_over_a_few_changes_to_a_large_table(db, cloud, s3_lake):
    db(WIDE_ROWS, "CREATE TABLE small (id int PRIMARY KEY)")
    cloud.drain()
    db("DELETE FROM t WHERE id = 1; INSERT INTO small VALUES (1)")
    cloud.drain()
    with Lambda(cloud.but(source="", checkpoint=""), "compact") as function:
        assert function.invoke()["tables"] == 1
        assert [s3_lake.entry(table)["row_count"] for table in ["public.t", "public.small"]] == [4000, 1]
        db("DELETE FROM t WHERE id <= 500")
        cloud.drain()
        assert function.invoke()["changes"] == 500


def test_bad_input_is_refused(db, pipe):
    assert "holds no lake yet" in pipe.refused("compact")
    pipe.drain()
    assert "no one table named nope" in pipe.refused("compact", "nope", code=2)
    assert "--keep-changes" in pipe.refused("compact", keep_changes="always", code=2)
    assert "only a lake" in pipe.refused("compact", target="stdout", code=2)
