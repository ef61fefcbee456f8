"""One suite for every target that promises exactly once."""

import json
import random
import signal
import time
from collections import defaultdict

import pytest

from harness.brokers import KafkaReader, NatsReader
from harness.lake import in_source
from harness.workload import Workload
from servers import Kafka, Nats, wait_until

BROKERS = ["kafka", "nats"]


@pytest.fixture(params=["lake", *BROKERS])
def target(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def pipeline(pipe, target):
    if isinstance(target, NatsReader):
        # So short that it cannot be what keeps duplicates out.
        target.call(lambda js: js.add_stream(name=target.prefix, subjects=[f"{target.prefix}.>"], duplicate_window=0.1))
    return pipe.but(**target.options)


def per_key(changes):
    keyed = defaultdict(list)
    for operation, key, *rest in changes:
        keyed[key].append((operation, *rest))
    return keyed


def test_killed_windows_lose_and_repeat_nothing(db, pipeline, target):
    pipeline.drain()
    chance = random.Random(11)
    with Workload(db) as workload:
        for _ in range(20):
            window = pipeline.spawn("drain", lease="150ms", linger="5s", flush_rows=10)
            time.sleep(chance.uniform(0.05, 0.9))
            window.kill()
            time.sleep(0.15)
    assert target.changes(), "no window lived long enough to commit"
    pipeline.catch_up()
    assert per_key(target.changes("id", "v")) == per_key(workload.changes)


def test_a_frozen_predecessor_does_no_harm_when_it_wakes(db, pipeline, target):
    pipeline.drain()
    chance = random.Random(5)
    with Workload(db) as workload:
        for _ in range(8):
            frozen = pipeline.spawn("drain", lease="300ms", linger="2s", flush_rows=20)
            db.wait_until_streaming()
            time.sleep(chance.uniform(0, 0.4))
            frozen.send_signal(signal.SIGSTOP)
            time.sleep(0.35)
            # It wakes while its successor is still at work.
            successor = pipeline.spawn("drain", linger="500ms", flush_rows=20)
            time.sleep(chance.uniform(0.1, 0.8))
            frozen.send_signal(signal.SIGCONT)
            for window in (frozen, successor):
                errors = window.communicate()[1]
                assert window.returncode == 0, errors
    pipeline.catch_up()
    assert per_key(target.changes("id", "v")) == per_key(workload.changes)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_transaction_split_over_windows_arrives_once(db, pipeline, target, how):
    pipeline = pipeline.but(set=None if pipeline.options["target"] == "lake" else "provide.transaction.metadata=true")
    pipeline.drain()
    rows = 25000
    db(f"INSERT INTO t SELECT n, repeat('x', 2500) FROM generate_series(1, {rows}) n")
    window = pipeline.spawn("drain", lease="200ms")
    wait_until(target.has_begun, "part of it has been sent")
    window.send_signal(how)
    window.communicate()
    reports = pipeline.catch_up()
    assert 0 < reports[-1]["changes"] < rows + (how == signal.SIGKILL)
    assert sorted(target.changes()) == [("I", n) for n in range(1, rows + 1)]
    if pipeline.options["set"]:
        values = [record.value for record in target.records()]
        assert [(v["status"], v["event_count"]) for v in sorted((v for v in values if "status" in v), key=str)] == [
            ("BEGIN", None),
            ("END", rows),
        ]
        assert all(v["transaction"]["total_order"] == v["after"]["id"] for v in values if "op" in v)


def test_another_checkpoint_cannot_write_to_it(db, pipeline, target):
    db("INSERT INTO t VALUES (1)")
    pipeline.drain()
    assert "--adopt" in pipeline.refused(checkpoint="trial.db", source=db.url(slot="trial", publication="trial"))
    db("INSERT INTO t VALUES (2)")
    pipeline.drain(checkpoint="new.db", adopt=True, snapshot="never")
    db("INSERT INTO t VALUES (3)")
    pipeline.drain(checkpoint="new.db")
    assert sorted(change for change in target.changes() if change[0] == "I") == [("I", 2), ("I", 3)]


@pytest.mark.parametrize(("server", "reader"), [(Kafka, KafkaReader), (Nats, NatsReader)], ids=BROKERS)
def test_run_outlasts_a_restart_of_the_broker(db, pipe, scratch, server, reader):
    with server(scratch()) as broker:
        target = reader(f"127.0.0.1:{broker.port}", "tg")
        pipeline = pipe.but(**target.options)
        pipeline.drain()
        running = pipeline.spawn("run")
        with Workload(db) as workload:
            wait_until(target.changes, "changes flow")
            broker.stop()
            stopped_at = db.wal_end()
            time.sleep(3)
            assert db.confirmed() <= stopped_at
            broker.start()
            time.sleep(1)
        wait_until(lambda: len(target.changes()) >= len(workload.changes), "all has arrived", 90)
        running.send_signal(signal.SIGTERM)
        assert json.loads(running.communicate()[0])["status"] == "caught_up"
        assert per_key(target.changes("id", "v")) == per_key(workload.changes)


@pytest.mark.parametrize("target", BROKERS, indirect=True)
def test_a_load_across_killed_windows_reads_each_row_once_and_converges(db, pipeline, target):
    db("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 30000) n")
    workload = Workload(db)
    workload.live, workload.next_id = list(range(1, 30001)), 30001

    def load_a_little():
        window = pipeline.spawn("drain", lease="100ms", flush_rows=2000)
        loading = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'COPY%'"
        wait_until(lambda: db(loading) or window.poll() is not None, "it loads")
        time.sleep(0.3)
        window.kill()
        time.sleep(0.2)

    with workload:
        for _ in range(4):
            load_a_little()
    pipeline.catch_up()
    read = [key for operation, key in target.changes() if operation == "R"]
    assert len(read) == len(set(read))
    assert sorted((tuple(row.values()) for row in target.replayed()), key=repr) == in_source(db)


@pytest.mark.parametrize("target", BROKERS, indirect=True)
def test_a_message_over_the_limit_stops_the_pipeline_or_overflows_in_order(db, pipeline, target, tmp_path):
    pipeline = pipeline.but(target=pipeline.options["target"].replace("partitions=3", "partitions=1"))
    pipeline.drain()
    db("INSERT INTO t VALUES (1, repeat('x', 3000000)), (2, 'small')")
    error = pipeline.refused()
    assert 'public.t, key {"id":1}, is 3000' in error and "--overflow" in error
    assert target.changes() == []
    pipeline.drain(overflow="large")
    pointer, small = target.records()
    assert (pointer.key, small.key) == ({"id": 1}, {"id": 2})
    body = (tmp_path / pointer.value["overflow"]["url"]).read_bytes()
    assert len(body) == pointer.value["overflow"]["bytes"] and json.loads(body)["after"]["v"] == "x" * 3000000
