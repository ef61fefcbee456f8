"""Events of tables that are created, renamed, attached and detached: each change once, and no old row again."""

import signal
import sqlite3

import pytest

from harness.database import Database
from harness.printed import Printed

ALL_TABLES = "CREATE PUBLICATION p FOR ALL TABLES"
OUTBOX = [
    "CREATE TABLE outbox (id int PRIMARY KEY)",
    "INSERT INTO outbox VALUES (1), (2); DELETE FROM outbox WHERE id = 2",
]
PARTITIONED = [
    "CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id)",
    "CREATE TABLE e1 PARTITION OF e FOR VALUES FROM (0) TO (10)",
    "INSERT INTO e VALUES (1)",
]
both_snapshots = pytest.mark.parametrize("snapshot", ["initial", "never"])


@both_snapshots
@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_a_table_that_was_published_from_birth_gives_each_change_once(db, pipe, snapshot, scope):
    events = Printed(pipe, snapshot=snapshot)
    db(f"CREATE PUBLICATION p FOR {scope if db.connection.info.server_version >= 150000 else 'ALL TABLES'}")
    events.drain()
    db(*OUTBOX)
    assert events.drain() == [("outbox", "c", 1), ("outbox", "c", 2), ("outbox", "d", 2)]
    assert not events.warnings() and events.drain() == []


@both_snapshots
def test_the_report_says_when_a_load_has_replaced_a_new_tables_changes(db, pipe, snapshot):
    events = Printed(pipe, snapshot=snapshot)
    events.drain()
    db(*OUTBOX)
    assert events.drain() == [("outbox", "r", 1)]
    assert "public.outbox" in events.warnings() and "replaced by a load" in events.warnings()


@pytest.mark.parametrize(
    "birth",
    [
        ["CREATE UNLOGGED TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)", "ALTER TABLE u SET LOGGED"],
        ["CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)", "ALTER PUBLICATION p ADD TABLE u"],
    ],
    ids=["born unlogged", "published late"],
)
def test_first_rows_that_anothers_publication_missed_are_loaded_even_under_never(db, pipe, birth):
    events = Printed(pipe, snapshot="never")
    db(ALL_TABLES if "UNLOGGED" in birth[0] else "CREATE PUBLICATION p FOR TABLE t")
    events.drain()
    db(*birth)
    assert events.drain() == [("u", "r", 1)]


def test_a_table_that_is_filled_elsewhere_in_the_transaction_that_creates_it_is_loaded(db, pipe):
    events = Printed(pipe, snapshot="never")
    has_schemas = db.connection.info.server_version >= 150000
    db("CREATE SCHEMA stage", "CREATE PUBLICATION p FOR TABLES IN SCHEMA public" if has_schemas else ALL_TABLES)
    events.drain()
    filled = "CREATE TABLE stage.u (id int PRIMARY KEY); INSERT INTO stage.u VALUES (1)"
    db(f"{filled}; ALTER TABLE stage.u SET SCHEMA public")
    assert ("u", "r", 1) in events.drain()


def test_a_new_table_that_was_passed_over_is_loaded_when_it_is_selected(db, pipe):
    events = Printed(pipe, snapshot="never")
    db(ALL_TABLES)
    events.drain(tables="t")
    db(*OUTBOX)
    assert events.drain(tables="t") == []
    assert events.drain() == [("outbox", "r", 1)]


@both_snapshots
@pytest.mark.parametrize("publication", [[], [ALL_TABLES]], ids=["ours", "all tables"])
def test_partitions_come_and_go_with_no_row_sent_again(empty_db, pipe, snapshot, publication):
    db, events = empty_db, Printed(pipe, snapshot=snapshot)
    db(*PARTITIONED, *publication)
    events.drain()
    db("CREATE TABLE e2 PARTITION OF e FOR VALUES FROM (10) TO (20)", "INSERT INTO e VALUES (11)")
    assert events.drain() == [("e2", "c", 11)]
    db("ALTER TABLE e DETACH PARTITION e1", "ALTER TABLE e DETACH PARTITION e2", "INSERT INTO e1 VALUES (2)")
    assert events.drain() == [("e1", "c", 2)]
    db("ALTER TABLE e ATTACH PARTITION e1 FOR VALUES FROM (0) TO (10)", "INSERT INTO e VALUES (3)")
    assert events.drain() == [("e1", "c", 3)]
    assert events.drain() == [] and not events.warnings()


@both_snapshots
def test_a_renamed_table_sends_no_old_row_again(db, pipe, snapshot):
    events = Printed(pipe, snapshot=snapshot)
    events.drain()
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)")
    events.drain()
    db("INSERT INTO u VALUES (2)", "ALTER TABLE u RENAME TO w", "INSERT INTO w VALUES (3)")
    assert events.drain() == [("u", "c", 2), ("w", "c", 3)]
    assert events.records[-1]["topic"] == "tg.public.w" and events.drain() == []


def test_a_table_is_known_to_be_new_after_object_ids_have_wrapped(own_postgres, tidegate, lake):
    server = own_postgres()
    server.start()
    server.stop(signal.SIGINT)
    server.run("pg_resetwal", f"--next-oid={2**32 - 200}", server.data)
    server.start()
    db = Database(server)
    db("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE old (id int PRIMARY KEY)", "INSERT INTO old VALUES (1)")
    pipe = tidegate.but(source=db.url(), target="lake", snapshot="never")
    pipe.drain(tables="t")
    db(
        "SELECT lo_create(0) FROM generate_series(1, 300)",
        "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)",
    )
    assert db.value("SELECT 'u'::regclass::oid < 't'::regclass::oid")
    pipe.drain()
    assert (lake.current("public.u"), lake.current("public.old")) == ([(1,)], [])


WIDER_IDENTITY = [
    "ALTER TABLE t ALTER v SET NOT NULL",
    "CREATE UNIQUE INDEX wider ON t (v, id)",
    "ALTER TABLE t REPLICA IDENTITY USING INDEX wider",
    "INSERT INTO t VALUES (1, 'a')",
]


def test_events_are_keyed_by_the_primary_key_that_an_identity_index_contains(db, pipe):
    events = Printed(pipe)
    db(*WIDER_IDENTITY)
    assert events.drain() == [("t", "r", 1)]
    db("UPDATE t SET v = 'b'", "UPDATE t SET id = 2", "DELETE FROM t")
    assert events.drain() == [("t", "u", 1), ("t", "d", 1), ("t", "c", 2), ("t", "d", 2)]
    assert [record["key"] for record in events.records] == [{"id": key} for key in [1, 1, 1, 2, 2]]


def test_a_pipeline_of_the_first_release_keeps_its_keys_even_through_a_resync(db, pipe, tmp_path):
    events = Printed(pipe)
    events.drain()
    with sqlite3.connect(tmp_path / ".tidegate/state.db") as state:
        state.execute("UPDATE checkpoints SET document = json_remove(document, '$.source_state.prefers_primary_keys')")
    db(*WIDER_IDENTITY)
    events.drain()
    events.drain("resync", yes=True)
    db("DELETE FROM t")
    events.drain()
    assert [record["key"] for record in events.records] == [{"v": "a", "id": 1}] * 3
