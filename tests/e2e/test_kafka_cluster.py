"""Three brokers, whose own default is one replica."""

import signal

import pytest
from confluent_kafka.admin import ConfigResource

from harness.brokers import KafkaReader, per_key
from servers import KafkaCluster, wait_until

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
