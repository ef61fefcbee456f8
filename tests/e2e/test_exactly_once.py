"""The lake under kills, freezes, lost replies and overlapping windows."""

import itertools
import json
import random
import signal
import threading
import time

import pytest

from harness.binary import lsn
from harness.database import Database
from harness.lake import in_source
from harness.workload import Workload

SHORT_LEASE = "150ms"


def interrupt(pipeline, proxy, number, moment, how):
    """Signals a window at its `number`th request to AWS. Returns the process, or None if it made fewer requests."""
    started, reached, window = threading.Event(), threading.Event(), []

    def send():
        started.wait()
        window[0].send_signal(how)
        reached.set()
        # A request that is stopped on its way must not arrive.
        return 503 if moment == "before" else None

    proxy.at_request(number, moment, send)
    window.append(pipeline.spawn("drain", lease="400ms"))
    started.set()
    while window[0].poll() is None and not reached.wait(0.005):
        pass
    proxy.behave()
    return window[0] if reached.is_set() else None


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_window_killed_at_each_step_loses_and_repeats_nothing(db, cloud, s3_lake, proxy, moment):
    cloud.drain()
    with Workload(db) as workload:
        for step in itertools.count():
            # A new column makes Glue a step of this window too.
            db("CREATE TABLE IF NOT EXISTS u (id int PRIMARY KEY)", f"ALTER TABLE u ADD c{step} int")
            db(f"INSERT INTO u VALUES ({step})")
            if not interrupt(cloud, proxy, step, moment, signal.SIGKILL):
                break
            # Even now, a reader that lists the folder sees only a prefix of the truth.
            seen = s3_lake.changes("id", "v")
            assert seen == workload.changes[: len(seen)]
            cloud.catch_up()
    cloud.catch_up()
    assert step >= 10
    assert s3_lake.changes("id", "v") == workload.changes


def test_a_first_window_killed_at_each_step_is_finished_by_the_next(db, cloud, s3_lake, s3, proxy, name):
    db("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 50) n")
    cloud.drain(id="makes-the-table", source=db.url(slot="other", publication="other"), target="unused", catalog=None)
    for step in itertools.count():
        s3_lake.prefix = f"{step}/"
        pipeline = cloud.but(id=f"p{step}", target=f"s3://{name}/{step}", catalog=f"glue://{name}_{step}")
        killed = interrupt(pipeline, proxy, step, "after", signal.SIGKILL)
        db(f"UPDATE t SET v = 'at {step}' WHERE id % 2 = 0")
        pipeline.catch_up()
        assert s3_lake.current() == in_source(db), f"killed after request {step}"
        pipeline.run("teardown", yes=True)
        if not killed:
            break
    assert step >= 12


def test_a_local_window_killed_at_each_disk_operation_loses_and_repeats_nothing(db, pipe, lake, disk_faults):
    pipe.drain()
    workload = Workload(db)
    for step in itertools.count():
        workload.transaction()
        window = pipe.but(disk_faults(DISK_KILL_AT=step)).attempt("drain", lease=SHORT_LEASE)
        pipe.catch_up()
        assert lake.changes("id", "v") == workload.changes
        if window.returncode == 0:
            break
    assert step >= 10


def test_windows_on_aws_killed_at_random_moments_lose_and_repeat_nothing(db, cloud, s3_lake):
    pipeline, lake = cloud, s3_lake
    pipeline.drain()
    chance = random.Random(7)
    with Workload(db) as workload:
        # On a slow machine they live longer, until one gets as far as a commit.
        for longest in [0.6, 1.5, 4]:
            for _ in range(25):
                window = pipeline.spawn("drain", lease=SHORT_LEASE, linger="5s", flush_rows=10)
                time.sleep(chance.uniform(0.02, longest))
                window.kill()
                time.sleep(0.1)
            if lake.changes():
                break
    assert lake.changes(), "no window lived long enough to commit"
    pipeline.catch_up()
    assert lake.changes("id", "v") == workload.changes
    assert lake.current() == in_source(db)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_window_frozen_at_each_step_does_no_harm_when_it_wakes(db, cloud, s3_lake, proxy, moment):
    cloud.drain()
    workload = Workload(db)
    for step in itertools.count():
        workload.transaction()
        if not (frozen := interrupt(cloud, proxy, step, moment, signal.SIGSTOP)):
            break
        workload.transaction()
        cloud.catch_up()
        revision = s3_lake.manifest()["revision"]
        frozen.send_signal(signal.SIGCONT)
        _, errors = frozen.communicate()
        assert frozen.returncode == 0, errors
        assert s3_lake.manifest()["revision"] == revision
        assert s3_lake.changes("id", "v") == workload.changes
    assert step >= 8


def test_a_frozen_windows_commit_that_lands_under_its_successor_is_kept_once(db, cloud, s3_lake, proxy):
    cloud.drain()
    db("INSERT INTO t VALUES (1)")
    first_is_held, second_has_read, first_has_landed = threading.Event(), threading.Event(), threading.Event()

    def is_swap(request):
        return request.method == "PUT" and "commit.json" in request.path

    def before(request):
        if is_swap(request) and not first_is_held.is_set():
            frozen.send_signal(signal.SIGSTOP)
            first_is_held.set()
            second_has_read.wait()
        elif is_swap(request):
            second_has_read.set()
            first_has_landed.wait()

    proxy.before, proxy.after = before, lambda request: first_has_landed.set() if is_swap(request) else None
    frozen = cloud.spawn("drain", lease=SHORT_LEASE)
    first_is_held.wait()
    db("INSERT INTO t VALUES (2)")
    assert cloud.catch_up()[-1]["changes"] == 1
    frozen.send_signal(signal.SIGCONT)
    assert json.loads(frozen.communicate()[0])["status"] == "busy"
    assert s3_lake.changes() == [("I", 1), ("I", 2)]


def test_a_successor_takes_the_slot_from_a_frozen_window(db, pipe, lake):
    pipe.drain()
    frozen = pipe.spawn("drain", linger="30s", lease="3s")
    db.wait_until_streaming()
    db("INSERT INTO t VALUES (1)")
    pipe.freeze(frozen)
    db("INSERT INTO t VALUES (2)")
    assert pipe.drain()["status"] == "busy"
    pipe.catch_up()
    frozen.send_signal(signal.SIGCONT)
    assert json.loads(frozen.communicate()[0])["status"] == "busy"
    assert lake.changes() == [("I", 1), ("I", 2)]


@pytest.mark.parametrize("place", ["laptop", "aws"])
def test_overlapping_windows_deliver_each_change_once(db, place, request):
    pipeline, lake = map(request.getfixturevalue, ["pipe", "lake"] if place == "laptop" else ["cloud", "s3_lake"])
    pipeline.drain()
    statuses = []
    with Workload(db) as workload:
        for _ in range(6):
            for window in [pipeline.spawn("drain", linger="200ms") for _ in range(4)]:
                report, errors = window.communicate()
                assert window.returncode == 0, errors
                statuses.append(json.loads(report)["status"])
    pipeline.catch_up()
    assert set(statuses) == {"busy", "caught_up"}
    assert lake.changes("id", "v") == workload.changes


def test_a_reply_lost_at_each_step_is_survived_within_the_window(db, cloud, s3_lake, proxy):
    cloud.drain()
    workload = Workload(db)
    for step in range(12):
        workload.transaction()
        proxy.at_request(step, "after", lambda: 500)
        assert cloud.drain()["status"] == "caught_up"
    assert s3_lake.changes("id", "v") == workload.changes


@pytest.mark.parametrize("service", ["s3", "dynamodb"])
def test_a_service_that_fails_in_mid_window_moves_no_slot(db, cloud, s3_lake, proxy, service):
    before = lsn(cloud.drain()["position"])
    db("INSERT INTO t VALUES (1)", "CREATE TABLE noise AS SELECT generate_series(1, 10000)")
    proxy.requests.clear()
    proxy.before = lambda request: 503 if request.service == service and len(proxy.requests) > 4 else None
    error = cloud.refused(lease="1s", linger="600ms", tables="t")
    assert f"{service}://" in error and "503" in error and "Nothing is lost" in error
    assert db.confirmed() == before
    proxy.behave()
    cloud.catch_up()
    assert s3_lake.changes() == [("I", 1)]


@pytest.mark.parametrize("full", ["lake", "state.db-wal"])
def test_a_full_disk_is_named_and_loses_nothing(db, pipe, lake, disk_faults, full):
    before = lsn(pipe.drain()["position"])
    db("INSERT INTO t VALUES (1)")
    assert "The disk is full" in pipe.but(disk_faults(DISK_FULL=f"/{full}")).refused()
    assert db.confirmed() == before
    assert pipe.drain()["changes"] == 1
    assert lake.changes() == [("I", 1)]
    assert not list((lake.root / "_tidegate/staging").iterdir())


def test_a_crashed_server_repeats_nothing(own_postgres, tidegate, lake):
    server = own_postgres()
    server.start()
    db = Database(server)
    db("CREATE TABLE t (id int PRIMARY KEY)")
    pipe = tidegate.but(source=db.url(), target="lake")
    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    pipe.drain()
    server.stop()
    server.start()
    db.connect().execute("INSERT INTO t VALUES (2)")
    pipe.drain()
    assert lake.changes() == [("I", 1), ("I", 2)]
