"""`tidegate verify` names what differs, and nothing else."""

import json

import pytest

from harness.lake import in_source, tamper
from harness.workload import Workload


def differences(pipe, *tables, **options):
    done = pipe.attempt("verify", *tables, **options)
    assert done.returncode == 1, done.stderr
    found = [found for table in json.loads(done.stdout)["tables"] for found in table["differences"]]
    return [(found["kind"], found["key"], *found["columns"]) for found in found]


def unpublished(db, *statements):
    """Writes that the log never carries, under a publication that is whole again afterwards."""
    db("ALTER PUBLICATION p SET (publish = '')", *statements)
    db("ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')")


def test_one_altered_one_missing_and_one_extra_row_are_found_among_a_million(db, pipe):
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 1000000) n")
    pipe.run("init")
    unpublished(db, "UPDATE t SET v = '5 ' WHERE id = 5", "DELETE FROM t WHERE id = 765432", "INSERT INTO t VALUES (0)")
    assert differences(pipe) == [("missing", "(id)=(0)"), ("altered", "(id)=(5)", "v"), ("extra", "(id)=(765432)")]


def test_repair_reads_again_only_the_rows_that_differ(db, pipe, lake):
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 5000) n", "CREATE TABLE u AS SELECT 1 id")
    db("ALTER TABLE u ADD PRIMARY KEY (id)")
    pipe.drain()
    tamper(lake.base_files()[0], lambda rows: [rows[0] | {"id": 0}, rows[1] | {"v": "x"}, *rows[2:]])
    report = pipe.run("verify", repair=True)
    repair = report["repair"]
    assert (report["status"], report["repairing"]) == ("different", ["public.t"])
    assert (repair["compared_rows"], repair["snapshot_rows"], repair["repaired_rows"]) == (2, 2, 3)
    assert lake.current() == in_source(db) and pipe.run("verify")["status"] == "equal"


def test_a_file_that_was_tampered_with_is_found(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a'), (2, ''), (3, 'c')")
    pipe.drain()
    db("INSERT INTO t VALUES (4, 'd')")
    pipe.drain()
    (table,) = pipe.run("verify")["tables"]
    assert (table["status"], table["source_rows"], table["lake_rows"]) == ("equal", 4, 4)
    tamper(lake.base_files()[0], lambda rows: [rows[0], rows[0], rows[1] | {"v": None}, rows[2]])
    lake.delta_files()[0].unlink()
    assert differences(pipe) == [("extra", "(id)=(1)"), ("altered", "(id)=(2)", "v"), ("missing", "(id)=(4)")]
    text = pipe.attempt("verify", json=None).stdout
    assert "public.t: different" in text and "altered  (id)=(2): v" in text


@pytest.mark.parametrize("alteration", ["DROP TABLE t", "SET (publish = 'insert')"])
def test_an_altered_publication_is_found_with_no_window_to_notice_it(db, pipe, alteration):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    db(f"ALTER PUBLICATION p {alteration}", "UPDATE t SET v = 'b'")
    assert differences(pipe) == [("altered", "(id)=(1)", "v")]


def test_what_a_publication_filters_out_is_a_difference_unless_that_is_meant(db, pipe):
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    can_filter = db.connection.info.server_version >= 150000
    db("CREATE PUBLICATION p FOR TABLE t" + " (id) WHERE (id > 1)" * can_filter)
    pipe.drain()
    assert pipe.run("verify", published_only=True)["status"] == "equal"
    output = pipe.attempt("verify", json=None).stdout
    assert ("missing  (id)=(1)" in output, 'lacks column "v"' in output) == (can_filter, can_filter)


def test_a_keyless_tables_rows_are_counted(empty_db, pipe):
    db = empty_db
    db("CREATE TABLE t (a int, d date)", "ALTER TABLE t REPLICA IDENTITY FULL")
    db("INSERT INTO t VALUES (1, '2026-01-02'), (1, '2026-01-02'), (2, NULL)")
    pipe.drain()
    unpublished(db, "DELETE FROM t WHERE ctid = '(0,1)'")
    db("DELETE FROM t WHERE a = 2")
    assert differences(pipe) == [("extra", "(a, d)=(1, 2026-01-02)")]


@pytest.mark.parametrize("source", ["db", "mongo"])
@pytest.mark.parametrize("is_draining", [False, True])
def test_writes_that_go_on_raise_no_alarm_and_hide_nothing_else(request, tidegate, lake, source, is_draining):
    source = request.getfixturevalue(source)
    pipe = tidegate.but(source=source.url(), target="lake")
    source.insert([-1], "never written again")
    pipe.drain()
    (table,) = lake.manifest()["tables"]
    running = is_draining and pipe.spawn("run", flush_interval="30ms")
    with source.workload():
        verdicts = [pipe.run("verify")["tables"][0] for _ in range(6)]
        assert sum(verdict["changing"] for verdict in verdicts) > 0
        tamper(lake.base_files(table)[0], lambda rows: [row | {"v": "wrong"} for row in rows])
        assert [(kind, key[-5:], columns) for kind, key, *columns in differences(pipe)] == [("altered", "=(-1)", ["v"])]
    if running:
        running.terminate()


def test_it_changes_nothing_whatever_its_options(db, pipe, lake):
    db("CREATE TABLE u (id int PRIMARY KEY)")
    pipe.drain()
    workload = Workload(db)
    workload.transaction()

    def state():
        slots = db("SELECT slot_name, confirmed_flush_lsn FROM pg_replication_slots WHERE NOT temporary")
        return slots, db("SELECT tablename FROM pg_publication_tables ORDER BY 1"), lake.manifest()

    before = state()
    assert [table["table"] for table in pipe.run("verify", "t", tables="u")["tables"]] == ["public.t"]
    assert state() == before


def test_a_table_that_cannot_be_compared_is_no_proof(db, pipe):
    pipe.drain()
    db("ALTER TABLE t ADD n int DEFAULT 1")
    assert pipe.run("verify")["status"] == "equal"
    db("ALTER TABLE t ALTER v TYPE int USING 1")
    done = pipe.attempt("verify")
    assert (done.returncode, json.loads(done.stdout)["tables"][0]["status"]) == (1, "not_compared")


def test_a_lost_slot_does_not_keep_it_from_naming_what_was_missed(db, pipe):
    pipe.drain()
    db("SELECT pg_drop_replication_slot('s')", "INSERT INTO t VALUES (1)")
    assert differences(pipe) == [("missing", "(id)=(1)")]


def test_another_database_or_lake_is_refused(db, pipe, postgres):
    pipe.drain()
    assert "belongs to another source" in pipe.refused("verify", source=postgres.url("postgres"))
    pipe.drain(id="other", target="other", source=db.url(slot="other", publication="other"))
    assert "belongs to another pipeline" in pipe.refused("verify", target="other")


def test_a_table_that_is_locked_or_damaged_is_named_and_the_others_are_compared(db, pipe, lake):
    db(*(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)" for table in ["a", "b"]))
    pipe.drain()
    lake.base_files("public.a")[0].unlink()
    db.begin("LOCK b")
    done = pipe.attempt("verify")
    damaged, locked, other = json.loads(done.stdout)["tables"]
    assert "damaged" in damaged["notes"][0] and "locked by process" in locked["notes"][0]
    assert (done.returncode, other["status"]) == (1, "equal")
