"""Avro: the schemas, ids and bytes of Confluent's own converter, and a registry's every way to say no."""

import base64
import contextlib
import io
import json
import ssl
import threading
import uuid

import fastavro
import pytest

from harness import corpus
from harness.certificates import Authority
from harness.converters import PARTS, JavaConverters, PythonReader, avro, for_both, printed
from harness.database import Database
from harness.debezium_cases import CORRECTIONS, options, statements
from harness.lake import skipped
from harness.lambda_api import Lambda
from servers import HOST, aws_environment
from servers.schema_registry import SchemaRegistry, failure

GLUE = "com.amazonaws.services.schemaregistry.kafkaconnect.AWSKafkaAvroConverter"
# Debezium's recordings that have schemas.
WITH_SCHEMAS = [
    "extensions/not_null_and_defaults",
    "extensions/pgvector",
    "extensions/postgis",
    "postgres/binary_hex",
    "postgres/flat_add_fields",
    "postgres/hstore_map",
    "postgres/interval_string",
    "postgres/schemas_enabled",
    "postgres/schemas_more",
    "postgres/schemas_other_topics",
    "postgres/time_connect",
    "postgres/time_isostring",
]


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


@pytest.fixture
def reader(registry):
    return PythonReader(registry.url)


@pytest.fixture
def printer(pipe, registry):
    return pipe.but(target="stdout", id="tg", set=avro(registry.url))


@pytest.fixture(scope="module")
def java():
    with contextlib.closing(JavaConverters()) as converters:
        yield converters


def take_what_varies(recorded, ours, topic):
    """Puts our times and positions into Debezium's key or value."""
    names = {"ts_ms", "ts_us", "ts_ns", "__lsn", "__source_ts_ms"} | ({"id"} if topic == "tg.transaction" else set())
    recorded.update({name: ours[name] for name in names & recorded.keys()})
    for block, names in [("source", corpus.VARYING), ("transaction", {"id"})]:
        for name in (recorded.get(block) or {}).keys() & names:
            recorded[block][name] = ours[block][name]


def assert_confluent_agrees(java, registry, topic, part, ours, as_json):
    """`as_json` has a schema and a payload. Confluent's converter must find our id, and write our bytes."""
    place = {"topic": topic, "part": part, "registry": registry.url}
    decoded = json.loads(java.convert(ours, "avro", "json", **place))["payload"]
    take_what_varies(as_json["payload"], decoded, topic)
    theirs = java.convert(json.dumps(as_json).encode(), "json", "avro", **place)
    their_schema, our_schema = (registry.schemas[int.from_bytes(data[1:5]) - 1] for data in (theirs, ours))
    assert our_schema.split(", ") == their_schema.split(", ")
    assert decoded == as_json["payload"]
    # Reading JSON, Connect reorders a sparse vector and drops the sign of a zero.
    assert len(ours) == len(theirs) if "SparseDoubleVector" in our_schema else ours == theirs


@pytest.mark.parametrize("name", WITH_SCHEMAS)
def test_debeziums_events_get_the_same_id_and_bytes_from_confluents_converter(request, tidegate, registry, java, name):
    case = corpus.CORPUS / name
    recorded = [json.loads(line) for line in (case / "expected.jsonl").read_text().split("\n") if line]
    CORRECTIONS.get(case.name, list)(recorded)
    app = Database(request.getfixturevalue("extended_postgres" if name.startswith("ext") else "postgres"), "app")
    request.addfinalizer(app.drop)
    own = [line for line in options(case)["set"] if ".converter" not in line]
    pipeline = tidegate.but(source=app.url(), **options(case) | {"set": own + avro(registry.url)})
    app(*statements(case / "setup.sql"), "CREATE PUBLICATION p FOR ALL TABLES")
    found = printed(pipeline)
    app(*statements(case / "changes.sql"))
    found += printed(pipeline)

    compared = 0
    for ours, theirs in zip(found, recorded, strict=True):
        assert [ours["topic"], *(ours[part] is None for part in PARTS)] == [
            theirs["topic"],
            *(theirs[part] is None for part in PARTS),
        ]
        for part in (part for part in PARTS if "schema" in (theirs[part] or {})):
            assert_confluent_agrees(java, registry, ours["topic"], part, base64.b64decode(ours[part]), theirs[part])
            compared += 1
    assert compared > 0


def test_defaults_long_values_and_large_arrays_are_as_confluent_writes_them(empty_db, printer, registry, java):
    empty_db(
        """CREATE TABLE t (id smallint PRIMARY KEY DEFAULT 3, price numeric(6,2) DEFAULT 200.5, cost money DEFAULT '2',
        odd numeric(3,5), free numeric DEFAULT 1.5, other numeric NOT NULL, single real DEFAULT 1.1,
        wide float8 DEFAULT 2, note text DEFAULT 'é🌊"', flag bool DEFAULT true, at timestamptz DEFAULT now(),
        bits bit(9) DEFAULT '100000001', "größe" bigint DEFAULT 7, numbers int[], prices numeric(4,1)[],
        frees numeric[], place point)""",
        """INSERT INTO t (other, odd, note, "größe", numbers, prices, frees, place)
        VALUES (-1e40, 0.001, repeat('x', 9000), -9223372036854775808,
        array(SELECT generate_series(-100, 9000)), '{1.5,NULL}', '{}', '(1,2)')""",
    )
    [ours] = printed(printer)
    printer.run("teardown", yes=True)
    [as_json] = printed(printer, set=for_both({"schemas.enable": "true"}))
    for part in PARTS:
        assert_confluent_agrees(java, registry, ours["topic"], part, base64.b64decode(ours[part]), as_json[part])


def test_the_python_client_reads_kafka_across_a_change_of_the_table(db, pipe, kafka, registry, reader):
    pipe = pipe.but(**kafka.options, set=avro(registry.url))
    db("ALTER TABLE t ALTER v SET DEFAULT 'none'", "INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    db("UPDATE t SET v = NULL", "ALTER TABLE t ADD n int", "UPDATE t SET n = 5", "DELETE FROM t")
    pipe.drain()
    messages = list(kafka.each_message())
    assert [reader.read(message.key(), part="key") for message in messages] == [{"id": 1}] * 5
    values = [reader.read(message.value()) for message in messages]
    rows = [{"id": 1, "v": "a"}, {"id": 1, "v": None}, {"id": 1, "v": None, "n": 5}, None]
    assert [value["after"] for value in values[:4]] == rows and messages[4].value() is None
    versions = {subject.removeprefix(kafka.prefix): len(ids) for subject, ids in registry.subjects.items()}
    assert versions == {".public.t-key": 1, ".public.t-value": 2}


def test_mongodbs_documents_are_as_confluent_writes_them(mongo, tidegate, registry, reader, java):
    pipeline = tidegate.but(source=mongo.url(), target="stdout", id="tg", set=avro(registry.url))
    items = mongo.app.items
    items.insert_one({"_id": 1, "gone": 1, "list": list(range(100))})
    printed(pipeline)
    items.update_one({}, [{"$set": {"list": {"$slice": ["$list", 99]}}}, {"$unset": "gone"}])
    [record] = printed(pipeline)
    update = reader.read(record["value"])["updateDescription"]
    assert (update["removedFields"], update["truncatedArrays"]) == (["gone"], [{"field": "list", "size": 99}])
    recorded = (corpus.CORPUS / "connect/default_mongo/expected.jsonl").read_text().split("\n")[0]
    ours, place = base64.b64decode(record["value"]), {"topic": record["topic"], "registry": registry.url}
    schema = json.loads(json.loads(recorded)["value"].replace("default_mongo.", "tg."))["schema"]
    payload = json.loads(java.convert(ours, "avro", "json", **place))["payload"]
    assert_confluent_agrees(java, registry, record["topic"], "value", ours, {"schema": schema, "payload": payload})


@pytest.mark.parametrize(
    ("kind", "payload", "written"),
    [("text", "'paid'", '"paid"'), ("bytea NOT NULL", r"'\x00ff'", '"AP8="')],
)
def test_an_outboxs_bare_key_and_payload_are_as_confluent_writes_them(
    empty_db, printer, registry, java, kind, payload, written
):
    columns = f"id int PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload {kind}"
    empty_db(f"CREATE TABLE outbox ({columns})")
    outbox = ["transforms=o", "transforms.o.type=io.debezium.transforms.outbox.EventRouter"]
    printer = printer.but(set=[*avro(registry.url), *outbox])
    printed(printer)
    empty_db(f"INSERT INTO outbox VALUES (1, 'order', '7', 't', {payload}), (2, 'order', NULL, 't', {payload})")
    first, second = printed(printer)
    assert second["key"] is None
    for part, due in [("key", '"7"'), ("value", written)]:
        ours, place = base64.b64decode(first[part]), {"topic": first["topic"], "part": part, "registry": registry.url}
        as_json = java.convert(ours, "avro", "json", **place)
        assert as_json.decode().endswith(f'"payload":{due}}}')
        # Reading a schema that has no version, the converter gives it the registry's.
        assert java.convert(as_json.replace(b',"version":1', b""), "json", "avro", **place) == ours


def test_documents_of_different_shapes_each_get_their_schema(mongo, tidegate, registry, reader):
    unwrap = ["transforms=u", "transforms.u.type=io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"]
    documents = [{"_id": 1, "a": {"b": 1}, "list": [{"c": 1.5}]}, {"_id": 2, "d": True}, {"_id": 3, "d": False}]
    mongo.app.items.insert_many(documents)
    records = printed(tidegate.but(source=mongo.url(), target="stdout", id="tg", set=avro(registry.url) + unwrap))
    assert [reader.read(record["value"]) for record in records] == documents
    assert registry.requests.count("/subjects/tg.app.items-value/versions") == 2


def test_subjects_follow_their_strategies(db, printer, registry):
    strategy = "{0}.converter.{0}.subject.name.strategy=io.confluent.kafka.serializers.subject.{1}NameStrategy".format
    db("INSERT INTO t VALUES (1)")
    printed(printer, set=[*avro(registry.url), strategy("key", "Record"), strategy("value", "TopicRecord")])
    assert list(registry.subjects) == ["tg.public.t.Key", "tg.public.t-tg.public.t.Envelope"]


def test_a_warm_function_asks_once_for_each_schema(db, pipe, kafka, registry):
    (pipe.folder / "avro.yml").write_text(json.dumps({"set": dict(line.split("=") for line in avro(registry.url))}))
    with Lambda(pipe.but(**kafka.options, config="avro.yml", checkpoint="state.db")) as function:
        assert function.invoke().get("status") == "caught_up"
        for number in (1, 2):
            db(f"INSERT INTO t VALUES ({number})")
            assert function.invoke().get("changes") == 1
            assert len(registry.requests) == 2
            registry.before = lambda path: failure(503, "down")


@pytest.mark.parametrize(
    ("column", "value"),
    [("numeric(5,2)", "'NaN'"), ("int[]", "'{{1},{2}}'"), ("interval", "'178000000 years'")],
)
def test_a_value_that_avro_cannot_hold_is_named(empty_db, printer, column, value):
    empty_db(f"CREATE TABLE t (id int PRIMARY KEY, v {column})", f"INSERT INTO t VALUES (7, {value})")
    error = printer.refused()
    assert all(part in error for part in ["public.t", "(id)=(7)", '"v"']), error


def test_an_illegal_name_points_to_the_property_that_adjusts_it(empty_db, printer):
    empty_db('CREATE TABLE t (id int PRIMARY KEY, "unit price" int)', "INSERT INTO t VALUES (1)")
    error = printer.refused()
    assert all(part in error for part in ["public.t", '"unit price"', "field.name.adjustment.mode=avro"]), error


def test_a_registry_that_is_down_or_silent_loses_nothing(db, printer, registry, reader):
    printed(printer)
    db("INSERT INTO t VALUES (1, 'a')")
    registry.before = lambda path: failure(50003, "Error while forwarding the request to the leader")
    done = printer.attempt("drain", on_table_error="pause")
    assert done.stdout == "" and "code: registry.unavailable" in done.stderr
    assert "forwarding the request" in done.stderr and "public.t" in done.stderr

    registry.before = lambda path: None
    with SchemaRegistry() as silent:
        released = threading.Event()
        silent.before = lambda path: released.wait() and None
        records = printed(printer, set=avro(f"{silent.url},{registry.url}"))
        released.set()
    assert len(silent.requests) == 1 and reader.rows(records) == [{"id": 1, "v": "a"}]


def test_a_refused_schema_stops_its_table_with_the_cause_and_loses_nothing(db, printer, registry, reader):
    db("CREATE TABLE other (id int PRIMARY KEY)")
    printed(printer)
    db("INSERT INTO t VALUES (1, 'a')", "INSERT INTO other VALUES (2)")
    refusal = failure(409, "Schema being registered is incompatible with an earlier schema")
    registry.before = lambda path: refusal if "tg.public.t-value" in path else None
    error = printer.refused()
    assert all(part in error for part in ["tg.public.t-value", "incompatible", "`tidegate pause public.t`"]), error

    done = printer.attempt("drain", on_table_error="pause")
    assert reader.rows(map(json.loads, done.stdout.splitlines())) == [{"id": 2}]
    assert "incompatible" in skipped(json.loads(done.stderr.splitlines()[-1]))["public.t"]
    registry.before = lambda path: None
    assert reader.rows(printed(printer, on_table_error="pause")) == [{"id": 1, "v": "a"}]


def test_without_auto_registration_only_known_schemas_are_used(db, printer, registry, reader):
    careful = printer.but(set=avro(registry.url, {"auto.register.schemas": "false"}))
    db("INSERT INTO t VALUES (1, 'a')")
    assert "does not have this schema under tg.public.t-key" in careful.refused() and registry.schemas == []
    printed(printer)
    db("INSERT INTO t VALUES (2, 'b')")
    assert reader.rows(printed(careful)) == [{"id": 2, "v": "b"}]


def test_each_kind_of_login_works_over_https_and_none_is_printed(db, printer, tmp_path):
    authority, tls = Authority(tmp_path / "ca.crt"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue(tmp_path / "registry", HOST))
    basic = "Basic " + base64.b64encode(b"me:hush/1").decode()
    with SchemaRegistry(tls) as registry:
        logins = [
            (basic, {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": "me:hush/1"}),
            (basic, {"schema.registry.basic.auth.user.info": "me:hush/1"}),
            (basic, {"schema.registry.url": registry.url.replace("//", "//me:hush%2F1@")}),
            ("Bearer hush", {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.token": "hush"}),
        ]
        for number, (header, login) in enumerate(logins):
            db(f"INSERT INTO t VALUES ({number})")
            pipeline = printer.but(set=avro(registry.url, login))
            assert number > 0 or "certificate" in pipeline.attempt("drain").stderr
            pipeline = pipeline.but(environment={"SSL_CERT_FILE": str(authority.path)})
            registry.login = "Basic another"
            errors = pipeline.attempt("drain").stderr
            assert "code: registry.login_refused" in errors and "hush" not in errors
            registry.login = header
            assert len(printed(pipeline)) == 1


def test_glue_gets_a_version_for_each_form_of_the_table(db, printer, aws, glue, name):
    glue.create_registry(RegistryName=name)
    settings = {"": f"={GLUE}", ".registry.name": f"={name}", ".dataFormat": "=AVRO", ".compatibility": "=FULL"}
    properties = [f"value.converter{option}{value}" for option, value in settings.items()]
    printer = printer.but(environment=aws_environment(aws.port), set=properties)
    db("INSERT INTO t VALUES (1, 'a')")
    assert "schemaAutoRegistrationEnabled=true" in printer.refused()
    registering = printer.but(set=[*properties, "value.converter.schemaAutoRegistrationEnabled=true"])
    records = printed(registering)
    db("ALTER TABLE t ADD n int", "INSERT INTO t VALUES (2, 'b', 3)")
    records += printed(registering)
    db("INSERT INTO t VALUES (3)")
    records += printed(printer)

    found = []
    for data in (base64.b64decode(record["value"]) for record in records):
        version = glue.get_schema_version(SchemaVersionId=str(uuid.UUID(bytes=data[2:18])))
        value = fastavro.schemaless_reader(io.BytesIO(data[18:]), json.loads(version["SchemaDefinition"]))
        found.append((data[:2], version["VersionNumber"], list(value["after"].values())))
    assert found == [(b"\3\0", 1, [1, "a"]), (b"\3\0", 2, [2, "b", 3]), (b"\3\0", 2, [3, None, None])]
    assert glue.get_schema(SchemaId={"RegistryName": name, "SchemaName": "tg.public.t"})["Compatibility"] == "FULL"
