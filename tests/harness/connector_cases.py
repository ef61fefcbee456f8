"""Connector files with what Debezium sent for them on Kafka Connect: how a case is run, recorded and compared.

tests/fixtures/debezium/README.md describes the files, and how to record them again.
"""

import argparse
import base64
import contextlib
import itertools
import json
import os
import re
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from bson import json_util
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.corpus import CORPUS
from harness.database import Database
from harness.debezium_cases import statements
from servers import HOME, Connect, Kafka, Mongo, Postgres, wait_until

CASES = CORPUS / "connect"
# The workloads' own times are all before this one, 2025-01-01, and the clock's are after it.
CLOCK_TIMES_FROM_MS = 1_735_689_600_000
HEARTBEAT_TOPICS = "__debezium-heartbeat."
# The broker's, and those in which tidegate keeps its position.
INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state", "_tidegate.")


def names():
    return sorted(file.parent.name for file in CASES.glob("*/connector.json"))


class Case:
    def __init__(self, name):
        self.name, self.folder = name, CASES / name
        self.config = json.loads((self.folder / "connector.json").read_text())["config"]
        self.is_mongo = "mongodb" in self.config["connector.class"]
        self.workload = CASES / "workloads" / (self.folder / "workload").read_text().strip()

    def expected(self):
        return [json.loads(line) for line in (self.folder / "expected.jsonl").read_text().split("\n") if line]

    def source(self, server):
        """Runs the setup in `server`, and removes all that the case made there afterwards."""
        return contextlib.closing((MongoSource if self.is_mongo else PostgresSource)(server, self))


class PostgresSource:
    def __init__(self, server, case):
        self.workload = case.workload
        self.config = case.config | {"database.port": str(server.port)}
        self.db = Database(server, "app")
        self.db(*statements(self.workload / "setup.sql"))

    def change(self):
        self.db(*statements(self.workload / "changes.sql"))

    def is_streaming(self):
        readers = "pg_stat_replication JOIN pg_replication_slots ON pid = active_pid"
        return self.db(f"SELECT 1 FROM {readers} WHERE database = 'app' AND state = 'streaming'")

    def close(self):
        self.db.drop()


class MongoSource:
    def __init__(self, server, case):
        self.workload = case.workload
        self.config = case.config | {"mongodb.connection.string": f"mongodb://{server.address}/?replicaSet=rs0"}
        self.client = server.connect()
        self.play("setup.json")

    def play(self, file):
        for step in json_util.loads((self.workload / file).read_text()):
            database = self.client[step.get("database", "app")]
            if "command" in step:
                assert "writeErrors" not in database.command(step["command"]), step
                continue
            with self.client.start_session() as session, session.start_transaction():
                for command in step["transaction"]:
                    database.command(command, session=session)

    def change(self):
        self.play("changes.json")

    def is_streaming(self):
        watching = {"op": "getmore", "cursor.originatingCommand.pipeline.0.$changeStream": {"$exists": True}}
        return list(self.client.admin.aggregate([{"$currentOp": {}}, {"$match": watching}]))

    def close(self):
        for database in set(self.client.list_database_names()) - {"admin", "config", "local"}:
            self.client.drop_database(database)
        self.client.close()


class NewTopics:
    """The topics made from now on, whatever their names. They are deleted at the end, as the next case may use them."""

    def __init__(self, address):
        self.address = address
        self.admin = AdminClient({"bootstrap.servers": address, "log_level": 0})
        self.older = set(self.admin.list_topics(timeout=30).topics)

    def topics(self):
        listed = self.admin.list_topics(timeout=30).topics.items()
        return {name: t for name, t in listed if name not in self.older and not name.startswith(INTERNAL_TOPICS)}

    def messages(self):
        """Those that are committed, by topic, partition and offset."""
        unread = {(name, partition) for name, topic in self.topics().items() for partition in topic.partitions}
        settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        quick = {"fetch.wait.max.ms": 5, "fetch.error.backoff.ms": 20, "log_level": 0}
        found = []
        with contextlib.closing(Consumer({"bootstrap.servers": self.address} | settings | quick)) as consumer:
            consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unread])
            while unread:
                message = consumer.poll(60)
                assert message is not None, f"Kafka does not serve {unread}"
                if not message.error():
                    found.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard((message.topic(), message.partition()))
        return sorted(found, key=lambda message: (message.topic(), message.partition(), message.offset()))

    def records(self, case):
        return without_repeated_heartbeats([as_record(message, case) for message in self.messages()])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if topics := list(self.topics()):
            for deletion in self.admin.delete_topics(topics).values():
                deletion.result()
            wait_until(lambda: not self.topics(), "the topics are deleted")


def as_text(data):
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def as_record(message, case):
    record = {"topic": message.topic()}
    if "topic.creation.default.partitions" in case.config:
        record["partition"] = message.partition()
    if message.timestamp()[1] < CLOCK_TIMES_FROM_MS:
        record["timestamp"] = message.timestamp()[1]
    headers = [[name, as_text(value)] for name, value in message.headers() or []]
    return record | {"key": as_text(message.key()), "value": as_text(message.value()), "headers": headers}


def without_repeated_heartbeats(records):
    """How many there are depends on the clock."""
    kept = []
    for record in records:
        if not (kept and record["topic"].startswith(HEARTBEAT_TOPICS) and steady(record) == steady(kept[-1])):
            kept.append(record)
    return kept


# What varies between runs, as (the end of a field's or header's name, its value, what stands for it). A time must keep
# its number of digits, and so its unit.
VARYING = [
    ("ts_?ms|wallTime|;ts", r"\d{13}", "<milliseconds>"),
    ("ts_?us", r"\d{16}", "<microseconds>"),
    ("ts_?ns", r"\d{19}", "<nanoseconds>"),
    ("id", r"\d+:\d+", "<transaction>"),
    ("lsn|txId|txnNumber|ord", r"\d+", "<number>"),
    ("version", r"(?:tidegate-)?\d+\.\d+\.\d+[\w.-]*", "<version>"),
    ("sequence", r'\[(?:null|\\*"\d+\\*"),\\*"\d+\\*"\]', "<two positions>"),
    ("runId", r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uuid>"),
    ("time", r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>"),
]
# What is between a name and its value in JSON, in JSON within a string, in a Struct's text and in a CloudEvent's id.
BETWEEN = r'\\*"?[:=]\\*"?'
MASKS = [
    (re.compile(rf"((?:{name}){BETWEEN}){value}(?!\d)", re.IGNORECASE), rf"\1{mask}") for name, value, mask in VARYING
]


def masked(text):
    if isinstance(text, str):
        for pattern, mask in MASKS:
            text = pattern.sub(mask, text)
    return text


def steady(record):
    """Each part of a record as text, with what varies masked."""
    parts = {part: masked(record.get(part)) for part in ("partition", "timestamp", "key", "value")}
    parts["header names"] = " ".join(name for name, _ in record["headers"])
    for number, (name, value) in enumerate(record["headers"]):
        is_text = isinstance(value, str)
        parts[f"header {number}, {name}"] = masked(f"{name}={value}").removeprefix(f"{name}=") if is_text else value
    return parts


def is_watermark(record):
    """Debezium writes a row to the signal table before and after each chunk that it reads. tidegate needs none."""
    return '"type":"snapshot-window-' in str(record["value"])


def by_topic(records):
    topics = defaultdict(list)
    for record in records:
        if not is_watermark(record):
            topics[record["topic"]].append(steady(record))
    return topics


def around_first_difference(due, found):
    if not (isinstance(due, str) and isinstance(found, str)):
        return [f"{text!r:.200}" for text in (due, found)]
    start = max(0, len(os.path.commonprefix([due, found])) - 70)
    return ["…" * (start > 0) + text[start : start + 170] + "…" * (len(text) > start + 170) for text in (due, found)]


def differences(expected, records):
    """A few lines for each topic that differs, about the first record that does. Empty if none does."""
    due, found = by_topic(expected), by_topic(records)
    lines = []
    for topic in sorted(due.keys() | found.keys()):
        if len(due[topic]) != len(found[topic]):
            lines.append(f"{topic}: {len(due[topic])} records expected, {len(found[topic])} found")
        pairs = enumerate(zip(due[topic], found[topic], strict=False), start=1)
        for number, (one, other) in itertools.islice(((n, pair) for n, pair in pairs if pair[0] != pair[1]), 1):
            for part in (part for part in one if part in other and one[part] != other[part]):
                first, second = around_first_difference(one[part], other[part])
                lines += [f"{topic}, record {number}, {part}:", f"  expected {first}", f"  found    {second}"]
    return "\n".join(lines)


def run_debezium(case, server, connect, brokers):
    # Connect keeps offsets by the connector's name, even after it is deleted.
    name = f"{case.name}-{time.time_ns()}"
    log_start = connect.log.stat().st_size

    def worker_log():
        """It tells of a failure seconds before the connector's status does."""
        with connect.log.open(errors="replace") as log:
            log.seek(log_start)
            text = log.read()
        if "unrecoverable exception" in text or "Failed to start task" in text:
            raise RuntimeError(
                "\n".join([f"{case.name} failed:", *re.findall(r"^(?:Caused by|org|java).*", text, re.M)])
            )
        return text

    with case.source(server) as source, NewTopics(brokers) as topics:
        connect.create_connector(name, source.config | {"poll.interval.ms": "20"})
        try:
            # MongoDB's connector also opens a change stream before its snapshot.
            wait_until(lambda: "Starting streaming" in worker_log() and source.is_streaming(), "Debezium streams", 120)
            source.change()
            # Nothing marks the end of the changes, as a mark would be one more record.
            records = None
            while records != (records := topics.records(case)):
                time.sleep(1.2)
                worker_log()
            return records
        finally:
            connect.stop_connector(name)
            connect.delete_connector(name)


def record_or_check(action, case, server, connect, brokers):
    """Returns what differs from the recording."""
    records = run_debezium(case, server, connect, brokers)
    if action == "record":
        lines = [json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n" for record in records]
        (case.folder / "expected.jsonl").write_text("".join(lines))
    return differences(case.expected(), records)


def main():
    parser = argparse.ArgumentParser(description="Runs cases with Debezium on Kafka Connect.")
    parser.add_argument("action", choices=["record", "check"], help="write expected.jsonl, or compare with it")
    parser.add_argument("prefixes", nargs="*", default=[""], help="how the cases' names begin; by default, all")
    arguments = parser.parse_args()
    cases = [Case(name) for name in names() if name.startswith(tuple(arguments.prefixes))]
    if not cases:
        parser.error("no case has such a name")
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="record-", dir=HOME)))
        root.chmod(0o755)
        postgres = stack.enter_context(Postgres(root / "postgres", fsync="off"))
        mongo = stack.enter_context(Mongo(root / "mongo"))
        mongo.initiate()
        kafka = stack.enter_context(Kafka(root / "kafka"))
        connect = stack.enter_context(Connect(root / "connect", kafka.address))
        failures = 0
        for case in cases:
            server = mongo if case.is_mongo else postgres
            different = record_or_check(arguments.action, case, server, connect, kafka.address)
            print(f"{case.name}\n{different}".strip(), flush=True)
            failures += bool(different)
    return f"{failures} of {len(cases)} cases differ" if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
