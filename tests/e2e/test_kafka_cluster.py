"""Three brokers, whose own default is one replica."""

import signal
import subprocess

import pytest
from confluent_kafka.admin import ConfigResource

from harness.binary import PROJECT
from harness.brokers import KafkaReader, per_key
from servers import KafkaCluster, java, wait_until

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def cluster(scratch):
    with KafkaCluster(scratch()) as cluster:
        yield cluster


def test_topics_get_three_replicas_and_killed_brokers_lose_and_repeat_nothing(db, pipe, cluster):
    reader = KafkaReader(cluster.address, "tg")
    pipeline = pipe.but(**reader.options, flush_interval="2s")
    pipeline.drain()
    running = pipeline.spawn("run")

    def is_committed(count):
        assert running.poll() is None, running.stderr.read()
        return len(reader.changes()) >= count

    with db.workload() as workload:
        wait_until(lambda: is_committed(1), "changes flow", pause=0.5)
        for topic in ("tg.public.t", "_tidegate.tg"):
            partitions = reader.admin.list_topics(topic, timeout=30).topics[topic].partitions.values()
            (settings,) = reader.admin.describe_configs([ConfigResource("topic", topic)]).values()
            assert {len(partition.replicas) for partition in partitions} == {3}
            assert settings.result()["min.insync.replicas"].value == "2"
        # The first coordinates the transactions, and the second holds the position.
        for topic in ("__transaction_state", "_tidegate.tg"):
            wait_until(reader.is_in_sync, "every replica is in sync", 120, pause=0.5)
            leader = reader.admin.list_topics(topic, timeout=30).topics[topic].partitions[0].leader
            broker = cluster.members[leader - 1]
            wait_until(reader.has_open_transaction, "a transaction is open")
            broker.kill()
            due = len(workload.changes) + 1
            wait_until(lambda due=due: is_committed(due), "changes flow without it", 180, pause=2)
            broker.start()
    wait_until(lambda: is_committed(len(workload.changes)), "all has arrived", 120, pause=1)
    running.send_signal(signal.SIGTERM)
    assert running.wait() == 0
    assert per_key(reader.changes("id", "v")) == per_key(workload.changes)


def test_a_new_topic_waits_for_enough_brokers_rather_than_take_fewer_replicas(db, pipe, cluster, name):
    reader = KafkaReader(cluster.address, name)
    pipeline = pipe.but(**reader.options)
    pipeline.drain()
    wait_until(reader.is_in_sync, "every replica is in sync", 120, pause=0.5)
    cluster.members[0].stop()
    # No replica is placed on it then, as during the seconds that its clean stop takes.
    subprocess.run(
        java("kafka", PROJECT / "tests/harness/UnregisterBroker.java", cluster.members[1].address, 1), check=True
    )
    db("INSERT INTO t VALUES (1)")
    for parameters in ("", "&replicas=3"):
        error = pipeline.refused(target=reader.options["target"] + parameters)
        assert "too few brokers" in error and "the next window tries again" in error
    cluster.members[0].start()
    pipeline.drain()
    wait_until(lambda: reader.changes() == [("I", 1)], "the change can be read")
    assert len(reader.topics()[f"{name}.public.t"].partitions[0].replicas) == 3
