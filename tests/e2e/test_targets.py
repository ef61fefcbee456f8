"""One suite for every source, and every target that promises exactly once."""

import json
import random
import re
import signal
import time

import pytest

from harness.binary import lsn
from harness.brokers import KafkaReader, NatsReader, per_key
from harness.cutter import Rationer
from servers import Kafka, Nats, wait_until

BROKERS = ["kafka", "nats"]


@pytest.fixture(params=["lake", *BROKERS])
def target(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def pipeline(tidegate, source, target):
    if isinstance(target, NatsReader):
        # So short that it cannot be what keeps duplicates out.
        target.create(duplicate_window=0.1, allow_atomic=True)
    yield tidegate.but(source=source.url(), **target.options)
    tidegate.end_children()


def wait_for_more(window, count, what):
    before = count()

    def has_risen():
        assert window.poll() is None, window.communicate()
        return count() > before

    wait_until(has_risen, what, pause=0.1)


def wait_for_a_commit(window, source, target):
    wait_for_more(window, lambda: len(source.delivered(target)), "the window has committed")


def kill_at_work(window, pipeline):
    window.kill()
    assert window.wait() == -signal.SIGKILL and pipeline.lease().is_held, window.communicate()


def test_killed_windows_lose_and_repeat_nothing(source, pipeline, target):
    pipeline.drain()
    chance = random.Random(11)
    with source.workload() as workload:
        for turn in range(12):
            window = pipeline.take_over(lease="150ms", linger="1m", flush_rows=10)
            # The others die at any point from their recovery on.
            if turn % 3 == 1:
                wait_for_a_commit(window, source, target)
            workload.wait_for(chance.randrange(250))
            kill_at_work(window, pipeline)
    pipeline.catch_up()
    assert per_key(source.delivered(target)) == per_key(workload.changes)


def test_a_frozen_predecessor_does_no_harm_when_it_wakes(source, pipeline, target):
    pipeline.drain()
    chance = random.Random(5)
    with source.workload() as workload:
        for turn in range(5):
            frozen = pipeline.take_over(lease="300ms", linger="1m", flush_rows=20)
            wait_for_a_commit(frozen, source, target)
            workload.wait_for(chance.randrange(100))
            pipeline.freeze(frozen)
            assert pipeline.lease().is_held
            # It wakes while its successor is at work: recovering, or past a commit of its own.
            successor = pipeline.take_over(linger="1m", flush_rows=20)
            if turn % 2:
                wait_for_a_commit(successor, source, target)
            workload.wait_for(chance.randrange(100))
            frozen.send_signal(signal.SIGCONT)
            report, errors = frozen.communicate()
            assert frozen.returncode == 0 and json.loads(report)["status"] == "busy", errors
            wait_for_a_commit(successor, source, target)
            successor.terminate()
            errors = successor.communicate()[1]
            assert successor.returncode == 0, errors
    pipeline.catch_up()
    assert per_key(source.delivered(target)) == per_key(workload.changes)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_transaction_split_over_windows_arrives_once(source, pipeline, target, how):
    pipeline = pipeline.but(set=None if pipeline.options["target"] == "lake" else "provide.transaction.metadata=true")
    pipeline.drain()
    rows, width = 25000, 2500
    source.insert(range(1, rows + 1), "x" * width)
    # The transaction's end never reaches this window, however late the signal comes.
    rationer, url = source.behind(lambda port: Rationer(port, left=rows * width * 0.9))
    with rationer:
        window = pipeline.spawn("drain", source=url, lease="200ms")
        wait_until(target.has_begun, "part of it has been sent")
        window.send_signal(how)
        errors = window.communicate()[1]
    assert window.returncode == (0 if how == signal.SIGTERM else -how), errors
    reports = pipeline.catch_up()
    assert 0 < reports[-1]["changes"] < rows + (how == signal.SIGKILL)
    assert sorted(change[:2] for change in source.delivered(target)) == [("I", n) for n in range(1, rows + 1)]
    if pipeline.options["set"]:
        values = [record.value for record in target.records()]
        assert [(v["status"], v["event_count"]) for v in sorted((v for v in values if "status" in v), key=str)] == [
            ("BEGIN", None),
            ("END", rows),
        ]
        assert sorted(v["transaction"]["total_order"] for v in values if "op" in v) == list(range(1, rows + 1))


def test_another_checkpoint_cannot_write_to_it(db, pipe, target):
    pipeline = pipe.but(**target.options)
    db("INSERT INTO t VALUES (1)")
    pipeline.drain()
    assert "--adopt" in pipeline.refused(checkpoint="trial.db", source=db.url(slot="trial", publication="trial"))
    db("INSERT INTO t VALUES (2)")
    pipeline.drain(checkpoint="new.db", adopt=True, snapshot="never")
    db("INSERT INTO t VALUES (3)")
    pipeline.drain(checkpoint="new.db")
    assert sorted(change for change in target.changes() if change[0] == "I") == [("I", 2), ("I", 3)]


@pytest.mark.parametrize(("server", "reader"), [(Kafka, KafkaReader), (Nats, NatsReader)], ids=BROKERS)
def test_run_outlasts_a_restart_of_the_broker(source, tidegate, scratch, server, reader):
    with server(scratch()) as broker:
        target = reader(f"127.0.0.1:{broker.port}", "tg")
        pipeline = tidegate.but(source=source.url(), **target.options)
        pipeline.drain()
        running = pipeline.spawn("run")
        workload = source.workload()

        def has_all():
            assert running.poll() is None, running.stderr.read()
            return len(source.delivered(target)) >= len(workload.changes)

        with workload:
            wait_until(target.records, "changes flow")
            broker.stop()
            time.sleep(0.5)
            stopped_at = source.log_end()
            time.sleep(2.5)
            assert lsn(pipeline.run("status")["position"]) < stopped_at
            broker.start()
        wait_until(has_all, "all has arrived", 90)
        running.send_signal(signal.SIGTERM)
        assert json.loads(running.communicate()[0])["status"] == "caught_up"
        assert per_key(source.delivered(target)) == per_key(workload.changes)


@pytest.mark.parametrize("target", BROKERS, indirect=True)
def test_a_load_across_killed_windows_reads_each_row_once_and_converges(source, pipeline, target):
    source.insert(range(1, 30001), "old")
    workload = source.workload()
    workload.live, workload.next_id = list(range(1, 30001)), 30001

    def keys_read():
        return [key for operation, key, _ in source.delivered(target) if operation == "R"]

    with workload:
        for _ in range(4):
            # At this pace the load takes longer than a window lasts.
            options = {"lease": "100ms", "flush_rows": 200, "max_rows_per_second": 400}
            window = pipeline.take_over(**options)
            wait_for_more(window, lambda: len(keys_read()), "the load has got further")
            kill_at_work(window, pipeline)
    read_by_the_killed = len(keys_read())
    pipeline.catch_up()
    delivered, read = source.delivered(target), keys_read()
    assert 0 < read_by_the_killed < len(read)
    assert len(read) == len(set(read))
    latest = {key: changes[-1] for key, changes in per_key(delivered).items()}
    assert sorted((key, value) for key, (operation, value) in latest.items() if operation != "D") == source.rows()


@pytest.mark.parametrize("target", BROKERS, indirect=True)
def test_a_message_over_the_limit_stops_the_pipeline_or_overflows_in_order(source, pipeline, target, tmp_path):
    pipeline = pipeline.but(target=pipeline.options["target"].replace("partitions=3", "partitions=1"))
    pipeline.drain()
    source.insert([1], "x" * 3000000)
    source.insert([2], "small")
    error = pipeline.refused()
    assert re.search(r'\.t, key {"id":"?1"?}, is 3000', error) and "--overflow" in error
    assert source.delivered(target) == []
    pipeline.drain(overflow="large")
    pointer, small = target.records()
    assert (int(pointer.key["id"]), int(small.key["id"])) == (1, 2)
    body = (tmp_path / pointer.value["overflow"]["url"]).read_bytes()
    assert len(body) == pointer.value["overflow"]["bytes"] and "x" * 3000000 in str(json.loads(body)["after"])
