"""Converters other than Avro, and what stdout, NATS and --overflow do with bytes that are not JSON.

test_connector_files.py compares each converter with what Debezium sent on Kafka Connect.
"""

import base64
import contextlib
import json
import re
from pathlib import Path

import pytest

from harness.converters import AVRO, JavaConverters, PythonReader, for_both, printed
from servers.schema_registry import SchemaRegistry

STRING = "org.apache.kafka.connect.storage.StringConverter"
HEADERS = "header.converter=org.apache.kafka.connect.storage.SimpleHeaderConverter"
CLOUD_EVENTS = "value.converter=io.debezium.converters.CloudEventsConverter"
BINARY_DATA = "value.converter=io.debezium.converters.BinaryDataConverter"


@pytest.fixture
def printer(pipe):
    return pipe.but(target="stdout", id="tg")


def test_strings_headers_and_numeric_decimals_are_as_connect_writes_them(empty_db, printer):
    columns = """id int, note text, price numeric(9,2) DEFAULT 1.5, tiny numeric(12,10), big numeric(30,0),
        ratio float8, day date, at timestamp(3), clock time(3), flag bool, tags text[], prices numeric(3,1)[]"""
    key = ", ".join(column.split()[0] for column in re.split(r",\s", columns))
    empty_db(f"CREATE TABLE t ({columns}, PRIMARY KEY (id))", "ALTER TABLE t REPLICA IDENTITY FULL")
    pipelines = {
        "json": [f"{part}.converter.schemas.enable=true" for part in ("key", "header")],
        "text": [f"key.converter={STRING}", HEADERS],
        "numeric": ["key.converter.schemas.enable=true", "key.converter.decimal.format=NUMERIC"],
    }
    shared = ["time.precision.mode=connect", f"message.key.columns=public.t:{key}"]
    pipelines = {
        name: printer.but(id=name, source=empty_db.url(slot=name), set=["topic.prefix=tg", *shared, *own])
        for name, own in pipelines.items()
    }
    for pipeline in pipelines.values():
        printed(pipeline)
    empty_db(
        r"""INSERT INTO t VALUES (1, 'a "b" \ é', -0.05, 0.0000000012, 1e25, 1e-5, '2024-02-29',
        '2024-02-29 01:02:03.45', '12:00:00.5', true, '{"",NULL,x}', '{1.5,NULL}')""",
        "UPDATE t SET id = 2, note = NULL, tags = '{}'",
    )
    lines = {name: pipeline.attempt("drain").stdout.splitlines() for name, pipeline in pipelines.items()}
    assert len(lines["json"]) == 4
    with contextlib.closing(JavaConverters()) as java:

        def by_connect(part, target):
            return java.convert(json.dumps(part).encode(), "json", target).decode()

        for as_json, as_text, numeric in zip(*lines.values(), strict=True):
            as_json, as_text = json.loads(as_json), json.loads(as_text)
            assert as_text["key"] == by_connect(as_json["key"], "string")
            assert f'"key":{by_connect(as_json["key"], "numeric")},"value"' in numeric
            headers = {name: by_connect(value, "header") for name, value in as_json.get("headers", {}).items()}
            assert as_text.get("headers", {}) == headers


def test_what_is_not_bytes_goes_to_the_delegate_or_is_refused(db, printer):
    db("INSERT INTO t VALUES (1, 'a')")
    error = printer.refused(set=BINARY_DATA)
    assert "public.t" in error and "delegate.converter.type" in error
    delegate = "value.converter.delegate.converter.type"
    [record] = printed(printer, set=[BINARY_DATA, f"{delegate}=JsonConverter", f"{delegate}.schemas.enable=false"])
    assert json.loads(base64.b64decode(record["value"]))["after"] == {"id": 1, "v": "a"}


def test_cloud_events_are_not_made_of_bare_rows(db, printer):
    db("INSERT INTO t VALUES (1)")
    unwrap = ["transforms=u", "transforms.u.type=io.debezium.transforms.ExtractNewRecordState"]
    assert "not Debezium's whole envelope" in printer.refused(set=[CLOUD_EVENTS, *unwrap])


def test_all_that_is_not_supported_is_listed_at_once(db, printer):
    properties = [
        "key.converter=io.apicurio.registry.utils.converter.AvroConverter",
        "key.converter.apicurio.registry.url=http://registry.invalid",
        f"value.converter={AVRO}",
        "value.converter.use.latest.version=true",
        "value.converter.schemas.cache.config=10",
        "value.converter.basic.auth.user.info=hush",
        f"header.converter={AVRO}",
    ]
    errors = printer.attempt("drain", set=properties).stderr
    parts = ["5 properties", "ccompat", "use.latest.version", "schema.registry.url must be set", "header.converter"]
    assert all(part in errors for part in parts) and "hush" not in errors, errors


def test_text_keys_and_headers_are_legal_in_nats(empty_db, pipe, nats):
    empty_db("CREATE TABLE t (id text PRIMARY KEY)")
    pipe = pipe.but(**nats.options, set=[f"key.converter={STRING}", f"header.converter={STRING}"])
    pipe.drain()
    empty_db(r"INSERT INTO t VALUES (E'a\r\nb')", "UPDATE t SET id = 'c'")
    pipe.drain()
    records = nats.records()
    assert [record.key for record in records] == ["Struct{id=a\r\nb}"] * 2 + ["Struct{id=c}"]
    assert json.loads(records[2].headers["__debezium.oldkey"]) == "Struct{id=a\r\nb}"


def test_a_topic_that_is_routed_anywhere_gets_a_subject_in_the_stream(db, pipe, nats):
    router = {"type": "org.apache.kafka.connect.transforms.RegexRouter", "regex": ".*", "replacement": "all..rows"}
    pipe = pipe.but(**nats.options, set=["transforms=r", *(f"transforms.r.{k}={v}" for k, v in router.items())])
    for number in (1, 2):
        db(f"INSERT INTO t VALUES ({number})")
        pipe.drain()
    assert [record.topic for record in nats.records()] == [f"{nats.prefix}.all._.rows"] * 2


def test_an_avro_body_that_overflows_is_stored_with_its_id(db, pipe, nats):
    with SchemaRegistry() as registry:
        pipe = pipe.but(**nats.options, set=for_both({"": AVRO, "schema.registry.url": registry.url}))
        db("INSERT INTO t VALUES (1, repeat('x', 9000000))")
        assert 'key "AAAAAAEC" in base64' in pipe.refused()
        pipe.drain(overflow="large")
        [record], reader = nats.records(), PythonReader(registry.url)
        body = Path(record.value["overflow"]["url"].removeprefix("file://"))
        assert body.suffix == ".bin" and len(reader.read((pipe.folder / body).read_bytes())["after"]["v"]) == 9000000
        assert reader.read(record.key, part="key") == {"id": 1}
