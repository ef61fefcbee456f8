"""Kafka Connect's own JsonConverter reads the keys and values, as every sink connector would."""

import json
import subprocess
from collections import namedtuple

import pytest

from harness.binary import PROJECT
from servers import java

# What a sink gets: `typed` with schemas, and `untyped` without, where that differs.
Column = namedtuple("Column", "type literal typed untyped", defaults=[None])
COLUMNS = [
    Column("bool", "true", True),
    Column("int2", "-32768", -32768),
    Column("int4", "2147483647", 2147483647),
    Column("int8", "-9223372036854775808", -(2**63)),
    Column("float4", "1.5", 1.5),
    Column("float8", "1e-300", 1e-300),
    Column("numeric(8,2)", "-1.29", "decimal -1.29", "/38="),
    Column("numeric(30,0)", "18446744073709551616", f"decimal {2**64}", "AQAAAAAAAAAA"),
    Column("numeric", "1.28", {"scale": 2, "value": "bytes 0080"}, {"scale": 2, "value": "AIA="}),
    Column("money", "2.55", "decimal 2.55", "AP8="),
    Column("text", '"é🌊\\\n\x01', '"é🌊\\\n\x01'),
    Column("char(3)", "a", "a  "),
    Column("bytea", "\\x00ff", "bytes 00ff", "AP8="),
    Column("bit(9)", "100000001", "bytes 0101", "AQE="),
    Column("uuid", "00000000-0000-0000-0000-00000000000a", "00000000-0000-0000-0000-00000000000a"),
    Column("jsonb", '{"a": [1]}', '{"a": [1]}'),
    Column("mood", "glad", "glad"),
    Column("inet", "10.0.0.1", "10.0.0.1"),
    Column("int4range", "[1,3)", "[1,3)"),
    Column("date", "1969-12-31", -1),
    Column("time", "00:00:01.000002", 1_000_002),
    Column("timetz", "12:00:00+02", "10:00:00Z"),
    Column("timestamp", "1970-01-01 00:00:01.000002", 1_000_002),
    Column("timestamp(3)", "1970-01-01 00:00:01.002", 1002),
    Column("timestamptz", "2026-03-14 12:00:00.5+02", "2026-03-14T10:00:00.500000Z"),
    Column("interval", "1 second", 1_000_000),
    Column("int4[]", "{1,NULL}", [1, None]),
    Column("text[]", '{a,"b,c"}', ["a", "b,c"]),
    Column("numeric(8,2)[]", "{0.01}", ["decimal 0.01"], ["AQ=="]),
]


def read_with_connect(parts, schemas):
    command = java("kafka", PROJECT / "tests/harness/ReadWithConnect.java", schemas)
    done = subprocess.run(
        command, input=b"".join((part or b"").hex().encode() + b"\n" for part in parts), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("schemas", ["true", "false"])
def test_a_sink_gets_every_key_and_value(empty_db, pipe, kafka, schemas):
    db, names = empty_db, [f"c{number}" for number in range(len(COLUMNS))]
    columns = ", ".join(f"{name} {column.type}" for name, column in zip(names, COLUMNS, strict=True))
    db("CREATE TYPE mood AS ENUM ('glad')", f"CREATE TABLE t (id int, part text, {columns}, PRIMARY KEY (id, part))")
    literals = ", ".join(f"'{column.literal}'" for column in COLUMNS)
    db(f"INSERT INTO t VALUES (1, 'a', {literals})")
    settings = [f"{part}.converter.schemas.enable={schemas}" for part in ("key", "value")]
    pipe = pipe.but(id=kafka.prefix, target=f"kafka://{kafka.address}?partitions=1", set=settings)
    pipe.drain()
    db(f"INSERT INTO t VALUES (2, 'a', {literals}), (3, 'a'{', NULL' * len(COLUMNS)})")
    db("UPDATE t SET c0 = c0 WHERE id = 2", "DELETE FROM t WHERE id = 1")
    pipe.drain()

    parts = [part for message in kafka.each_message() for part in (message.key(), message.value())]
    read = read_with_connect(parts, schemas)
    keys, values = read[::2], read[1::2]
    assert keys == [{"id": key, "part": "a"} for key in (1, 2, 3, 2, 1, 1)]
    assert [value and value["op"] for value in values] == ["r", "c", "c", "u", "d", None]
    due = [c.typed if schemas == "true" or c.untyped is None else c.untyped for c in COLUMNS]
    full, empty = dict(zip(names, due, strict=True)), dict.fromkeys(names)
    for key, value, row in zip(keys, values, [full, full, empty, full], strict=False):
        assert value["after"] == key | row and value["source"]["table"] == "t"
    assert values[4]["before"].items() >= keys[4].items()
