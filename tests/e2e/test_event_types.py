"""Types of extensions and placeholders for TOASTed values: Kafka Connect reads them, and a lake is as it was."""

import base64
import contextlib
import json
import re
import sqlite3

import pytest

from harness import corpus
from harness.database import Database
from harness.java_readers import through_connect
from harness.lake import source_columns
from harness.values import SETUP, TYPES

PLACEHOLDER = "__debezium_unavailable_value"
EXTENSIONS = "CREATE EXTENSION postgis; CREATE EXTENSION vector"
LINE = "(SELECT ST_MakeLine(ST_Point(n / 100.0, 0)) FROM generate_series(1, 300) n)"
ONES = "array_fill(1, '{2000}')::vector"
# Long enough to be moved out of their rows.
LONG = {
    "numeric": "repeat('7', 6000)",
    "numeric(1000,2)": "repeat('7', 998)",
    "varbit": "repeat('1', 30000)",
    "bytea": "repeat('x', 3000)",
    "text": "repeat('x', 3000)",
    "jsonb": "to_jsonb(repeat('x', 3000))",
    "hstore": "hstore('k', repeat('x', 3000))",
    "geometry": LINE,
    "geography": LINE,
    "vector": ONES,
    "halfvec": ONES,
    "sparsevec": ONES,
}
ELEMENTS = [kind.sql for kind in TYPES] + ["bit(1)", "geometry", "geography", "vector", "halfvec", "sparsevec"]
LONG |= {f"{element}[]": f"array_fill(NULL::{element}, '{{30000}}')" for element in ELEMENTS}
MODES = [
    [],
    ["decimal.handling.mode=double", "time.precision.mode=connect", "hstore.handling.mode=map"],
    ["decimal.handling.mode=string", "time.precision.mode=isostring", "interval.handling.mode=string"],
    ["binary.handling.mode=hex", "time.precision.mode=nanoseconds", "unavailable.value.placeholder=hex:00ff80"],
]


@pytest.fixture
def empty_db(extended_postgres):
    database = Database(extended_postgres)
    yield database
    database.drop()


def values(pipe, *properties):
    done = pipe.attempt("drain", target="stdout", tables="t", set=list(properties))
    assert done.returncode == 0, done.stderr
    return [record["value"] for record in map(json.loads, done.stdout.splitlines()) if record["value"]]


def event_of_untouched_values(db, pipe, *properties):
    db(SETUP, EXTENSIONS, "CREATE TABLE t (id int PRIMARY KEY) WITH (toast_tuple_target = 128)")
    db(*(f'ALTER TABLE t ADD "{kind}" {kind}, ALTER "{kind}" SET STORAGE EXTERNAL' for kind in LONG))
    db(f"INSERT INTO t VALUES (1, {', '.join(f'({value})::{kind}' for kind, value in LONG.items())})")
    assert values(pipe.but(snapshot="never"), *properties) == []
    db("UPDATE t SET id = id")
    (event,) = values(pipe.but(snapshot="never"), *properties)
    assert all(value is not None and len(str(value)) < 2000 for value in corpus.payload(event)["after"].values())
    return event


@pytest.mark.parametrize("mode", MODES, ids=["default", "connect", "text", "hex"])
def test_connect_reads_the_placeholder_of_every_type_unaltered(empty_db, pipe, mode):
    event = event_of_untouched_values(empty_db, pipe, "value.converter.schemas.enable=true", *mode)
    (read,) = through_connect([event])
    after = event["payload"]["after"]
    if "unavailable.value.placeholder=hex:00ff80" in mode:
        # Connect drops a decimal's leading zero bytes.
        after = {kind: value for kind, value in after.items() if not kind.startswith(("numeric", "money", "cheap"))}
    assert {kind: read["payload"]["after"][kind] for kind in after} == after
    if not mode:
        spelt = list(PLACEHOLDER.encode())
        assert [after[kind] for kind in ["float4[]", "date[]", "timestamp[]", "vector"]] == [spelt] * 4
        assert base64.b64decode(after["geometry"]["wkb"]) == base64.b64decode(after["numeric"]["value"]) == bytes(spelt)


def test_without_a_schema_the_placeholder_is_text_wherever_debezium_has_no_form(empty_db, pipe):
    after = event_of_untouched_values(empty_db, pipe)["after"]
    assert [after[kind] for kind in ["numeric", "geometry", "vector", "sparsevec"]] == [PLACEHOLDER] * 4
    assert [after[kind] for kind in ["float4[]", "bool[]", "timestamp[]"]] == [[PLACEHOLDER]] * 3


def test_connect_reads_shapes_and_vectors_of_any_width(empty_db, pipe):
    empty_db(EXTENSIONS, "CREATE TABLE t (id int PRIMARY KEY, g geography[], v vector, s sparsevec NOT NULL)")
    empty_db("INSERT INTO t VALUES (1, '[0:1]={POINT(1 2):NULL}', '[0.1]', '{3:1}/4')")
    empty_db("INSERT INTO t VALUES (2, NULL, NULL, '{70000:2}/250002')")
    events = values(pipe, "value.converter.schemas.enable=true")
    empty_db("DELETE FROM t WHERE id = 2")
    events += values(pipe, "value.converter.schemas.enable=true")
    narrow, wide, deleted = (event["payload"] for event in through_connect(events))
    assert [shape and shape["srid"] for shape in narrow["after"]["g"]] == [4326, None]
    assert narrow["after"]["v"] == [0.1] and narrow["after"]["s"] == {"dimensions": 4, "vector": [[3, 1]]}
    assert wide["after"]["s"] == {"dimensions": 250002, "vector": [[70000, 2]]}
    assert deleted["before"]["s"] == {"dimensions": 0, "vector": []}


def test_a_users_own_type_with_an_extensions_name_stays_text(empty_db, pipe):
    empty_db(*(f"CREATE TYPE {name} AS (x int)" for name in ["vector", "geometry", "hstore"]))
    empty_db("CREATE TABLE t (id int PRIMARY KEY, v vector, g geometry, h hstore)")
    empty_db("INSERT INTO t VALUES (1, '(1)', '(2)', '(3)')")
    assert [event["after"] for event in values(pipe)] == [{"id": 1, "v": "(1)", "g": "(2)", "h": "(3)"}]


def remember_as_text(folder):
    """Makes the checkpoint say what version 0.1 said of these types."""
    (path,) = folder.rglob("*.db")
    with contextlib.closing(sqlite3.connect(path)) as store, store:
        ((document,),) = store.execute("SELECT document FROM tables")
        document = document.replace('{"shapes":"geography"}', '"text"')
        document = re.sub('("type"|"array"):"(geometry|(half_|sparse_)?vector)"', r'\1:"text"', document)
        assert document.count('"type":"text"') == 4 and '{"array":"text"}' in document
        store.execute("UPDATE tables SET document = ?", [document])


def test_a_lake_that_knew_these_types_as_text_goes_on_unchanged(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(tables="t")
    columns = "g geometry, gs geography[], v vector, vs halfvec[], s sparsevec"
    row = """'POINT(1 2)', '{POINT(1 2):POINT(3 4)}', '[1,2]', '{"[1]"}', '{1:1}/2'"""
    db(EXTENSIONS, f"CREATE TABLE t (id int PRIMARY KEY, {columns})", f"INSERT INTO t VALUES (1, {row})")
    pipe.drain()
    remember_as_text(pipe.folder)
    schemas, base = lake.manifest()["schemas"], lake.base_files()
    db(f"INSERT INTO t VALUES (2, {row})")
    reports = [pipe.drain(), pipe.drain()]
    assert [(report["snapshot_rows"], report["skipped_tables"]) for report in reports] == [(0, [])] * 2
    assert (lake.manifest()["schemas"], lake.base_files(), lake.entry()["status"]) == (schemas, base, "active")
    stored = [tuple(source_columns(change).values()) for change in lake.deltas()]
    assert stored == db("SELECT id, g::text, gs::text, v::text, vs::text[], s::text FROM t WHERE id = 2")
