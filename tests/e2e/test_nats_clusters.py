"""A stream with three replicas, on the oldest and on a current server. Each replica's own copy is read."""

import json
import signal

import pytest

from harness.doctor import diagnose
from harness.nats_replicas import ReplicatedStream
from harness.nats_writers import chain_by_id
from servers import CURRENT_NATS, OLDEST_NATS, NatsCluster, wait_until

both_versions = pytest.mark.parametrize("cluster", [OLDEST_NATS, CURRENT_NATS], indirect=True)


@pytest.fixture
def cluster(request, scratch):
    with NatsCluster(scratch(), request.param) as cluster:
        yield cluster


@pytest.fixture
def stream(cluster):
    return ReplicatedStream(cluster, "tg")


@pytest.fixture
def pipeline(db, pipe, stream):
    pipeline = pipe.but(**stream.options)
    pipeline.drain()
    return pipeline


def keys_on_every_replica(stream, count):
    return [json.loads(message.body)["after"]["id"] for message in stream.agreed_copy(count)]


def stop(running):
    assert running.poll() is None, running.stderr.read()
    running.send_signal(signal.SIGTERM)
    errors = running.communicate()[1]
    assert running.returncode == 0, errors


def restart_once_ids_are_forgotten(stream, member):
    member.stop()
    stream.wait_out_duplicate_window()
    member.start()


@both_versions
def test_a_follower_that_restarts_and_then_leads_has_every_message(db, pipeline, stream):
    running = pipeline.spawn("run")
    db("INSERT INTO t SELECT generate_series(1, 10)")
    stream.agreed_copy(10)
    follower = stream.followers()[0]
    restart_once_ids_are_forgotten(stream, follower)
    db("INSERT INTO t SELECT generate_series(11, 100)")
    assert keys_on_every_replica(stream, 100) == list(range(1, 101))
    stream.hand_lead_to(follower)
    db("INSERT INTO t VALUES (101)")
    assert keys_on_every_replica(stream, 101) == list(range(1, 102))
    assert stream.changes() == [("I", key) for key in range(1, 102)]
    stop(running)
    assert "all 3 replicas" in diagnose(pipeline, "ok")["target.replicas"]["message"]


@both_versions
def test_a_rolling_restart_under_writes_loses_and_repeats_nothing(db, pipeline, stream):
    running = pipeline.spawn("run")
    with db.workload() as workload:
        for member in stream.members:
            stream.wait_for_more()
            restart_once_ids_are_forgotten(stream, member)
    assert len(stream.agreed_copy(len(workload.changes))) == len(workload.changes)
    assert stream.changes("id", "v") == workload.changes
    stop(running)


@both_versions
def test_leaders_that_go_in_mid_publish_lose_and_repeat_nothing(db, pipeline, cluster, stream):
    rows = 40_000 if cluster.members[0].version == CURRENT_NATS else 8000
    running = pipeline.spawn("run")
    leader = stream.leader()
    db(f"INSERT INTO t SELECT generate_series(1, {rows})")
    wait_until(stream.has_begun, "it publishes")
    leader.kill()
    assert stream.wait_for_more() < rows
    stream.step_down()
    leader.start()
    assert keys_on_every_replica(stream, rows) == list(range(1, rows + 1))
    stop(running)


@pytest.mark.parametrize("cluster", [OLDEST_NATS], indirect=True)
def test_a_replica_that_chained_ids_left_short_is_named_and_the_advice_repairs_it(db, pipe, stream):
    stream.create(num_replicas=3)
    messages = [("tg.public.t", b"{}", {})] * 20
    chain_by_id(stream, messages[:10])
    stream.agreed_copy(10)
    follower = stream.followers()[0]
    restart_once_ids_are_forgotten(stream, follower)
    chain_by_id(stream, messages[10:], stored=10)
    wait_until(lambda: sorted(map(len, stream.copies())) == [10, 20, 20], "the replicas differ")
    pipeline = pipe.but(**stream.options)
    finding = diagnose(pipeline, "warning")["target.replicas"]
    assert f"lacks message 20 on {follower.name}." in finding["message"] and "--replicas=1" in finding["fix"]
    stream.change(num_replicas=1)
    wait_until(lambda: sorted(map(len, stream.copies())) == [0, 0, 20], "only the leader has a copy")
    stream.change(num_replicas=3)
    stream.agreed_copy(20)
    assert "target.replicas" in diagnose(pipeline, "ok")


def test_batches_wait_until_the_last_old_server_is_upgraded(db, pipe, scratch):
    cluster = NatsCluster(scratch())
    old = cluster.members[2]
    old.version = OLDEST_NATS
    with cluster:
        stream = ReplicatedStream(cluster, "tg")
        pipeline = pipe.but(**stream.options)
        pipeline.drain()
        stream.hand_lead_to(cluster.members[0])
        db("INSERT INTO t SELECT generate_series(1, 300)")
        pipeline.drain()
        assert not any(b"Nats-Batch" in message.headers for message in stream.agreed_copy(300))
        assert f"server {old.name} is older" in diagnose(pipeline, "warning")["target.batches"]["message"]
        old.stop()
        old.version = CURRENT_NATS
        old.start()
        db("INSERT INTO t SELECT generate_series(301, 600)")
        pipeline.catch_up()
        assert keys_on_every_replica(stream, 600) == list(range(1, 601))
        assert any(b"Nats-Batch" in message.headers for message in stream.agreed_copy())
