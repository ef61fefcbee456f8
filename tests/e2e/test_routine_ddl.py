"""What production schemas go through every week reads again only the rows that the log does not explain."""

import json

import psycopg
import pytest

from harness.current import assert_compacts_to_the_source, from_source, from_view
from harness.lake import in_source, skipped

ROWS_A_DAY = 100
KINDS_OF_KEY = {
    "date": ("date", "RANGE", "DATE '2026-01-01' + {}", "FROM ('2026-01-0{day}') TO ('2026-01-0{next}')"),
    "time": ("timestamptz", "RANGE", "'2026-01-01 23:59Z'::timestamptz + {} * interval '1 day'", None),
    "list": ("text", "LIST", "'day ' || {} + 1", "IN ('day {day}')"),
}


def create_days(db, kind="date", key="PRIMARY KEY (id, day)"):
    """`e`, with the partitions `e1` to `e3`."""
    column, method, value, bounds = KINDS_OF_KEY[kind]
    bounds = (bounds or KINDS_OF_KEY["date"][3]).format
    db(f"CREATE TABLE e (id int, day {column}, v text, {key}) PARTITION BY {method} (day)")
    for day in [1, 2, 3]:
        db(f"CREATE TABLE e{day} PARTITION OF e FOR VALUES {bounds(day=day, next=day + 1)}")
    db(f"INSERT INTO e SELECT n, {value.format('n % 3')}, n FROM generate_series(1, {3 * ROWS_A_DAY}) n")


def rows_read(reports):
    """Those that were loaded, and those that were only compared."""
    return tuple(sum(report.get(field, 0) for report in reports) for field in ["snapshot_rows", "compared_rows"])


@pytest.mark.parametrize("kind", KINDS_OF_KEY)
@pytest.mark.parametrize("ddl", ["DROP TABLE e1", "ALTER TABLE e DETACH PARTITION e1", "TRUNCATE e1"])
def test_a_partition_that_leaves_takes_its_rows_and_no_other_is_read(empty_db, pipe, lake, kind, ddl):
    db, pipe = empty_db, pipe.but(tables="e")
    create_days(db, kind)
    pipe.drain()
    db("UPDATE e SET v = 'before' WHERE id < 10", ddl, "UPDATE e SET v = 'after' WHERE id < 5")
    report = pipe.drain()
    assert (report["status"], rows_read([report])) == ("caught_up", (0, 0))
    assert_compacts_to_the_source(db, pipe, lake, "e")


@pytest.mark.parametrize("ddl", ["DROP TABLE e1", "TRUNCATE e1"])
def test_a_partition_of_a_table_with_no_key_leaves_too(empty_db, pipe, lake, ddl):
    db = empty_db
    create_days(db, key="CHECK (id > 0)")
    db(*(f"ALTER TABLE {table} REPLICA IDENTITY FULL" for table in ["e", "e1", "e2", "e3"]), "INSERT INTO e TABLE e")
    db("CREATE PUBLICATION p FOR TABLE e WITH (publish_via_partition_root)")
    pipe.drain()
    db(ddl)
    assert rows_read([pipe.drain()]) == (0, 0)
    assert_compacts_to_the_source(db, pipe, lake, "e")


def test_the_rows_of_a_partition_can_be_kept_whatever_follows(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(on_partition_drop="e=keep")
    create_days(db)
    pipe.drain()
    db("UPDATE e SET v = 'last' WHERE id < 10")
    everything = from_source(db, "e")
    db("DROP TABLE e1")
    assert rows_read([pipe.drain()]) == (0, 0) and from_view(pipe, "e") == everything
    assert pipe.drain(audit="1ms", repair=True).get("differing_rows", 0) == 0
    assert pipe.run("verify")["status"] == "equal"
    pipe.run("resync", "e", yes=True)
    pipe.run("compact")
    assert from_view(pipe, "e") == everything


def detach_concurrently_and_stop_half_way(db, pipe):
    reader = db.begin("SELECT FROM e LIMIT 1")
    with db.connect() as detacher, pytest.raises(psycopg.errors.QueryCanceled):
        detacher.execute("SET statement_timeout = '300ms'")
        detacher.execute("ALTER TABLE e DETACH PARTITION e1 CONCURRENTLY")
    reader.execute("COMMIT")


def leave_out_for_a_window(db, pipe):
    db("DROP TABLE e1")
    pipe.drain()
    pipe.drain(tables="t")


def drop_while_left_out(db, pipe):
    pipe.drain(tables="t")
    db("DROP TABLE e1")


def truncate_and_rewrite(db, pipe):
    db("TRUNCATE e1", "ALTER TABLE e ALTER v TYPE text USING v || ''")


def rename_while_paused(db, pipe):
    db("DROP TABLE e1")
    pipe.drain()
    pipe.run("pause", "e")
    pipe.drain()
    db("ALTER TABLE e RENAME TO e_new")
    pipe.drain()
    db("ALTER TABLE e_new RENAME TO e")
    pipe.drain()
    pipe.run("resume", "e")


@pytest.mark.parametrize(
    "happen",
    [
        detach_concurrently_and_stop_half_way,
        leave_out_for_a_window,
        drop_while_left_out,
        truncate_and_rewrite,
        rename_while_paused,
    ],
)
def test_kept_rows_outlast_a_break(db, pipe, happen):
    pipe = pipe.but(tables="t,e,e_n*", on_partition_drop="e*=keep")
    create_days(db)
    pipe.drain()
    everything = from_source(db, "e")
    happen(db, pipe)
    assert skipped(pipe.catch_up(audit="1ms", repair=True)[-1]) == {} and from_view(pipe, "e") == everything


def test_partitions_are_kept_until_a_rule_says_otherwise(empty_db, pipe):
    db = empty_db
    create_days(db)
    warnings = pipe.drain(on_partition_drop=["e=keep", "misspelt=keep"])["warnings"]
    assert warnings == ["--on-partition-drop names misspelt, which matches no table"]
    db("ALTER TABLE e RENAME TO f", "DROP TABLE e1")
    pipe.drain()
    db("DROP TABLE e2")
    pipe.drain(on_partition_drop="f=delete")
    assert len(from_view(pipe, "f")[1]) == 2 * ROWS_A_DAY


def test_an_archive_outlasts_a_window_that_was_not_told_of_it(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'archived'), (2, 'both')")
    pipe.drain(append_only="t")
    db("DELETE FROM t WHERE id = 1")
    pipe.drain(append_only="t")
    assert pipe.run("verify")["status"] == "equal"
    db("UPDATE t SET v = 'changed'")
    assert "--discard-archive" in str(pipe.drain()["warnings"]) and lake.current() == [(1, "archived"), (2, "changed")]
    pipe.run("resync", "t", discard_archive=True, yes=True)
    assert lake.current() == [(2, "changed")]


def test_a_repair_that_is_asked_for_loads_a_table_that_cannot_be_compared(db, pipe, lake):
    pipe = pipe.but(reload_limit=0)
    db("INSERT INTO t VALUES (1, '1')")
    pipe.drain()
    db("ALTER TABLE t ALTER v TYPE int USING v::int", "INSERT INTO t VALUES (2, 2)")
    assert "stale" in skipped(pipe.drain())["public.t"]
    assert skipped(pipe.run("resync", "t", repair=True, yes=True)) == {}
    assert_compacts_to_the_source(db, pipe, lake)


def test_a_partition_that_no_window_saw_is_kept_too(empty_db, pipe):
    db, pipe = empty_db, pipe.but(on_partition_drop="e=keep")
    create_days(db)
    pipe.drain()
    db("CREATE TABLE e4 PARTITION OF e DEFAULT", "INSERT INTO e VALUES (1, '2026-02-01')")
    everything = from_source(db, "e")
    db("DROP TABLE e4")
    assert "take none of those for extra" in str(pipe.drain()["warnings"])
    pipe.drain(audit="1ms", repair=True)
    assert from_view(pipe, "e") == everything


def test_a_table_with_kept_rows_that_only_a_load_could_mend_is_stale(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(on_partition_drop="e=keep")
    create_days(db)
    pipe.drain()
    db("DROP TABLE e1")
    pipe.drain()
    lake.base_files("public.e")[0].unlink()
    assert "--discard-archive" in skipped(pipe.catch_up(audit="1d", repair=True)[-1])["public.e"]


def test_an_archive_loses_a_truncated_partition_if_it_is_told_to(empty_db, pipe):
    db, pipe = empty_db, pipe.but(append_only="e", on_partition_drop="e=delete")
    create_days(db)
    pipe.drain()
    db("TRUNCATE e1")
    left = from_source(db, "e")
    db("DELETE FROM e2")
    assert rows_read([pipe.drain()]) == (0, 0) and from_view(pipe, "e") == left


def test_an_archive_stays_when_it_is_renamed_or_dropped(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'archived'), (2, 'both')")
    pipe.drain(append_only="t")
    db("DELETE FROM t WHERE id = 1", "ALTER TABLE t RENAME TO u")
    pipe.drain(append_only="t")
    pipe.drain()
    pipe.run("compact", keep_deleted="0s", keep_replaced="0s")
    assert (lake.current(), lake.current("public.u")) == ([(1, "archived"), (2, "both")], [(2, "both")])


def test_the_default_of_an_attached_partition_stays_its_own(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(tables="e")
    create_days(db)
    db("CREATE TABLE e4 (LIKE e INCLUDING ALL)", "INSERT INTO e4 VALUES (1, '2026-01-04')")
    pipe.drain()
    db("ALTER TABLE e ADD c int", "ALTER TABLE e4 ADD c int DEFAULT 7")
    db("ALTER TABLE e ATTACH PARTITION e4 FOR VALUES FROM ('2026-01-04') TO ('2026-01-05')")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake, "e")


def test_a_label_that_is_part_of_a_key_may_be_renamed(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TYPE kind AS ENUM ('old')", "CREATE TABLE t (kind kind, id int, PRIMARY KEY (kind, id))")
    db("INSERT INTO t SELECT 'old', generate_series(1, 2000)")
    pipe.drain()
    db("ALTER TYPE kind RENAME VALUE 'old' TO 'new'")
    pipe.catch_up(max_rows_per_second=1000, window="3s")
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize(
    ("ddl", "loaded", "most_compared"),
    [
        ("VACUUM FULL e2", 0, ROWS_A_DAY),
        ("DROP TABLE e4", 0, 0),
        ("DROP TABLE e4; {alone}; {attach}; INSERT INTO e VALUES (1, '2026-01-04')", 0, 1),
        ("DROP TABLE e4; {alone}; INSERT INTO e4 VALUES (1, '2026-01-04'), (2, '2026-01-04'); {attach}", 2, 2),
    ],
)
def test_only_the_partition_that_changed_is_read(empty_db, pipe, lake, ddl, loaded, most_compared):
    db, pipe, bounds = empty_db, pipe.but(tables="e"), "FOR VALUES FROM ('2026-01-04') TO ('2026-01-05')"
    create_days(db)
    db(f"CREATE TABLE e4 PARTITION OF e {bounds}")
    pipe.drain()
    alone, attach = "CREATE TABLE e4 (LIKE e INCLUDING ALL)", f"ALTER TABLE e ATTACH PARTITION e4 {bounds}"
    db(*ddl.format(alone=alone, attach=attach).split(";"))
    read = rows_read([pipe.drain()])
    assert read[0] == loaded and read[1] <= most_compared
    assert_compacts_to_the_source(db, pipe, lake, "e")


@pytest.mark.parametrize(
    ("change", "loaded"),
    [
        ("ALTER n TYPE bigint", 0),
        ("ALTER id TYPE bigint", 0),
        ("ALTER n TYPE float8", 0),
        ("ALTER at TYPE timestamptz USING at AT TIME ZONE 'UTC'", 0),
        ("ALTER n TYPE bigint USING CASE WHEN id % 1000 = 0 THEN -n ELSE n END", 3),
    ],
)
def test_a_rewrite_leaves_readers_fresh_while_its_rows_are_compared(db, pipe, lake, change, loaded):
    pipe = pipe.but(reload_limit=0)
    db("ALTER TABLE t ADD n int, ADD at timestamp")
    db("INSERT INTO t SELECT n, n, n, '2026-01-01'::date + n FROM generate_series(1, 3000) n")
    pipe.drain()
    db(
        "UPDATE t SET v = 'before' WHERE id = 1",
        f"ALTER TABLE t {change}",
        "INSERT INTO t VALUES (0, 'after', 1, now())",
    )
    first = pipe.drain(max_rows_per_second=100, window="4s")
    assert first["status"] == "more" and pipe.tables()["public.t"]["state"] == "repairing"
    assert pipe.run("status")["health"]["state"] == "repairing"
    differing = set(from_view(pipe)[1]) ^ set(from_source(db)[1])
    assert len(differing) == 2 * loaded
    assert rows_read([first, *pipe.catch_up()]) == (loaded, 3001)
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize("ddl", ["ALTER TABLE t RENAME TO u", "CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s"])
def test_a_renamed_table_takes_its_files_and_history_along(db, pipe, lake, ddl):
    name = "public.u" if "RENAME" in ddl else "s.t"
    db("INSERT INTO t VALUES (1, 'loaded')")
    pipe.drain()
    db("INSERT INTO t VALUES (2, 'delivered')")
    pipe.drain()
    db("INSERT INTO t VALUES (3, 'before')", ddl, f"INSERT INTO {name} VALUES (4, 'after')")
    assert rows_read([pipe.drain()]) == (0, 0)
    assert lake.changes(table=name) == [("I", 2), ("I", 3), ("I", 4)]

    db("CREATE TABLE public.t (id int PRIMARY KEY)", "INSERT INTO public.t VALUES (9)")
    pipe.drain()
    pipe.run("compact")
    assert (lake.current(name), lake.current()) == (in_source(db, name), [(9,)])


def test_a_table_that_is_renamed_with_its_sequence_has_no_row_compared(db, pipe, lake):
    db("CREATE TABLE users (id bigserial PRIMARY KEY, v text)", "INSERT INTO users (v) VALUES ('loaded')")
    pipe.drain()
    db("INSERT INTO users (v) VALUES ('before')")
    db("ALTER TABLE users RENAME TO people; ALTER TABLE users_id_seq RENAME TO people_id_seq")
    db("INSERT INTO people (v) VALUES ('after')")
    assert rows_read([pipe.drain()]) == (0, 0)
    assert_compacts_to_the_source(db, pipe, lake, "people")


@pytest.mark.parametrize(
    "steps",
    [
        ["ALTER TABLE t DROP v; ALTER TABLE t ADD w text"],
        ["ALTER TABLE t ADD k int NOT NULL DEFAULT 5; ALTER TABLE t ALTER k DROP DEFAULT", "VACUUM FULL t"],
    ],
)
def test_columns_that_come_and_go_read_nothing(db, pipe, lake, steps):
    db("INSERT INTO t VALUES (1, 'loaded')")
    pipe.drain()
    for number, ddl in enumerate(steps, 2):
        db(f"INSERT INTO t SELECT (jsonb_populate_record(t, '{{\"id\": {number}}}')).* FROM t WHERE id = 1", ddl)
        db("UPDATE t SET id = id WHERE id = 2")
        assert rows_read([pipe.drain()]) == (0, 0)
    assert_compacts_to_the_source(db, pipe, lake)


@pytest.mark.parametrize("removal", [{"keep_deleted": "0s", "keep_changes": "0s", "keep_replaced": "0s"}, "purge"])
def test_a_dropped_table_leaves_the_lake_when_its_time_is_up(db, pipe, lake, removal):
    db("CREATE TABLE gone (id int PRIMARY KEY)", "INSERT INTO gone VALUES (1)")
    pipe.drain()
    db("INSERT INTO gone VALUES (2)", "DROP TABLE gone")
    pipe.drain()
    pipe.run("compact")
    assert lake.entry("public.gone")["status"] == "dropped" and lake.current("public.gone") == [(1,), (2,)]
    pipe.run("compact", "gone", purge=True) if removal == "purge" else pipe.run("compact", **removal)
    db("INSERT INTO t VALUES (1)")
    assert skipped(pipe.drain()) == {}
    record = lake.root / "_tidegate/commit.json"
    assert "gone" not in json.dumps(lake.manifest()) + record.read_text()
    assert not [path for path in lake.root.rglob("*") if path.is_file() and "gone" in str(path.relative_to(lake.root))]

    db("CREATE TABLE gone (id int PRIMARY KEY)", "INSERT INTO gone VALUES (3)")
    pipe.drain()
    assert_compacts_to_the_source(db, pipe, lake, "gone")
