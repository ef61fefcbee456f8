"""An append-only table in a lake keeps the rows that the source has deleted, whatever would load it again."""

import pytest

from harness.current import from_view
from harness.lake import skipped
from harness.printed import Printed

DDL = {
    "a column replaced": ["ALTER TABLE audit DROP v", "ALTER TABLE audit ADD w text"],
    "values rewritten": ["ALTER TABLE audit ALTER v TYPE text USING upper(v)"],
    "a volatile default": ["ALTER TABLE audit ADD r float8 DEFAULT random()"],
}
MISSED = "INSERT INTO audit VALUES (2000)"


def unpublished(db, pipe):
    db("ALTER PUBLICATION p_appends DROP TABLE audit", MISSED)


def paused(db, pipe):
    pipe.run("pause", "audit")
    db(MISSED)
    pipe.drain()
    pipe.run("resume", "audit")


def slot_lost(db, pipe):
    db("SELECT pg_drop_replication_slot('s')", MISSED)
    pipe.run("resync", yes=True)


def archive(db, pipe, key):
    db(f"CREATE TABLE audit (id int {key}, v text)", "INSERT INTO audit SELECT generate_series(1, 500)")
    pipe = pipe.but(append_only="audit")
    pipe.drain()
    db("INSERT INTO audit SELECT generate_series(501, 1000)", "DELETE FROM audit WHERE id <= 900")
    pipe.drain()
    return pipe


def ids(pipe):
    """After a compaction that keeps nothing it need not."""
    pipe.run("compact", keep_replaced="0s", keep_changes="0s")
    return sorted(row[0] for row in from_view(pipe, "audit")[1])


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
@pytest.mark.parametrize("ddl", DDL)
def test_ddl_costs_it_no_row(empty_db, pipe, key, ddl):
    pipe = archive(empty_db, pipe, key)
    empty_db(*DDL[ddl], "INSERT INTO audit VALUES (1001)")
    report = pipe.drain()
    assert ids(pipe) == list(range(1, 1002))
    assert report["skipped_tables"] == []
    assert ("public.audit is append-only" in str(report.get("warnings"))) == (ddl != "a column replaced")


@pytest.mark.parametrize("retention", ["DROP TABLE first", "TRUNCATE first"])
def test_removing_an_old_partition_costs_it_no_row(empty_db, pipe, retention):
    db, pipe = empty_db, pipe.but(append_only="audit")
    db(
        "CREATE TABLE audit (id int) PARTITION BY LIST (id)",
        "CREATE TABLE first PARTITION OF audit FOR VALUES IN (1, 2)",
    )
    db("CREATE TABLE rest PARTITION OF audit DEFAULT", "INSERT INTO audit VALUES (1)")
    pipe.drain()
    db("INSERT INTO audit VALUES (2), (3)", retention)
    assert pipe.drain()["skipped_tables"] == []
    assert ids(pipe) == [1, 2, 3]


def test_it_keeps_its_rows_under_a_publication_that_sends_every_change(empty_db, pipe):
    empty_db("CREATE PUBLICATION p FOR ALL TABLES")
    pipe = archive(empty_db, pipe, "PRIMARY KEY")
    empty_db("UPDATE audit SET id = -id", "TRUNCATE audit", "INSERT INTO audit VALUES (1001)")
    assert pipe.drain()["changes"] == 1
    assert ids(pipe) == list(range(1, 1002))


@pytest.mark.parametrize("gap", [unpublished, paused, slot_lost])
def test_the_rows_of_a_gap_are_merged_in_by_key(empty_db, pipe, lake, gap):
    pipe = archive(empty_db, pipe, "PRIMARY KEY")
    gap(empty_db, pipe)
    assert pipe.drain()["skipped_tables"] == []
    assert ids(pipe) == [*range(1, 1001), 2000]
    assert lake.entry("public.audit")["status"] == "active"


@pytest.mark.parametrize("gap", [unpublished, paused, slot_lost])
def test_without_a_key_a_gap_leaves_it_stale_and_growing(empty_db, pipe, gap):
    pipe = archive(empty_db, pipe, "")
    gap(empty_db, pipe)
    pipe.drain()
    empty_db("INSERT INTO audit VALUES (1001)")
    report = pipe.drain()
    assert ids(pipe) == list(range(1, 1002))
    assert "may have missed rows" in skipped(report)["public.audit"]


def test_a_resync_drops_its_rows_only_when_told_to(empty_db, pipe):
    pipe = archive(empty_db, pipe, "")
    assert "--discard-archive" in pipe.refused("resync", "audit", yes=True)
    empty_db("ALTER TABLE audit ALTER v TYPE int USING 1", "INSERT INTO audit VALUES (1001, 1)")
    assert "do not fit" in skipped(pipe.drain())["public.audit"]
    assert ids(pipe) == list(range(1, 1001))
    assert pipe.run("resync", "audit", yes=True, discard_archive=True)["skipped_tables"] == []
    assert ids(pipe) == list(range(901, 1002))


def test_a_new_column_rule_marks_it_stale_because_its_files_keep_the_values(empty_db, pipe):
    pipe = archive(empty_db, pipe, "PRIMARY KEY")
    assert "other column rules" in skipped(pipe.drain(columns="audit.v=exclude"))["public.audit"]
    assert ids(pipe) == list(range(1, 1001))


def attached_with_rows(db, pipe):
    db("CREATE TABLE more (LIKE audit)", "INSERT INTO more VALUES (2000)")
    db("ALTER TABLE audit ATTACH PARTITION more FOR VALUES IN (2000)")


def published_again(db, pipe):
    db("ALTER PUBLICATION p DROP TABLE audit", MISSED, "ALTER PUBLICATION p ADD TABLE audit")


@pytest.mark.parametrize("gap", [attached_with_rows, published_again, paused])
def test_only_a_resync_tells_consumers_of_events_to_clear_it(empty_db, pipe, gap):
    db, events = empty_db, Printed(pipe, append_only="audit", tables="audit")
    db("CREATE TABLE audit (id int) PARTITION BY LIST (id)", "CREATE TABLE rest PARTITION OF audit DEFAULT")
    db("CREATE PUBLICATION p FOR TABLE audit WITH (publish_via_partition_root, publish = 'insert')")
    db("INSERT INTO audit VALUES (1)")
    assert events.drain() == [("audit", "r", 1)]
    db("DELETE FROM audit")
    gap(db, events.pipeline)
    db("INSERT INTO audit VALUES (2)")
    assert events.drain() == [("audit", "c", 2)]
    assert "append-only" in skipped(events.report)["public.audit"]
    reloaded = events.drain("resync", "audit", yes=True)
    assert reloaded[0] == ("audit", "t", None) and {event[2] for event in reloaded[1:]} == {2, 2000}
    assert events.report["skipped_tables"] == []


def test_leave_to_discard_it_does_not_outlast_its_load(empty_db, pipe):
    db, events = empty_db, Printed(pipe, append_only="audit")
    db("CREATE TABLE audit (id int)", "INSERT INTO audit VALUES (1)")
    events.drain()
    events.drain("resync", "audit", yes=True, discard_archive=True)
    paused(db, events.pipeline)
    assert events.drain() == [] and "append-only" in skipped(events.report)["public.audit"]


def test_a_pause_does_not_cost_events_their_first_load(empty_db, pipe):
    db, events = empty_db, Printed(pipe, append_only="audit")
    db("CREATE TABLE audit (id int)", "INSERT INTO audit VALUES (1)")
    assert events.drain_to_a_full_disk().returncode == 1
    events.pipeline.run("pause", "audit")
    assert events.drain() == []
    events.pipeline.run("resume", "audit")
    assert events.drain()[-1] == ("audit", "r", 1) and events.report["skipped_tables"] == []


@pytest.mark.parametrize("snapshot", ["initial", "never"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_a_change_of_type_costs_it_no_row_that_is_still_in_the_log(empty_db, pipe, lake, key, snapshot):
    db, pipe = empty_db, pipe.but(append_only="audit", snapshot=snapshot)
    db(f"CREATE TABLE audit (id int {key}, v text)")
    pipe.drain()
    db(MISSED, "DELETE FROM audit", "ALTER TABLE audit ALTER v TYPE int USING 1")
    assert "--discard-archive" in skipped(pipe.drain())["public.audit"]
    assert ids(pipe) == [2000]
