"""Reads Kafka with confluent-kafka and NATS with nats-py."""

import asyncio
import json
from collections import defaultdict, namedtuple

import confluent_kafka
import nats
from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

Record = namedtuple("Record", "topic key value headers partition")
NO_LEADER_YET = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


def parsed(data):
    return json.loads(data) if data else None


def per_key(changes):
    keyed = defaultdict(list)
    for operation, key, *rest in changes:
        keyed[key].append((operation, *rest))
    return keyed


class EventReader:
    """A pipeline's events. Its `options` make a pipeline write where it reads."""

    def records(self, *arguments, **options):
        return list(self.each_record(*arguments, **options))

    def changes(self, *columns):
        """(operation, columns...) as the lake would give them."""
        values = [record.value for record in self.records() if record.value and "op" in record.value]
        letters = {"c": "I", "u": "U", "d": "D", "r": "R", "t": "T"}
        return [(letters[v["op"]], *((v["after"] or v["before"])[c] for c in columns or ["id"])) for v in values]


class KafkaReader(EventReader):
    def __init__(self, address, prefix):
        self.address, self.prefix = address, prefix
        self.options = {"target": f"kafka://{address}?partitions=3", "id": prefix}
        self.admin = AdminClient({"bootstrap.servers": address, "log_level": 0})

    def topics(self):
        listed = self.admin.list_topics(timeout=30).topics
        return {name: topic for name, topic in listed.items() if name.startswith(self.prefix)}

    def each_record(self, isolation="read_committed"):
        for message in self.each_message(isolation):
            headers = {name: parsed(value) for name, value in message.headers() or []}
            yield Record(message.topic(), parsed(message.key()), parsed(message.value()), headers, message.partition())

    def each_message(self, isolation="read_committed"):
        settings = {
            "group.id": "reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 5,
        }
        consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": self.address, "isolation.level": isolation, **settings}
        )
        unread = {(name, partition) for name, topic in self.topics().items() for partition in topic.partitions}
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unread])
        while unread:
            message = consumer.poll(30)
            if not message.error():
                yield message
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard((message.topic(), message.partition()))
        consumer.close()

    def has_begun(self):
        """Whether any event has been sent, committed or not."""
        return any(self.ends("read_uncommitted").values())

    def is_in_sync(self):
        topics = self.admin.list_topics(timeout=30).topics.values()
        return all(len(part.isrs) == len(part.replicas) for topic in topics for part in topic.partitions.values())

    def ends(self, isolation):
        """Where each partition ends for such a reader. A committed one stops at the first open transaction."""
        places = {
            TopicPartition(name, n): OffsetSpec.latest() for name, t in self.topics().items() for n in t.partitions
        }
        level = confluent_kafka.IsolationLevel[isolation.upper()]
        found = self.admin.list_offsets(places, isolation_level=level, request_timeout=30) if places else {}
        try:
            return {(place.topic, place.partition): end.result().offset for place, end in found.items()}
        except confluent_kafka.KafkaException as error:
            # A topic is listed a moment before its partitions have leaders.
            if error.args[0].code() not in NO_LEADER_YET:
                raise
            return self.ends(isolation)

    def has_open_transaction(self):
        sent = self.ends("read_uncommitted")
        return any(end < sent.get(place, 0) for place, end in self.ends("read_committed").items())


async def ignore(_error):
    """A member may be down, and the client tries the next."""


class NatsReader(EventReader):
    def __init__(self, address, prefix, stream=None):
        self.address, self.prefix = address, prefix
        self.stream = stream
        self.options = {"target": f"nats://{address}", "id": prefix}

    def connect(self):
        """`address` may list a cluster's members."""
        return nats.connect([f"nats://{member}" for member in self.address.split(",")], error_cb=ignore)

    def call(self, action):
        """Runs `action(jetstream)`."""

        async def connected():
            async with await self.connect() as client:
                return await action(client.jetstream())

        return asyncio.run(connected())

    def request(self, subject, body=None):
        """Calls JetStream's API, with fields that the library may not know."""

        async def ask():
            async with await self.connect() as client:
                return await client.request(
                    f"$JS.API.{subject}", json.dumps(body).encode() if body else b"", timeout=10
                )

        return json.loads(asyncio.run(ask()).data)

    def create(self, **settings):
        """By default as tidegate would, but without batches."""
        settings = {"name": self.prefix, "subjects": [f"{self.prefix}.>"], "duplicate_window": 1} | settings
        self.call(lambda jetstream: jetstream.add_stream(**settings))

    def change(self, **settings):
        config = self.request(f"STREAM.INFO.{self.prefix}")["config"]
        answer = self.request(f"STREAM.UPDATE.{self.prefix}", config | settings)
        assert "error" not in answer, answer

    def info(self):
        return self.call(lambda jetstream: jetstream.stream_info(self.prefix))

    def each_record(self):
        async def subscribe():
            client = await self.connect()
            # By default the server deletes a consumer whose reader has been busy for five seconds.
            config = nats.js.api.ConsumerConfig(ack_policy="none", inactive_threshold=300)
            subscription = await client.jetstream().pull_subscribe(
                f"{self.prefix}.>", stream=self.stream, config=config
            )
            return client, subscription, (await subscription.consumer_info()).num_pending

        with asyncio.Runner() as runner:
            client, subscription, left = runner.run(subscribe())
            while left:
                messages = runner.run(subscription.fetch(min(left, 2000), timeout=30))
                left -= len(messages)
                for m in messages:
                    yield Record(m.subject, parsed(m.headers.get("Tidegate-Key")), parsed(m.data), m.headers, 0)
            runner.run(client.close())

    def has_begun(self):
        return self.info().state.messages > 0
