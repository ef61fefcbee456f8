"""Reads Kafka with confluent-kafka and NATS with nats-py."""

import asyncio
import json
from collections import namedtuple

import confluent_kafka
import nats
from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

Record = namedtuple("Record", "topic key value headers partition")


def parsed(data):
    return json.loads(data) if data else None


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
        return bool(self.topics())


async def ignore(_error):
    """A member may be down, and the client tries the next."""


class NatsReader(EventReader):
    def __init__(self, address, prefix):
        self.address, self.prefix = address, prefix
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

    def info(self):
        return self.call(lambda jetstream: jetstream.stream_info(self.prefix))

    def each_record(self):
        async def subscribe():
            client = await self.connect()
            config = nats.js.api.ConsumerConfig(ack_policy="none")
            subscription = await client.jetstream().pull_subscribe(f"{self.prefix}.>", config=config)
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
