"""Confluent's and Connect's own converters, and Confluent's Python client, as judges of tidegate's bytes."""

import base64
import json
import subprocess
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from harness.debezium_cases import events
from servers import HOME, java

AVRO = "io.confluent.connect.avro.AvroConverter"
PARTS = ("key", "value")


def for_both(options):
    """Properties of the key's and of the value's converter. The name "" is that of the class."""
    return [f"{part}.converter{name and '.'}{name}={value}" for part in PARTS for name, value in options.items()]


def avro(url, options=None):
    return for_both({"": AVRO, "schema.registry.url": url} | (options or {}))


def printed(pipeline, **options):
    return [json.loads(line) for line in events(pipeline, **options).split("\n") if line]


class JavaConverters:
    def __init__(self):
        # Connect's JSON converter needs it.
        [blackbird] = (HOME / "kafka").glob("jackson-module-blackbird-*.jar")
        command = java("confluent", Path(__file__).with_name("ConvertWithConnect.java"), classes=blackbird)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def convert(self, data, source, target, topic="t", part="value", registry=None):
        request = {"bytes": base64.b64encode(data).decode(), "from": source, "to": target, "topic": topic}
        print(json.dumps(request | {"part": part, "registry": registry}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return base64.b64decode(answer["bytes"])

    def close(self):
        self.process.communicate()


class PythonReader:
    def __init__(self, url):
        self.deserialize = AvroDeserializer(SchemaRegistryClient({"url": url}))

    def read(self, data, topic="t", part="value"):
        """`data` is bytes, or base64 as on stdout."""
        data = base64.b64decode(data) if isinstance(data, str) else data
        return self.deserialize(data, SerializationContext(topic, part))

    def rows(self, records):
        return [self.read(record["value"])["after"] for record in records if record["value"]]
