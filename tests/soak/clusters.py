"""A cutter before each member of a cluster, and the Kafka cluster that all rounds share."""

import contextlib
import math
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from harness.cutter import Cutter, Link
from servers import HOST, KafkaCluster, wait_until


class Cutters(contextlib.ExitStack):
    """They act as one."""

    def __init__(self, cluster, link=Link):
        super().__init__()
        self.fronts = [self.enter_context(Cutter(member.port)) for member in cluster.members]
        self.address = ",".join(f"{HOST}:{front.port}" for front in self.fronts)
        self.behave()
        for front in self.fronts:
            front.RequestHandlerClass, front.peers = link, self.fronts
            front.cuts = lambda link, is_reply: self.cuts(link, is_reply)

    @property
    def links(self):
        return [link for front in self.fronts for link in front.links.copy()]

    def behave(self):
        self.cuts = lambda link, is_reply: False

    def cut_all(self):
        for front in self.fronts:
            front.cut_all()


class KafkaLink(Link):
    """Brokers name their own ports, and clients must keep coming to the cutters'."""

    def setup(self):
        self.unsent = b""

    def translate(self, data, is_reply):
        if not is_reply:
            return data
        data, whole = self.unsent + data, 0
        while len(data) >= whole + 4 and len(data) >= (end := whole + 4 + int.from_bytes(data[whole : whole + 4])):
            whole = end
        replies, self.unsent = data[:whole], data[whole:]
        for front in self.server.peers:
            theirs, ours = (HOST.encode() + struct.pack(">i", port) for port in (front.upstream_port, front.port))
            replies = replies.replace(theirs, ours)
        return replies


class KafkaBrokers(contextlib.ExitStack):
    """One broker is down at a time, and none while `whole` is held."""

    def __init__(self, folder):
        super().__init__()
        self.cluster, self.whole, self.troubled_until = KafkaCluster(folder), threading.Lock(), -math.inf
        for member in self.cluster.members:
            member.settings |= {"min.insync.replicas": 2, "broker.session.timeout.ms": 6000}
            member.settings |= {"broker.heartbeat.interval.ms": 1000, "leader.imbalance.check.interval.seconds": 10}
        self.enter_context(self.cluster)
        self.background, self.restarts = self.enter_context(ThreadPoolExecutor(1)), []
        self.admin = AdminClient({"bootstrap.servers": self.cluster.address, "log_level": 0})

    def restart(self, number, how):
        """Returns at once, and says whether the restart has begun."""
        if not self.whole.acquire(blocking=False):
            return False
        self.troubled_until = math.inf
        self.restarts.append(self.background.submit(self.stop_and_start, self.cluster.members[number], how))
        return True

    def stop_and_start(self, member, how):
        try:
            member.stop(how)
            member.start()
            wait_until(self.is_in_sync, "every replica is in sync", 120)
        finally:
            self.troubled_until = time.monotonic()
            self.whole.release()

    def is_in_sync(self):
        time.sleep(0.3)
        with contextlib.suppress(KafkaException):
            topics = self.admin.list_topics(timeout=5).topics.values()
            return all(len(part.isrs) == len(part.replicas) for topic in topics for part in topic.partitions.values())

    @contextlib.contextmanager
    def at_rest(self):
        with self.whole:
            for restart in self.restarts:
                restart.result()
            yield
