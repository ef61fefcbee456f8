"""Windows compare the lake with its source in their spare time, and repair what differs."""

import random
import time
from pathlib import Path

import pytest

from harness.current import assert_compacts_to_the_source
from harness.cutter import Rationer
from harness.documents import in_collection, live_documents
from harness.lake import in_source, skipped, tamper
from harness.served import Served
from servers import wait_until

ALWAYS = "1ms"
KEYS = {
    "int": ("int", "n"),
    "uuid": ("uuid", "md5(n::text)::uuid"),
    "text in a collation": ("text COLLATE linguistic", "CASE WHEN n % 2 = 0 THEN 'a' ELSE 'B' END || n"),
    "numeric": ("numeric", "n / 4.0"),
}


def total(reports, field):
    return sum(report.get(field, 0) for report in reports)


def spoil(file, extra_key, key="id", value="v"):
    """Alters one row, removes one and adds one."""
    tamper(file, lambda rows: [rows[0] | {key: extra_key}, rows[0], rows[1] | {value: rows[2][value]}, *rows[3:]])


def test_a_pass_goes_on_from_window_to_window_and_comes_once_in_its_period(db, pipe):
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 3000) n")
    pipe.drain()
    assert pipe.tables()["public.t"]["proven_at"] is None
    reports = []
    while not pipe.tables()["public.t"]["proven_at"]:
        reports.append(pipe.drain(audit="1d", max_rows_per_second=300, window="4s"))
        assert reports[-1]["status"] == "caught_up" and 0 < reports[-1]["compared_rows"] <= 300 * 5
    assert (total(reports, "compared_rows"), total(reports, "snapshot_rows")) == (3000, 0)
    assert "compared_rows" not in pipe.drain(audit="1d")
    assert pipe.drain(audit=ALWAYS)["compared_rows"] == 3000


def test_differences_are_named_and_stay_so_until_they_are_repaired(db, pipe, lake):
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 3000) n")
    pipe.drain()
    spoil(lake.base_files()[0], 0)
    report = pipe.drain(audit="1d")
    assert report["differing_rows"] == 3
    assert "extra (id)=(0), altered (id)=(2), missing (id)=(3)" in skipped(pipe.drain())["public.t"]
    status = pipe.run("status")
    assert (status["health"]["state"], status["differing_rows"]) == ("degraded", 3)
    assert (status["tables"][0]["state"], status["tables"][0]["proven_at"]) == ("different", None)

    report = pipe.drain(repair=True)
    assert (report["compared_rows"], report["snapshot_rows"], report["repaired_rows"]) == (2, 2, 3)
    assert skipped(report) == {} and pipe.run("status")["health"]["state"] == "healthy"
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize("kind", KEYS)
def test_every_kind_of_key_is_repaired_range_by_range(empty_db, pipe, lake, kind):
    db, (column, key) = empty_db, KEYS[kind]
    db.create_collation()
    db(
        f"CREATE TABLE t (id {column} PRIMARY KEY, v text)",
        f"INSERT INTO t SELECT {key}, n FROM generate_series(1, 2001) n",
    )
    pipe.drain()
    db("DELETE FROM t WHERE v = '1000'", "UPDATE t SET v = 'new' WHERE v = '7'")
    db(f"INSERT INTO t SELECT {key} FROM (SELECT 0 n) one")
    pipe.drain()
    (delta,) = lake.delta_files()
    # All three changes become wrong copies of the update.
    tamper(delta, lambda rows: [rows[1] | {"v": "wrong", "__seq": row["__seq"]} for row in rows])
    reports = []
    while not pipe.tables()["public.t"]["proven_at"]:
        reports.append(pipe.drain(audit="1d", repair=True, max_rows_per_second=1500, window="4s"))
    assert (total(reports, "differing_rows"), total(reports, "snapshot_rows")) == (3, 2)
    pipe.run("compact")
    assert lake.current() == sorted(db(f"SELECT id{'' if kind in ('int', 'uuid') else '::text'}, v FROM t"), key=repr)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: tamper(file, lambda rows: rows[1:])])
def test_a_damaged_delta_has_its_table_loaded_again(db, pipe, lake, damage):
    pipe.drain()
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipe.drain()
    damage(lake.delta_files()[0])
    assert "deltas" in skipped(pipe.drain(audit="1d"))["public.t"]
    assert skipped(pipe.catch_up(repair=True)[-1]) == {}
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_repair_adds_no_row_that_was_never_loaded(db, pipe, lake):
    pipe = pipe.but(snapshot="never")
    db("INSERT INTO t VALUES (0, 'old')")
    pipe.drain()
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 200) n")
    pipe.drain()
    tamper(lake.delta_files()[0], lambda rows: [row | {"v": "wrong"} for row in rows])
    assert pipe.drain(audit="1d")["differing_rows"] == 200
    assert pipe.drain(repair=True)["snapshot_rows"] == 200


def test_documents_are_repaired(mongo, tidegate, lake):
    pipe = tidegate.but(source=mongo.url(), target="lake")
    mongo.app.t.insert_many({"_id": key, "v": key} for key in [*range(1000), "text", 1.5, {"a": 1}])
    pipe.drain()
    spoil(lake.base_files("app.t")[0], '"A"', "_id", "document")
    report = pipe.drain(audit="1d", repair=True)
    assert (report["differing_rows"], report["snapshot_rows"]) == (3, 2)
    assert live_documents(lake) == in_collection(mongo.app.t)
    pipe.run("compact")
    assert "differing_rows" not in pipe.drain(audit=ALWAYS) and pipe.run("verify")["status"] == "equal"


@pytest.mark.parametrize("source", ["db", "mongo"])
def test_under_writes_and_kills_only_the_real_differences_are_found(request, tidegate, lake, source):
    source, chance = request.getfixturevalue(source), random.Random(1)
    pipe = tidegate.but(source=source.url(), target="lake", audit=ALWAYS, lease="300ms", max_rows_per_second=5000)
    source.insert(range(-3000, 0), "never written again")
    pipe.drain()
    (table,) = lake.manifest()["tables"]

    def kill_some_windows(**options):
        for _ in range(6):
            window = pipe.take_over(**options)
            time.sleep(chance.uniform(0, 0.8))
            window.kill()
            window.communicate()
        time.sleep(0.4)
        return pipe.catch_up(**options) + pipe.catch_up(**options)

    with source.workload():
        assert total(kill_some_windows(), "differing_rows") == 0 and pipe.run("status")["differing_rows"] == 0
        tamper(lake.base_files(table)[0], lambda rows: rows[1:])
        assert "1 missing, 0 extra and 0 altered" in skipped(kill_some_windows()[-1])[table]
        assert skipped(kill_some_windows(repair=True)[-1]) == {}
    pipe.catch_up()
    assert pipe.run("verify")["status"] == "equal"


def test_run_audits_and_counts_what_it_finds(db, pipe, lake):
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 100) n")
    pipe.drain()
    served = Served(pipe, audit="1s", repair=True)
    wait_until(lambda: served.status()["tables"][0]["proven_at"], "a pass has ended")
    spoil(lake.base_files()[0], 0)
    wait_until(lambda: served.metrics()['tidegate_audit_differences_total{pipeline="tidegate"}'] == 3, "it counts")
    assert lake.current() == in_source(db)


def test_a_table_with_no_key_is_loaded_again(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (v text)", "ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES ('a'), ('a'), (NULL)")
    pipe.drain()
    assert "differing_rows" not in pipe.drain(audit=ALWAYS)
    tamper(lake.base_files()[0], lambda rows: [*rows, rows[0]])
    assert total(pipe.catch_up(audit=ALWAYS, repair=True), "differing_rows") == 1
    assert_compacts_to_the_source(db, pipe, lake)


def test_after_a_gap_only_what_differs_is_read(db, pipe, lake):
    db("INSERT INTO t SELECT n, n FROM generate_series(1, 3000) n")
    pipe.drain()
    db("SELECT pg_drop_replication_slot('s')", "UPDATE t SET v = 'new' WHERE id = 5", "DELETE FROM t WHERE id = 6")
    db("CREATE TABLE u AS SELECT 1 id", "ALTER TABLE u ADD PRIMARY KEY (id)")
    assert "--repair" in pipe.refused()
    report = pipe.run("resync", repair=True, yes=True)
    assert (report["status"], report["snapshot_rows"], report["repaired_rows"]) == ("caught_up", 2, 2)
    db("INSERT INTO t VALUES (6, 'again')")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake)
    assert lake.current("public.u") == [(1,)]


def test_a_repair_whose_step_outlasts_the_window_holds_its_table_and_points_to_init(db, pipe, lake):
    db("CREATE TABLE wide AS SELECT n AS id, n, repeat('x', 50000) AS v FROM generate_series(1, 300) n")
    db("ALTER TABLE wide ADD PRIMARY KEY (id)")
    pipe.drain()
    db("ALTER TABLE wide ALTER n TYPE bigint USING -n", "INSERT INTO t VALUES (1, 'a')")
    rationer, url = db.behind(lambda port: Rationer(port, left=0))
    error = pipe.refused(source=url, window="8s")
    rationer.close()
    assert "one step of comparing public.wide" in error and "tidegate init" in error
    assert lake.current() == [(1, "a")] and pipe.tables()["public.wide"]["state"] == "held"
    pipe.run("init")
    assert_compacts_to_the_source(db, pipe, lake, "wide")
