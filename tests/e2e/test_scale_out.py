"""The state machine's steps, each in a Lambda process of its own, with items shuffled, doubled and killed."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.lambda_api import Lambda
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


@pytest.mark.parametrize("event", [{"step": "dance"}, {"step": "work"}, {"step": "work", "item": {"load": 7}}])
def test_a_malformed_step_is_a_configuration_error(db, cloud, event):
    with Lambda(cloud) as function:
        assert function.invoke(event)["errorType"] == "ConfigurationError"


def test_pipelines_share_a_checkpoint_table_and_five_thousand_tables_fit_its_items(empty_db, pipe, on_aws, aws, name):
    db = empty_db
    for first in range(0, 5000, 500):
        db(";".join(f"CREATE TABLE t{n} (id int PRIMARY KEY, v text)" for n in range(first, first + 500)))
    pipe = pipe.but(**on_aws | {"target": "stdout", "catalog": None})
    db("INSERT INTO t4999 VALUES (1)")
    assert (
        pipe.run("init", id="one", source=db.url(slot="one", publication="one"), tables="t4999")["snapshot_rows"] == 1
    )
    assert pipe.run("init", log_level="warn")["snapshot_rows"] == 1
    pages = aws.client("dynamodb").get_paginator("scan").paginate(TableName=name)
    sizes = [len(json.dumps(item)) for page in pages for item in page["Items"]]
    assert len(sizes) == 5003 and max(sizes) < 10_000
