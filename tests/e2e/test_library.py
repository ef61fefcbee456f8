"""The library's examples, as they are."""

import json
import signal
import subprocess

import pytest
from pyiceberg.table import StaticTable

from harness.binary import BINARIES
from servers import wait_until


@pytest.fixture
def example(tidegate):
    def start(name, *arguments, **variables):
        command, environment = [BINARIES / "examples" / name, *arguments], tidegate.environment | variables
        tidegate.children.append(
            subprocess.Popen(command, cwd=tidegate.folder, env=environment, text=True, stdout=subprocess.PIPE)
        )
        return tidegate.children[-1]

    return start


def printed(process):
    lines = process.communicate()[0].splitlines()
    assert process.returncode == 0
    return lines


def test_a_program_runs_a_pipeline_on_a_task_and_stops_it(db, example, lake):
    db("INSERT INTO t VALUES (1, 'a')")
    running = example("embed", db.url())
    db.wait_until_streaming()
    wait_until(lambda: (lake.root / "manifest.json").exists() and lake.base_files(), "the table is loaded")
    db("INSERT INTO t VALUES (2, 'b')")
    wait_until(lambda: lake.current() == db.rows(), "the change arrives")
    running.send_signal(signal.SIGINT)
    assert printed(running) == ["1 rows and 1 changes"]


def test_a_stream_goes_on_after_what_was_acknowledged(db, example):
    db("INSERT INTO t VALUES (1, NULL)")
    assert printed(example("stream", db.url(), "1")) == ['Read t Some({"id": Text("1"), "v": Null})']
    db("UPDATE t SET v = 'a'", "DELETE FROM t")
    written = db.log_end()
    assert printed(example("stream", db.url(), "2")) == [
        'Update t Some({"id": Text("1"), "v": Text("a")})',
        'Delete t Some({"id": Text("1"), "v": NotSent})',
    ]
    assert db.confirmed() >= written


def test_a_batch_that_was_not_acknowledged_comes_again(db, example):
    db("INSERT INTO t VALUES (1, NULL)")
    printed(example("stream", db.url(), "1"))
    # It is more than a pipe holds, so the program is still printing when its reader goes away, and fails.
    db("INSERT INTO t VALUES (2, repeat('x', 1000000))")
    failing = example("stream", db.url(), "1", TIDEGATE_LEASE="100ms")
    assert failing.stdout.read(6) == "Insert"
    failing.stdout.close()
    assert failing.wait() != 0
    assert [line[:30] for line in printed(example("stream", db.url(), "1"))] == ['Insert t Some({"id": Text("2")']


def test_a_stream_gives_documents_as_extended_json(mongo, example):
    mongo.app.t.insert_one({"_id": 1, "v": "a"})
    [line] = printed(example("stream", mongo.url(), "1"))
    assert line.startswith('Read t Some({"_id": Text("1"), "document": Text("{\\"_id\\":1,\\"v\\":\\"a\\"}")')


def test_a_target_that_keeps_the_position_gets_each_change_once_though_it_is_killed(db, example, tmp_path):
    def count():
        return json.loads((tmp_path / "counts.json").read_text())["tables"].get("t", 0)

    variables = {"TIDEGATE_LEASE": "100ms", "TIDEGATE_FLUSH_ROWS": "1"}
    db("INSERT INTO t VALUES (0)")
    assert printed(example("own_target", db.url(), **variables)) == ["caught up"]
    for turn in range(3):
        db(*(f"INSERT INTO t VALUES ({1 + turn * 200 + key})" for key in range(200)))
        before, running = count(), example("own_target", db.url(), TIDEGATE_LINGER="1m", **variables)
        wait_until(lambda before=before: count() > before, "it commits")
        running.kill()
        running.wait()
        wait_until(lambda: printed(example("own_target", db.url(), **variables)) == ["caught up"], "it catches up")
    assert count() == 601


def test_a_catalog_is_told_of_the_lake_when_that_changes(db, example):
    db("INSERT INTO t VALUES (1, 'a')")
    table, metadata = printed(example("own_catalog", db.url()))[-1].split()
    assert table == "public.t"
    assert StaticTable.from_metadata(metadata).scan(selected_fields=("id", "v")).to_arrow().to_pylist() == [
        {"id": 1, "v": "a"}
    ]
    assert printed(example("own_catalog", db.url())) == []
