"""A connector's file in each of its forms, and what tidegate says of what it cannot do."""

import json

import pytest
import yaml

from harness.printed import printed

POSTGRES = "io.debezium.connector.postgresql.PostgresConnector"
MONGO = "io.debezium.connector.mongodb.MongoDbConnector"
PASSWORD = "hunter2 é@/:?%"
CONFIG = {
    "connector.class": POSTGRES,
    "database.hostname": "db.invalid",
    "database.user": "cdc",
    "database.password": PASSWORD,
    "database.dbname": "shop",
    "topic.prefix": "tg",
    "table.include.list": r"public\.t\d{1,2}, public.u",
    "tombstones.on.delete": "false",
}


def as_properties(config, prefix=""):
    return "".join(f"{prefix}{name} = {value.replace('\\', '\\\\')}\n" for name, value in config.items())


def as_strimzi(config):
    rest = {name: value for name, value in config.items() if name != "connector.class"}
    spec = {"class": config["connector.class"], "tasksMax": 1, "config": rest | {"tombstones.on.delete": False}}
    connector = {"kind": "KafkaConnector", "metadata": {"name": "tg"}, "spec": spec}
    return yaml.safe_dump_all([{"kind": "KafkaConnect", "spec": {"config": {"group.id": "g"}}}, connector])


def shown(tidegate, content, code=0, **options):
    """The result of `tidegate config` for a file."""
    text = content if isinstance(content, str) else json.dumps(content)
    (tidegate.folder / "connector").write_bytes(text.encode())
    done = tidegate.attempt("config", config="connector", **options)
    assert done.returncode == code, done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    return done


def settings(tidegate, content, **options):
    return json.loads(shown(tidegate, content, **options).stdout)


def connection_of(db):
    login = {"hostname": "127.0.0.1", "port": db.server.port, "user": "postgres", "password": "postgres"}
    config = {f"database.{name}": value for name, value in (login | {"dbname": db.name}).items()}
    return config | {"connector.class": POSTGRES, "topic.prefix": "tg", "slot.name": "s"}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"name": "tg", "config": CONFIG, "tasks": []}, indent="\t"),
        "\ufeff" + json.dumps(CONFIG | {"database.port": 5432, "slot.name": None}, indent=2).replace("\n", "\r\n"),
        json.dumps(CONFIG | {"table.include.list": [r"public\.t\d{1,2}", " public.u"]}),
        "# A comment\r\n" + as_properties(CONFIG).replace(", ", ", \\\n    ").replace("\n", "\r\n"),
        as_strimzi(CONFIG),
    ],
    ids=["wrapped", "from Windows", "with a list", "properties", "Strimzi"],
)
def test_every_form_of_a_file_gives_the_same_settings(tidegate, text):
    found, plain = settings(tidegate, text), settings(tidegate, CONFIG)
    for each in (found, plain):
        each["set"].pop("name", None)
    assert found == plain
    assert plain["source"] == "postgres://cdc:***@db.invalid:5432/shop?slot=debezium&publication=dbz%5Fpublication"
    assert plain["set"]["value.converter.schemas.enable"] == "true"


def test_a_password_arrives_whole_from_each_place_that_can_hold_it(db, tidegate):
    db(f"CREATE ROLE {db.name} LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
    (tidegate.folder / "login.properties").write_text(as_properties({"password": PASSWORD}))
    (tidegate.folder / "password").write_text(PASSWORD)
    pipeline = tidegate.but({"SECRET": PASSWORD}, config="connector")
    for reference in [PASSWORD, "${env:SECRET}", "${file:login.properties:password}", "${dir:.:password}"]:
        login = {"database.user": db.name, "database.password": reference}
        config = {name: str(value) for name, value in (connection_of(db) | login).items()}
        (tidegate.folder / "connector").write_text(as_properties(config))
        assert "public.t" in json.dumps(pipeline.run("discover"))


def test_debezium_servers_file_names_its_target_too(tidegate):
    server = {
        "sink.type": "kafka",
        "sink.kafka.producer.bootstrap.servers": "${BROKERS:a.invalid:9092},PLAINTEXT://b.invalid:9092",
        "sink.kafka.producer.key.serializer": "org.apache.kafka.common.serialization.StringSerializer",
        "sink.kafka.producer.compression.type": "zstd",
        "format.value.schemas.enable": "false",
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.route.topic.replacement": "$${routedByValue}.${STAGE}",
    }
    text = as_properties(CONFIG, "debezium.source.") + as_properties(server, "debezium.") + "quarkus.log.level=INFO"
    found = settings(tidegate.but({"STAGE": "test"}), text)
    assert found["target"] == "kafka://a.invalid:9092,b.invalid:9092"
    assert found["set"]["transforms.outbox.route.topic.replacement"] == "$${routedByValue}.test"
    assert found["set"]["producer.override.compression.type"] == "zstd"
    assert [found["set"][f"{part}.converter.schemas.enable"] for part in ("key", "value")] == ["true", "false"]


@pytest.mark.parametrize(
    ("config", "source"),
    [
        ({"mongodb.hosts": "rs0/a:1, b:2"}, "mongodb://a:1,b:2/?replicaSet=rs0"),
        (
            {"mongodb.connection.string": "mongodb://me:hunter2@a/logins"},
            "mongodb://me:***@a/?authSource=logins",
        ),
        (
            {"mongodb.hosts": "a", "mongodb.user": "me", "mongodb.password": PASSWORD, "mongodb.ssl.enabled": "true"}
            | {"capture.scope": "collection", "capture.target": "app.t"},
            "mongodb://me:***@a/app?authSource=admin&tls=true&collection=t",
        ),
    ],
)
def test_a_database_in_mongodbs_address_says_only_where_to_log_in(tidegate, config, source):
    assert settings(tidegate, config | {"connector.class": MONGO, "mongodb.name": "tg"})["source"] == source


def test_the_native_equivalent_sends_the_same_events(db, tidegate):
    db("CREATE TABLE other (id int PRIMARY KEY)", "INSERT INTO t VALUES (1, 'secret'); INSERT INTO other VALUES (1)")
    config = connection_of(db) | {
        "table.blacklist": r"public\.o.*",
        "column.mask.with.3.chars": "public.t.v",
        "extended.headers.enabled": "false",
        "transforms": "unwrap,route",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": r".*\.(?<table>.*)",
        "transforms.route.replacement": "app.${table}",
    }
    native = shown(tidegate, config, json=None).stdout
    (tidegate.folder / "native.yml").write_text(native.replace("postgres:***", "postgres:postgres"))
    sent = []
    for file in ("connector", "native.yml"):
        pipeline = tidegate.but(config=file, target="stdout")
        sent.append(printed(pipeline))
        pipeline.run("teardown", yes=True)
    assert sent[0] == sent[1]
    assert [(record["topic"], record["value"]["payload"]) for record in sent[0]] == [("app.t", {"id": 1, "v": "***"})]


@pytest.mark.parametrize(
    ("older", "values"),
    [
        ({"drop.tombstones": "true"}, []),
        ({"drop.tombstones": "false", "delete.handling.mode": "drop"}, [None]),
        ({"delete.handling.mode": "rewrite"}, [{"id": 1, "v": None, "__deleted": "true"}]),
        ({"delete.handling.mode": "rewrite", "delete.tombstone.handling.mode": "drop"}, []),
    ],
)
def test_debezium_2s_options_for_deletes_keep_their_meaning(db, tidegate, older, values):
    config = connection_of(db) | {"transforms": "unwrap"}
    options = older | {"type": "io.debezium.transforms.ExtractNewRecordState"}
    shown(tidegate, config | {f"transforms.unwrap.{name}": value for name, value in options.items()})
    pipeline = tidegate.but(config="connector", target="stdout", set="value.converter.schemas.enable=false")
    db("INSERT INTO t VALUES (1, 'a')")
    assert len(printed(pipeline)) == 1
    db("DELETE FROM t")
    assert [record["value"] for record in printed(pipeline)] == values


def test_all_that_would_change_the_output_is_listed_at_once(tidegate):
    unsupported = {
        "post.processors": "reselect",
        "decimal.handling.mode": "exact",
        "table.exclude.list": "(?!public).*",
        "database.port": "${secrets:ns/db:port}",
        "column.mask.hash.SHA3-256.with.salt.hunter2": "public.t.v",
        "transforms": "script,other,unwrap",
        "transforms.script.type": "io.debezium.transforms.Filter",
        "transforms.script.condition": "value.op == 'u'",
        "transforms.other.type": "com.example.Enrich",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.add.feilds": "op",
    }
    errors = shown(tidegate, CONFIG | unsupported, code=2).stderr
    assert "8 properties cannot be used" in errors
    for said in [
        "post.processors",
        "`exact`",
        "looks ahead",
        "`secrets`",
        "SHA-512",
        "--where",
        "Enrich",
        "add.fields",
    ]:
        assert said in errors


def test_tuning_is_ignored_with_one_note_and_secrets_stay_hidden(tidegate):
    tuning = {"tasks.max": "1", "max.batch.size": "9", "schema.history.internal.kafka.topic": "h"}
    secrets = {
        "column.mask.hash.v2.SHA-256.with.salt.hunter2": "public.t.v",
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": "https://me:hunter2@a.invalid,https://me:hunter2@b.invalid",
        "value.converter.basic.auth.credentials.source": "USER_INFO",
        "value.converter.basic.auth.user.info": "me:hunter2",
    }
    notes = shown(tidegate, CONFIG | tuning | secrets | {"tombstones.on.delte": "true"}).stderr.splitlines()
    assert [all(name in note for name in tuning) for note in notes] == [False, True]
    assert "Did you mean `tombstones.on.delete`?" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(CONFIG)[:-1] + ",}", "not valid JSON: trailing comma at line 1"),
        (json.dumps([CONFIG, CONFIG]), "one connector"),
        (json.dumps(CONFIG | {"connector.class": "io.debezium.connector.mysql.MySqlConnector"}), "MySqlConnector"),
        (json.dumps(CONFIG | {"topic.prefix": ""}), "topic.prefix must be set"),
        (json.dumps(CONFIG | {"database.password": "${env:UNSET}"}), "UNSET, which is not set"),
        (as_strimzi(CONFIG) + "---\n" + as_strimzi(CONFIG), "2 connectors"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_run_says_why(tidegate, text, message):
    assert message in shown(tidegate, text, code=2).stderr


def test_an_expression_that_would_hang_java_does_not_hang_a_window(db, tidegate):
    name = "a" * 63
    db(f"CREATE TABLE {name} (id int PRIMARY KEY)", f"INSERT INTO {name} VALUES (1)")
    hostile = r".*\.(a+)+(.*a){20}b"
    route = {"type": "org.apache.kafka.connect.transforms.RegexRouter", "regex": hostile, "replacement": "never"}
    config = connection_of(db) | {"table.exclude.list": hostile, "column.exclude.list": hostile, "transforms": "r"}
    shown(tidegate, config | {f"transforms.r.{option}": value for option, value in route.items()})
    records = printed(tidegate.but(config="connector", target="stdout"))
    assert [record["topic"] for record in records] == [f"tg.public.{name}"]
    assert "repeats too often" in shown(tidegate, CONFIG | {"table.include.list": "((a{999}){999}){999}"}, 2).stderr


def test_debezium_servers_profile_and_variables_override_its_properties(tidegate):
    profiles = {"%prod.debezium.source.column.exclude.list": "a", "%dev.debezium.source.column.include.list": "b"}
    text = as_properties(CONFIG, "debezium.source.") + as_properties(profiles)
    variables = {"DEBEZIUM_SOURCE_DATABASE_DBNAME": "other", "DEBEZIUM_SOURCE_TABLE_EXCLUDE_LIST": "c"}
    found = settings(tidegate.but(variables), text)
    lists = [found["set"].get(f"{name}.list") for name in ("column.exclude", "column.include", "table.exclude")]
    assert lists == ["a", None, "c"]
    assert "/other?" in found["source"]


def test_a_source_that_is_given_is_no_wider_and_no_less_safe_than_the_files(tidegate):
    found = settings(tidegate, CONFIG | {"database.sslmode": "require"}, source="postgres://me@other.invalid/db")
    assert "sslmode=require" in found["source"]
    config = {"connector.class": MONGO, "topic.prefix": "tg", "capture.scope": "collection", "capture.target": "app.t"}
    assert settings(tidegate, config, source="mongodb://a/app")["source"] == "mongodb://a/app?collection=t"
    assert "must name that one too" in shown(tidegate, config, code=2, source="mongodb://a/").stderr


def test_no_rule_that_hides_a_value_is_lost_or_changed_in_silence(tidegate):
    rules = {f"column.mask.hash.MD5.with.salt.hunter2{column}": column for column in "ab"}
    printed_rules = {name: value for name, value in settings(tidegate, CONFIG | rules)["set"].items() if "salt" in name}
    assert sorted(printed_rules.values()) == ["a", "b"]
    assert "Put the real one back" in shown(tidegate, CONFIG | printed_rules, code=2).stderr
    assert "unknown property" in shown(tidegate, CONFIG | {"column.hash.MD5.with.salt.hunter2": "a"}).stderr
    refused = tidegate.refused("config", code=2, source="mongodb://a/app", set="column.exclude.list=app.t.ssn")
    assert "Use field.exclude.list" in refused
