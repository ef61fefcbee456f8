"""The state machine's steps, each in a Lambda process of its own, with items shuffled, doubled and killed."""

import contextlib
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.database import swap_columns
from harness.lambda_api import Lambda
from harness.planted import SECRET, files_with_secret
from harness.workload import Workload


def step(pipeline, name, timeout=120, **event):
    with Lambda(pipeline) as function:
        answer = function.invoke({"step": name, "pipeline": "tidegate"} | event, timeout)
    assert "errorType" not in answer, answer
    return answer


def work(pipeline, item):
    while not step(pipeline, "work", item=item)["done"]:
        pass


def work_until_killed(pipeline, proxy, item, at_path):
    """Kills a worker as soon as it has written an object whose path holds `at_path`."""
    with Lambda(pipeline) as function:
        has_written = threading.Event()

        def kill(request):
            if request.method == "PUT" and at_path in request.path:
                function.process.kill()
                has_written.set()

        proxy.after = kill
        function.events.put(({"step": "work", "item": item}, 2**32))
        assert has_written.wait(120)
        proxy.behave()


def run_machine(pipeline, proxy):
    """Returns the items that were handed out."""
    handed_out, chance = [], random.Random(1)
    while True:
        items = step(pipeline, "plan")["items"]
        for item, at_path in zip(items, ["staging", "commit.json"], strict=False):
            work_until_killed(pipeline, proxy, item, at_path)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda item: work(pipeline, item), chance.sample(items * 2, 2 * len(items))))
        handed_out += items
        if not step(pipeline, "finish")["more"]:
            return handed_out


def assert_equal_with_each_row_once(pipeline):
    (verdict,) = pipeline.run("verify")["tables"]
    assert (verdict["status"], verdict["changing"], verdict["lake_rows"]) == ("equal", 0, verdict["source_rows"])


def test_a_load_and_a_compaction_are_shared_out(db, cloud, s3_lake, proxy):
    db("ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    db("INSERT INTO t SELECT n, repeat('x', 40000) FROM generate_series(1, 3000) n")
    workload = Workload(db)
    workload.live, workload.next_id = list(range(1, 3001, 7)), 3001
    cloud = cloud.but(workers=2)
    with workload:
        loaded = run_machine(cloud, proxy)
    assert len([item for item in loaded if "load" in item]) >= 5
    assert s3_lake.entry()["status"] == "active"

    db("UPDATE t SET v = 'new' WHERE id % 8 = 0")
    cloud.drain()
    compacted = run_machine(cloud, proxy)
    assert len(compacted) >= 2 and all("compact" in item for item in compacted)
    entry = s3_lake.entry()
    assert entry["base_epoch"] == entry["latest_delta_epoch"]
    for item in loaded[:1] + compacted[:1]:
        work(cloud, item)
    assert s3_lake.entry() == entry
    assert_equal_with_each_row_once(cloud)


def test_a_collection_is_shared_out(mongo, tidegate, on_aws, proxy):
    mongo.app.t.insert_many({"_id": -n, "v": "x" * 10000} for n in range(4000))
    cloud = tidegate.but(source=mongo.url(), workers=2, **on_aws)
    assert len(run_machine(cloud, proxy)) >= 3
    assert_equal_with_each_row_once(cloud)


def test_a_worker_that_runs_out_of_time_keeps_what_it_has_read(db, cloud):
    db("INSERT INTO t SELECT n, repeat('x', 1500) FROM generate_series(1, 20000) n")
    item = step(cloud.but(workers=2), "plan")["items"][0]
    assert step(cloud.but(max_rows_per_second=200), "work", timeout=8, item=item) == {"done": False}
    assert 0 < cloud.run("status")["tables"][0]["progress"]["rows"] <= 1600
    cloud.catch_up()
    assert_equal_with_each_row_once(cloud)


def test_a_worker_reads_no_partition_that_was_attached_since_the_plan(empty_db, cloud, s3_lake):
    db, cloud = empty_db, cloud.but(workers=2, columns="u.v=mask")
    db("CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)", "CREATE TABLE u (LIKE t INCLUDING ALL)")
    db("CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (1) TO (MAXVALUE)", f"INSERT INTO u VALUES (0, '{SECRET}')")
    db("INSERT INTO t SELECT n, repeat('x', 1500) FROM generate_series(1, 20000) n")
    item = step(cloud, "plan")["items"][0]
    db("ALTER TABLE t ATTACH PARTITION u DEFAULT")
    with Lambda(cloud) as function:
        assert "gained a partition with rows" in function.invoke({"step": "work", "item": item}).get("errorMessage", "")
    db("ALTER TABLE t DETACH PARTITION u")
    cloud.catch_up()
    assert len(s3_lake.current()) == 20000 and not files_with_secret(s3_lake.root)


def test_a_worker_follows_columns_that_have_swapped_names_since_the_plan(db, cloud, s3_lake):
    cloud = cloud.but(workers=2, columns="t.ssn=mask")
    db("ALTER TABLE t ADD ssn text")
    db(f"INSERT INTO t SELECT n, repeat('x', 1500), '{SECRET}' FROM generate_series(1, 20000) n")
    item = step(cloud, "plan")["items"][0]
    db(swap_columns("v", "ssn"))
    with Lambda(cloud) as function:
        function.invoke({"step": "work", "item": item})
    db(swap_columns("v", "ssn"))
    cloud.catch_up()
    assert [row[1:] for row in s3_lake.current()] == [("x" * 1500, "****")] * 20000
    assert not files_with_secret(s3_lake.root)


@pytest.mark.parametrize("event", [{"step": "dance"}, {"step": "work"}, {"step": "work", "item": {"load": 7}}])
def test_a_malformed_step_is_a_configuration_error(db, cloud, event):
    with Lambda(cloud) as function:
        assert function.invoke(event)["errorType"] == "ConfigurationError"


def test_pipelines_share_a_checkpoint_table(db, cloud, name):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO t VALUES (1); INSERT INTO u VALUES (1), (2)")
    for table, rows in [("t", 1), ("u", 2)]:
        source = db.url(slot=table, publication=table)
        pipeline = cloud.but(id=table, tables=table, source=source, target=f"s3://{name}/{table}")
        assert pipeline.drain()["snapshot_rows"] == rows
    assert [[entry["table"] for entry in cloud.run("status", id=id)["tables"]] for id in "tu"] == [
        ["public.t"],
        ["public.u"],
    ]


def test_five_thousand_tables_fit_dynamodbs_items(empty_db, pipe, tmp_path):
    """SQLite holds the same documents. moto takes minutes, since it copies its table for each write."""
    db = empty_db
    for first in range(0, 5000, 500):
        db(";".join(f"CREATE TABLE t{n} (id int PRIMARY KEY)" for n in range(first, first + 500)))
    db("INSERT INTO t4999 VALUES (1)")
    assert pipe.run("init", target="stdout", log_level="warn")["snapshot_rows"] == 1
    with contextlib.closing(sqlite3.connect(tmp_path / ".tidegate/state.db")) as store:
        sizes = store.execute(
            "SELECT length(document) FROM checkpoints UNION ALL SELECT length(document) FROM tables"
        ).fetchall()
    assert len(sizes) == 5001 and max(sizes) < (10_000,)
