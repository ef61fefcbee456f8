"""Events equal Debezium's own, except where those are corrupt. harness/debezium_cases.py states ours there."""

import base64
import os
import random
import re

import pytest

from harness import corpus
from harness.database import Database
from harness.debezium_cases import assert_gives_debeziums_records, events, statements
from harness.recordings import RUNS_ALL_CASES
from harness.values import RANDOM_TABLE, SETUP, TYPES, insert_random_rows

# shared/replay runs every case from a recording. These also run here: loads, each thing that the catalog is asked, and
# each way in which an option or a line passes through the command.
LIVE = {
    "postgres": [
        "ddl_columns",
        "ddl_tables",
        "defaults_not_null",
        "flat_add_fields",
        "generated_columns",
        "identifiers_with_quote",
        "identity_index",
        "logical_message",
        "partitioned_via_root",
        "pk_change",
        "snapshot_partitioned",
        "snapshot_types",
        "toast_default",
        "transaction_metadata",
        "type_enum_domain",
        "type_extensions",
    ],
    "extensions": ["pgvector", "postgis", "snapshot_in_own_schema"],
}
# Cases whose SQL an older server cannot run.
NEEDS_VERSION = {"logical_message": 17, "type_interval_infinity": 17, "type_numeric_odd_scale": 15}


def cases(group):
    names = corpus.cases(group) if RUNS_ALL_CASES else LIVE[group]
    return [name for name in names if NEEDS_VERSION.get(name, 0) <= int(os.environ["LOCAL_POSTGRES"])]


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


@pytest.mark.parametrize("name", cases("postgres"))
def test_a_backlog_gives_debeziums_records(app, tidegate, name):
    assert_gives_debeziums_records(app, tidegate.but(source=app.url()), corpus.CORPUS / "postgres" / name)


@pytest.mark.parametrize("name", cases("extensions"))
def test_postgis_and_pgvector_give_debeziums_records(extended_app, tidegate, name):
    pipeline = tidegate.but(source=extended_app.url())
    assert_gives_debeziums_records(extended_app, pipeline, corpus.CORPUS / "extensions" / name)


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
