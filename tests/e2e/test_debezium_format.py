"""Events equal Debezium's own, except where Debezium's are corrupt."""

import base64
import json
import os
import random
import re

import pytest

from harness import corpus
from harness.database import Database
from harness.values import RANDOM_TABLE, SETUP, TYPES, insert_random_rows

INT32, INT64 = 2**31, 2**63
UNAVAILABLE = "__debezium_unavailable_value"


def after(records, index):
    return corpus.payload(records[index]["value"])["after"]


def set_after(changes):
    """{record's index: {column: our value}}"""
    return lambda records: [after(records, index).update(values) for index, values in changes.items()]


def like(other):
    def replace(records):
        records[:] = corpus.records((corpus.CORPUS / "postgres" / other / "expected.jsonl").read_text())

    return replace


def nulls_stay_null(records):
    like("column_defaults_null_kept")(records)
    for record in records[:3]:
        record["value"]["source"]["snapshot"] = "false"


def keyed_by_identity_index(records):
    like("identity_index_no_pk")(records)
    for record in records:
        if (record["value"] or {}).get("before"):
            record["value"]["before"]["id"] = 0


def one_conversion_for_snapshot_and_stream(records):
    set_after({4: {"n": "NaN", "d": INT32 - 1}, 5: {"d": -INT32}})(records)
    for index in range(4):
        records[index]["value"]["after"] = after(records, index + 4) | {"id": index + 1}


def each_partition_once(records):
    del records[:2]
    records[0]["value"]["source"]["snapshot"] = "first"


def with_every_column(first):
    def complete(records):
        for record, row in zip(records, [first, dict.fromkeys(first) | {"id": 2}], strict=True):
            record["value"]["after"] = row

    return complete


def name_the_messages(records):
    corpus.payload(records[-1]["value"])["data_collections"][1]["data_collection"] = "message"


def with_wide_sparse_vectors(records):
    wide = {"dimensions": 250002, "vector": [[1, 1.0], [250002, 2.0]]}
    after(records, 0).update(s=wide, free={"dimensions": 40000, "vector": [[40000, 1.0]]})
    value = records[0]["value"]
    value["schema"] = json.loads(json.dumps(value["schema"]).replace('"int16"', '"int32"'))


# For each case with a quirk: how Debezium's records must be corrected to be ours.
CORRECTIONS = {
    "binary_base64": set_after({3: {"b": UNAVAILABLE}}),
    "binary_url_safe": set_after({3: {"b": UNAVAILABLE}}),
    "column_defaults": nulls_stay_null,
    "decimal_double": set_after({1: {"list": ["NaN", 0.1]}}),
    "decimal_string_schema": set_after({1: {"list": ["NAN", "0.10"]}}),
    "identity_index": keyed_by_identity_index,
    "schemas_other_topics": name_the_messages,
    "snapshot_boundaries": one_conversion_for_snapshot_and_stream,
    "snapshot_partitioned": each_partition_once,
    "sparse_wide": with_wide_sparse_vectors,
    "toast": set_after({0: {"r": [UNAVAILABLE], "g": UNAVAILABLE, "v": UNAVAILABLE}}),
    "type_arrays_2d": set_after({0: {"i": [[1, 2], [3, 4]], "tx": [["a", "b"], ["c", None]]}}),
    "type_arrays_rich": set_after({0: {"tm": [45296789123], "ttz": ["10:34:56.5Z"]}, 2: {"e": [None]}}),
    "type_arrays_unusual": with_every_column(
        {"id": 1, "b": ["Af8="], "iv": [86400000000], "m": ["AJY="], "x": ["<a/>"], "bt": ["Ag=="]}
        | {"p": [{"x": 1.0, "y": 2.0, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": None}], "d": [1, 2]}
    ),
    "type_date": set_after({6: {"d": INT32 - 1}, 7: {"d": -INT32}}),
    "type_floats": set_after({10: {"f4": 1.1754944e-38}}),
    "type_interval": set_after({9: {"iv": 31557600000000001}, 10: {"iv": 178000000 * 31557600000000}}),
    "type_interval_infinity": set_after({0: {"iv": INT64 - 1}, 1: {"iv": -INT64}}),
    "type_numeric": set_after({6: dict.fromkeys(["n10_2", "n5_0", "n38_10", "free"], "NaN")}),
    "type_numeric_infinity": set_after({0: {"free": "Infinity"}, 1: {"free": "-Infinity"}}),
    "type_numeric_odd_scale": set_after({0: {"neg": "ew=="}, 1: {"neg": "/nlh"}}),
    "type_other": with_every_column(
        {"id": 1, "tv": "'a':1 'tide':2", "tq": "'a' & 'b'", "comp": "(1,x)", "mr": "{[1,3),[5,7)}"}
        | {"bx": "(1,1),(0,0)", "ln": "{1,2,3}", "ci": "<(0,0),1>", "lsn": "0/16B3748", "jp": '$."a"', "keep": "kept"}
    ),
    "type_text": set_after({n: {"nm": name} for n, name in enumerate(["", "a_name", "ñ", "NULL", "{}"])}),
    "vector_arrays": set_after({0: {"vs": [[1.0, 2.0], None], "ss": [{"dimensions": 2, "vector": [[1, 1.0]]}]}}),
}
# Cases whose SQL an older server cannot run.
NEEDS_VERSION = {"logical_message": 17, "type_interval_infinity": 17, "type_numeric_odd_scale": 15}


def statements(path):
    return [statement for statement in re.split(r"(?<=;)\n", path.read_text()) if statement.strip()]


def events(pipeline, **options):
    done = pipeline.attempt("drain", **options)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stderr.splitlines()[-1])["status"] == "caught_up"
    return done.stdout


@pytest.fixture
def app(postgres):
    database = Database(postgres, "app")
    yield database
    database.drop()


@pytest.fixture
def extended_app(extended_postgres):
    database = Database(extended_postgres, "app")
    yield database
    database.drop()


@pytest.fixture
def printer(pipe):
    return pipe.but(target="stdout", id="tg")


@pytest.mark.parametrize(
    "name", [n for n in corpus.cases("postgres") if NEEDS_VERSION.get(n, 0) <= int(os.environ["LOCAL_POSTGRES"])]
)
def test_a_backlog_gives_debeziums_records(app, tidegate, name):
    assert_gives_debeziums_records(app, tidegate, corpus.CORPUS / "postgres" / name)


@pytest.mark.parametrize("name", corpus.cases("extensions"))
def test_postgis_and_pgvector_give_debeziums_records(extended_app, tidegate, name):
    assert_gives_debeziums_records(extended_app, tidegate.but(tables="t"), corpus.CORPUS / "extensions" / name)


def assert_gives_debeziums_records(app, tidegate, case):
    name, pipeline = case.name, tidegate.but(source=app.url(), **corpus.options(case))
    via_root = "publish.via.partition.root=true" in pipeline.options["set"]
    app(
        *statements(case / "setup.sql"),
        f"CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root = {via_root})",
    )
    printed = events(pipeline)
    app(*statements(case / "changes.sql"))
    printed += events(pipeline)

    expected = corpus.records((case / "expected.jsonl").read_text())
    assert (case / "quirk").exists() == (name in CORRECTIONS)
    CORRECTIONS.get(name, list)(expected)
    assert corpus.as_lines(corpus.records(printed)) == corpus.as_lines(expected)


@pytest.mark.parametrize(("via_root", "topic"), [("false", "tg.public.m_eu"), ("true", "tg.public.m")])
def test_our_own_publication_names_partitions_as_debezium_does(empty_db, printer, via_root, topic):
    empty_db(*statements(corpus.CORPUS / "postgres/partitioned/setup.sql"))
    printer = printer.but(set=f"publish.via.partition.root={via_root}", tables="m")
    events(printer)
    empty_db("INSERT INTO m VALUES (1, 'eu', 1)")
    assert [record["topic"] for record in corpus.records(events(printer))] == [topic]


def test_random_values_are_the_same_in_snapshot_and_stream_and_decimals_are_exact(empty_db, printer):
    db = empty_db
    db(SETUP, RANDOM_TABLE)
    insert_random_rows(db, random.Random(3), 80)
    read = [record["value"]["after"] for record in corpus.records(events(printer))]
    db("CREATE TEMP TABLE copy AS TABLE t", "TRUNCATE t", "INSERT INTO t SELECT * FROM copy ORDER BY id")
    assert [record["value"]["after"] for record in corpus.records(events(printer))] == read
    for number, kind in enumerate(TYPES):
        if scale := re.fullmatch(r"numeric\(\d+,(\d+)\)", kind.sql):
            decoded = [
                row[f"c{number}"] and int.from_bytes(base64.b64decode(row[f"c{number}"]), signed=True) for row in read
            ]
            assert decoded == [row[0] for row in db(f"SELECT c{number} * 1e{scale[1]} FROM t ORDER BY id")]


def test_a_skipped_truncate_is_a_warning(db, printer):
    events(printer)
    db("TRUNCATE t")
    done = printer.attempt("drain")
    assert done.stdout == "" and "public.t was truncated or dropped, and consumers were not told" in done.stderr


def test_a_null_from_before_a_not_null_constraint_stays_null(db, printer):
    db("ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (1)")
    events(printer)
    db("DELETE FROM t", "ALTER TABLE t ALTER v SET NOT NULL, ALTER v SET DEFAULT 'invented'")
    assert corpus.records(events(printer))[0]["value"]["before"] == {"id": 1, "v": None}


def test_topics_that_would_collide_stay_distinct_and_keep_their_names(empty_db, printer):
    tables = ['"a b"', "a_b", '"a.b"', '"a*b"']
    empty_db(*(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)" for table in tables))
    topics = {r["value"]["source"]["table"]: r["topic"] for r in corpus.records(events(printer))}
    assert topics["a_b"] == "tg.public.a_b" and len({topic.replace(".", "_") for topic in topics.values()}) == 4
    empty_db("DROP TABLE a_b")
    events(printer)
    empty_db('INSERT INTO "a b" VALUES (2)')
    assert [record["topic"] for record in corpus.records(events(printer))] == [topics["a b"]]


def test_a_keyless_table_that_is_loaded_again_is_truncated_first(empty_db, printer):
    empty_db("CREATE TABLE t (a int)", "ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (1)")
    events(printer)
    assert [r["value"]["op"] for r in corpus.records(printer.attempt("resync", "t", yes=True).stdout)] == ["t", "r"]


def test_a_key_column_that_is_not_there_is_named(db, printer):
    db("INSERT INTO t VALUES (1)")
    assert '"sku" that public.t does not have' in printer.refused(code=2, set="message.key.columns=public.t:sku")


def test_a_closed_pipe_commits_nothing(db, printer):
    events(printer)
    db("INSERT INTO t VALUES (1)")
    window = printer.spawn("drain")
    window.stdout.close()
    assert window.wait() == 1
    assert len(corpus.records(events(printer))) == 1
