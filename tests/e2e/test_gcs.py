"""A lake on Google Cloud Storage, against a stub of its XML API."""

import signal
import threading

import pytest

from harness.iceberg_tables import PROGRESS
from harness.lake import in_source
from servers import Gcs


@pytest.fixture
def gcs():
    with Gcs() as server:
        yield server


@pytest.fixture
def on_gcs(pipe, gcs):
    return pipe.but(gcs.environment(), target="gs://bucket/some/lake")


def test_a_lake_on_gcs_is_loaded_drained_compacted_and_verified(db, on_gcs, gcs, lake):
    db("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 60000) n")
    db("CREATE TABLE größe (id int PRIMARY KEY)", "INSERT INTO größe VALUES (1)")
    on_gcs.drain()
    db("UPDATE t SET v = 'new' WHERE id % 1000 = 0", "DELETE FROM t WHERE id = 7")
    on_gcs.drain()
    assert on_gcs.run("compact", keep_replaced="0s", keep_changes="0s")["changes"] == 61
    assert on_gcs.run("verify")["status"] == "equal"
    assert "'gs://bucket/some/lake/public.t/base/" in on_gcs.run("sql", "t")["sql"]
    gcs.download("bucket/some/lake/", lake.root)
    assert (lake.current(), lake.current("public.größe"), lake.delta_files()) == (in_source(db), [(1,)], [])
    assert list(lake.root.glob("_tidegate/*/*")) == [lake.root / PROGRESS]


def test_a_frozen_windows_commit_is_refused_by_the_objects_generation(db, on_gcs, gcs, lake):
    on_gcs.drain()
    db("INSERT INTO t VALUES (1, 'a')")
    is_committing, successor_is_done = threading.Event(), threading.Event()

    def hold_the_first_commit(method, name):
        if method == "PUT" and name.endswith("commit.json") and not is_committing.is_set():
            is_committing.set()
            successor_is_done.wait()

    gcs.before = hold_the_first_commit
    frozen = on_gcs.spawn("drain", lease="100ms")
    assert is_committing.wait(60)
    on_gcs.freeze(frozen)
    db("INSERT INTO t VALUES (2, 'b')")
    on_gcs.catch_up()
    successor_is_done.set()
    frozen.send_signal(signal.SIGCONT)
    assert '"status":"busy"' in frozen.communicate()[0]
    gcs.download("bucket/some/lake/", lake.root)
    assert lake.changes() == [("I", 1), ("I", 2)]


def test_a_refusal_and_a_bad_key_are_explained(db, on_gcs, gcs):
    gcs.before = lambda method, name: 403
    assert "gs://bucket/some/lake/" in on_gcs.refused()
    error = on_gcs.but({"GOOGLE_SERVICE_ACCOUNT_KEY": '{"private_key": "hunter2'}).refused(code=2)
    assert "GOOGLE_APPLICATION_CREDENTIALS" in error and "hunter2" not in error
