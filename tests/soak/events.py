"""Each target of events for one round, and what readers that are not ours find in it."""

import heapq
import json
import uuid
from collections import defaultdict

from harness.brokers import KafkaReader, Record
from harness.nats_replicas import ReplicatedStream
from servers import CURRENT_NATS, HOST, OLDEST_NATS, NatsCluster
from soak.audit import UNCHANGED, Event, Failure, expect_none, replay
from soak.clusters import Cutters, KafkaLink
from soak.targets import Target
from soak.writer import TABLES, Change

PLACEHOLDER = "__debezium_unavailable_value"
OPERATIONS = {"c": "I", "u": "U", "d": "D", "r": "R", "t": "T"}


def table_of(record):
    return record.topic.rpartition(".")[2]


def old_id(record):
    old_key = record.headers.get("__debezium.oldkey") or {}
    return (json.loads(old_key) if isinstance(old_key, str) else old_key).get("id")


def moment(record):
    """When it was sent: its batch's time, then its place in the log. A change of key deletes first.

    MongoDB's events have neither, and need no order across partitions.
    """
    value = record.value
    places = json.loads(value["source"].get("sequence") or "[]")
    return value.get("ts_us", 0), [int(place or 0) for place in places], value["op"] != "d"


class EventTarget(Target):
    def read(self):
        """Leaves a copy as evidence, since the broker goes with the soak."""
        self.partitions = defaultdict(list)
        with (self.folder / "events.jsonl").open("w") as copy:
            for record in self.records():
                print(json.dumps(record._asdict()), file=copy)
                if record.value:
                    self.partitions[self.partition_of(record)].append(record)

    def partition_of(self, record):
        return None

    def merged(self):
        """As one consumer of all topics might see them. Each partition keeps its own order."""
        return heapq.merge(*self.partitions.values(), key=moment)

    def sequences(self):
        return [self.events(partition) for partition in self.partitions.values()]

    def events(self, records):
        return [self.event(record) for record in records if table_of(record) in TABLES]

    def event(self, record):
        key, v, big = self.source.in_event(record.key, record.value["after"])
        change = Change(table_of(record), OPERATIONS[record.value["op"]], key, v)
        return Event(change, UNCHANGED if big == PLACEHOLDER else big, old_id(record))

    def states(self, pipeline):
        yield "a replay by key", replay(self.events(self.merged()))


class KafkaTarget(EventTarget):
    def __init__(self, folder, source, servers, cleanup):
        super().__init__(folder, source, servers, cleanup)
        self.brokers, name = servers.kafka(), f"soak{uuid.uuid4().hex[:8]}"
        self.cutter = cleanup.enter_context(Cutters(self.brokers.cluster, KafkaLink))
        self.reader = KafkaReader(self.brokers.cluster.address, name)
        self.options = {"target": f"kafka://{self.cutter.address}?partitions=3&replicas=3", "id": name}
        cleanup.callback(self.delete_topics)

    def delete_topics(self):
        """A broker takes longer to start with each topic that it holds."""
        admin = self.brokers.admin
        if topics := [topic for topic in admin.list_topics(timeout=60).topics if self.reader.prefix in topic]:
            admin.delete_topics(topics)

    def troubled_until(self):
        return self.brokers.troubled_until

    def at_rest(self):
        return self.brokers.at_rest()

    def records(self):
        records, places = self.reader.records(), defaultdict(set)
        for record in records:
            places[record.topic, json.dumps(record.key)].add(record.partition)
        expect_none((key for key, found in places.items() if len(found) > 1), "keys in several partitions")
        return records

    def partition_of(self, record):
        return record.topic, record.partition


class NatsTarget(EventTarget):
    version = CURRENT_NATS

    def __init__(self, folder, source, servers, cleanup):
        super().__init__(folder, source, servers, cleanup)
        self.cluster = NatsCluster(folder / "nats", self.version)
        self.cutter = cleanup.enter_context(Cutters(self.cluster))
        for member, front in zip(self.cluster.members, self.cutter.fronts, strict=True):
            member.settings += f'\nclient_advertise: "{HOST}:{front.port}"'
        cleanup.enter_context(self.cluster)
        self.reader = ReplicatedStream(self.cluster, "soak")
        self.options = {"target": f"nats://{self.cutter.address}?replicas=3", "id": "soak"}

    def the_leader(self):
        return [self.reader.leader()]

    def one_follower(self):
        return self.reader.followers()[:1]

    def every_member(self):
        return self.cluster.members

    def records(self):
        try:
            self.reader.agreed_copy(least=1)
        except AssertionError as difference:
            raise Failure(f"NATS's replicas differ: {difference}") from None
        return self.reader.records()


class OldestNatsTarget(NatsTarget):
    version = OLDEST_NATS


class StdoutTarget(EventTarget):
    is_exactly_once, options = False, {"target": "stdout"}

    def records(self):
        for file in sorted(self.folder.glob("*.out")):
            # A killed window may leave half a line.
            for line in file.read_text().split("\n")[:-1]:
                yield Record(**{"headers": {}, "partition": 0} | json.loads(line))

    def states(self, pipeline):
        """A window that wakes may print after its successor, so there is no order to replay in."""
        return []
