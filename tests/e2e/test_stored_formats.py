"""What every release has stored can be opened and continued, exactly where it stopped.

tests/fixtures/stored/generate adds a release's folder. Never alter one: if this fails, so will a user's upgrade.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys

import duckdb
import pytest
from pyiceberg.table import StaticTable

from harness.binary import PROJECT, Pipeline
from harness.iceberg_tables import in_glue
from harness.lake import Lake
from harness.stored import Stores, read_json
from harness.twins import TWINS
from servers import HOST

STORED = PROJECT / "tests/fixtures/stored"
CASES = sorted(file.parent for file in STORED.glob("*/*/*/case.json"))


@pytest.fixture(scope="module")
def twin_of(scratch):
    """The source of a version's pipelines, with its whole history in its log, and a last step that none has seen."""

    @functools.cache
    def create(folder):
        described = read_json(folder / "source.json")
        twin, history = TWINS[folder.name](described["identity"]), described["history"]
        twin.create(scratch(), cleanup)
        twin.write(0, history[0])
        for case in folder.glob("*/case.json"):
            twin.keep_log_for(read_json(case)["name"])
        for step, changes in enumerate(history[1:], 1):
            twin.write(2 * step, changes)
        return twin, [tuple(change) for changes in history[1:] for change in changes]

    with contextlib.ExitStack() as cleanup:
        yield create


@pytest.mark.parametrize("saved", CASES, ids=lambda case: "-".join(case.parts[-3:]))
def test_a_stored_pipeline_goes_on_where_it_stopped(saved, twin_of, tmp_path, aws, kafka_address, nats_server):
    (twin, changes), case = twin_of(saved.parent), read_json(saved / "case.json")
    stores = Stores(case["name"], case["options"], tmp_path / "work", aws, kafka_address, f"{HOST}:{nats_server.port}")
    stores.restore(saved)
    source, reader, pipeline = twin.source, stores.reader, stores.pipeline(twin.url(case["name"]))
    assert pipeline.run("status", source=None)["tables"]
    # Of a broker's events, only what tidegate reads back was kept.
    earlier = [tuple(event) for event in case.get("events", [])]
    kept = len(source.delivered(reader)) if earlier else 0

    reports = pipeline.catch_up()
    # Nothing is loaded again. In a load's other half, the history deletes as many rows as it adds.
    assert sum(report["snapshot_rows"] for report in reports) == case["rows_left"]
    assert not reports[-1]["skipped_tables"]
    events = earlier + source.delivered(reader)[kept:]
    assert [event for event in events if event[0] != "R"] == changes
    if "registry" in case["options"]:
        check_registry(pipeline)
    if isinstance(reader, Lake):
        check_lake(pipeline, stores, source)
    else:
        last = {key: (operation, value) for operation, key, value in events}
        assert sorted((key, value) for key, (operation, value) in last.items() if operation != "D") == source.rows()


def check_registry(pipeline):
    changed = pipeline.run("acl", "set", "kept.a.b", tag="sensitivity=PHI", reason="and diagnoses")
    assert (changed["version"], changed["direct_tags"]) == (2, {"sensitivity": "PHI"})
    assert "it has names" in json.dumps(pipeline.run("acl", "history", "kept.a.b"))
    assert "an incident" in json.dumps(pipeline.run("acl", "history", "kept.a.c"))


def check_lake(pipeline, stores, source):
    lake = stores.reader

    def view(table):
        lake.fetch()
        sql = pipeline.run("sql", table)["sql"].replace(f"s3://{stores.name}", str(lake.root))
        with duckdb.connect(config={"threads": 1}) as connection:
            return connection.sql(sql).to_arrow_table().to_pylist()

    def iceberg(table):
        path, settings = lake.entry(table)["iceberg_metadata"], {}
        location = str(lake.root / path)
        if stores.scheme == "s3":
            pointers = [table["Parameters"].get("metadata_location") for table in stores.read_glue()]
            assert (location := f"s3://{stores.name}/{path}") in pointers
            settings = stores.aws.iceberg_settings()
        return StaticTable.from_metadata(location, settings).scan().to_arrow().to_pylist()

    def current(table):
        if "catalog" in stores.options:
            found = in_glue(stores.aws, stores.name, table.removeprefix("public.").replace(".", "_"))
        else:
            found = StaticTable.from_metadata(str(lake.root / lake.entry(table)["path"]))
        return found.scan().to_arrow().drop_columns("__changed_at").to_pylist()

    def check(read):
        for table in lake.manifest()["tables"]:
            rows = read(table)
            if table == "public.kinds":
                # Old rows and new were given the same values, and are under the same column rules.
                assert sorted((row.pop("id"),) for row in rows) == source("SELECT id FROM kinds ORDER BY id")
                assert all(row == rows[0] for row in rows)
            else:
                keyed = ((json.loads(row["_id"]) if "_id" in row else row["id"], row["v"]) for row in rows)
                assert sorted(keyed) == source.rows()

    check(view)
    check(current)
    # The clean-up must understand the old notes of what it may delete, too.
    report = pipeline.run("compact", keep_replaced="0s", keep_changes="0s")
    assert report["changes"] > 0 and report["files_removed"] > 0
    for read in (view, lake.base, iceberg, current):
        check(read)
    pipeline.run("verify")


def test_this_version_has_its_folder_and_the_generator_leaves_it_alone(tmp_path):
    version = json.loads(Pipeline(tmp_path).attempt("version").stdout)["version"]
    assert STORED / version.rpartition(".")[0] in {case.parents[1] for case in CASES}, f"run {STORED}/generate"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, STORED / "generate.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "must stay as it is" in done.stderr
