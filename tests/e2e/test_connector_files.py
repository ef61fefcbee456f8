"""A Debezium connector's file gives the topics, keys, values and headers that it gave on Kafka Connect."""

import contextlib
import json
import re

import pytest

from harness.connector_cases import Case, NewTopics, differences, names
from servers import wait_until

# What these cases send comes of a clock or of a request, and not only of the backlog.
NEEDS_A_RUNNING_PIPELINE = ("heartbeat_", "signal_")

# Where docs/transforms.md lists a difference: a piece of Debezium's records, and what tidegate has in its place.
INT = '{"type":"int32","optional":true,"field":"a"}'
STRING = '{"type":"string","optional":true,"field":"b"}'
FIELDS_IN_ORDER = [
    (f'[{STRING},{INT}],"optional":false', f'[{INT},{STRING}],"optional":true'),
    ('[{"b":null,"a":1},{"b":"x","a":2}]', '[{"a":1,"b":null},{"a":2,"b":"x"}]'),
]


def as_tidegate_sends(name, record):
    value = record["value"]
    if name in ("outbox_expand_shapes", "outbox_expand_null_bytes"):
        for old, new in FIELDS_IN_ORDER:
            value = value.replace(old, new)
    elif name in ("outbox_columns", "outbox_envelope"):
        route = record["topic"].removeprefix("outbox.event.")
        value = value and re.sub(r"\.order(\.eu)?\.Value", f".{route}.Value", value)
    return record | {"value": value}


def send_by_windows(pipeline, source):
    pipeline.catch_up()
    source.change()
    pipeline.catch_up()


def send_by_running(pipeline, source, is_complete):
    log = pipeline.folder / "log"
    with log.open("w") as output:
        process = pipeline.spawn("run", stdout=output, stderr=output)
    wait_until(lambda: process.poll() is not None or source.is_streaming(), "tidegate streams")
    source.change()
    # The comparison says what is missing.
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: process.poll() is not None or is_complete(), "all is sent", seconds=30, pause=0.1)
    assert process.poll() is None, log.read_text()
    process.terminate()
    process.wait()


@pytest.mark.parametrize("name", names())
def test_a_connector_file_gives_debeziums_records(request, tidegate, kafka_address, name):
    case = Case(name)
    expected = [as_tidegate_sends(name, record) for record in case.expected()]
    server = request.getfixturevalue("mongo_server" if case.is_mongo else "postgres")
    pipeline = tidegate.but(config="connector.json", target=f"kafka://{kafka_address}")
    with case.source(server) as source, NewTopics(kafka_address) as topics:
        (tidegate.folder / "connector.json").write_text(json.dumps({"name": name, "config": source.config}))
        if name.startswith(NEEDS_A_RUNNING_PIPELINE):
            send_by_running(pipeline, source, lambda: not differences(expected, topics.records(case)))
        else:
            send_by_windows(pipeline, source)
        if different := differences(expected, topics.records(case)):
            # A commit reaches the partitions a moment after it returns.
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: not differences(expected, topics.records(case)), "all is committed", seconds=2)
            different = differences(expected, topics.records(case))
    if different:
        pytest.fail(different, pytrace=False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ann", "Anne", "record 1, value"),
        ('"ts_us":', '"ts_us":1', "record 1, value"),
        ('"txId":', '"txId":null,"was":', "record 1, value"),
        ('"version":1', '"version":2', "record 1, value"),
        ("__debezium.oldkey", "oldkey", "record 6, header names"),
        (".customers", ".clients", "8 records expected, 0 found"),
    ],
)
def test_the_comparison_masks_only_what_varies(old, new, message):
    expected = Case("default_postgres").expected()
    old, new = (json.dumps(text)[1:-1] for text in (old, new))
    assert message in differences(expected, json.loads(json.dumps(expected).replace(old, new)))
