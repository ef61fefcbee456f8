"""Which tables are captured, and what their changes look like in the lake."""

import psycopg
import pytest

from harness.current import from_view
from harness.lake import in_source, skipped, source_columns
from servers import wait_until

TOASTED = "ALTER TABLE t ADD n int, ALTER v SET STORAGE EXTERNAL"
BIG = "x" * 9000


def test_existing_rows_go_to_the_base_and_changes_to_deltas(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a'), (2, NULL)")
    first = pipe.drain()
    db("INSERT INTO t VALUES (3, 'c')", "UPDATE t SET v = 'b' WHERE id = 2", "DELETE FROM t WHERE id = 1")
    second = pipe.drain()
    assert set(first) == {
        "pipeline",
        "status",
        "changes",
        "snapshot_rows",
        "position",
        "lag",
        "skipped_tables",
        "elapsed_ms",
    }
    assert (first["status"], first["snapshot_rows"], second["changes"]) == ("caught_up", 2, 3)
    assert lake.base() == [{"id": 1, "v": "a"}, {"id": 2, "v": None}]
    assert lake.changes("id", "v", "__epoch") == [("I", 3, "c", 1), ("U", 2, "b", 1), ("D", 1, None, 1)]
    assert [file.name for file in lake.delta_files()] == ["epoch=000001.parquet"]
    entry = lake.manifest()["tables"]["public.t"]
    assert (entry["primary_key"], entry["row_count"], entry["base_epoch"], entry["latest_delta_epoch"]) == (
        ["id"],
        2,
        0,
        1,
    )
    assert abs((db.value("SELECT now()") - lake.deltas()[0]["__commit_time"]).total_seconds()) < 300


def test_a_key_change_is_a_delete_and_an_insert(db, pipe, lake):
    pipe.drain()
    db("INSERT INTO t VALUES (1, 'a')", "UPDATE t SET id = 2")
    pipe.drain()
    assert lake.changes() == [("I", 1), ("D", 1), ("I", 2)]


def test_a_truncate_is_a_change_of_each_table(db, pipe, lake):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)")
    pipe.drain()
    db("INSERT INTO t VALUES (1)", "TRUNCATE t, u", "INSERT INTO t VALUES (2)")
    pipe.drain()
    assert lake.changes() == [("I", 1), ("T", None), ("I", 2)]
    assert (lake.current(), lake.current("public.u")) == ([(2, None)], [])


def test_a_huge_row_keeps_its_place(db, pipe, lake):
    pipe.drain()
    db("INSERT INTO t VALUES (1, repeat('x', 30000000)), (2, 'small')")
    pipe.drain()
    assert lake.changes("id", "length(v)") == [("I", 1, 30000000), ("I", 2, 5)]


@pytest.mark.parametrize(
    ("identity", "update"), [("DEFAULT", (None, ["v"])), ("FULL", (BIG, None))], ids=["default", "full"]
)
def test_an_untouched_toasted_value_is_not_null(db, pipe, lake, identity, update):
    db(TOASTED, f"ALTER TABLE t REPLICA IDENTITY {identity}")
    pipe.drain()
    db(f"INSERT INTO t VALUES (1, '{BIG}', 0); UPDATE t SET n = 1")
    pipe.drain()
    assert lake.changes("v", "__unchanged") == [("I", BIG, None), ("U", *update)]
    assert lake.current() == [(1, BIG, 1)]


def test_a_key_change_carries_its_toasted_values(db, pipe, lake):
    db(TOASTED, f"INSERT INTO t SELECT n, n || '{BIG}' FROM generate_series(1, 3) n")
    pipe.drain()
    db("UPDATE t SET id = id + 10", "UPDATE t SET id = 22 WHERE id = 12", "DELETE FROM t WHERE id = 13")
    db("ALTER TABLE t RENAME TO other", "ALTER TABLE other RENAME v TO w")
    pipe.drain()
    assert from_view(pipe, "other")[1] == in_source(db, "other")


def test_a_toasted_key_is_always_sent(empty_db, pipe, lake):
    empty_db("CREATE TABLE t (id text PRIMARY KEY, n int)", "ALTER TABLE t ALTER id SET STORAGE EXTERNAL")
    pipe.drain()
    empty_db("INSERT INTO t VALUES (repeat('k', 2300), 0)", "UPDATE t SET n = 1")
    pipe.drain()
    assert lake.changes("length(id)", "n") == [("I", 2300, 0), ("U", 2300, 1)]


def test_a_generated_column_is_left_out_of_snapshot_and_stream_alike(db, pipe, lake):
    db("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED", "INSERT INTO t VALUES (1)")
    assert "without the generated or unpublished columns twice" in pipe.attempt("drain").stderr
    db("INSERT INTO t VALUES (2)")
    pipe.drain()
    assert lake.base() + [source_columns(row) for row in lake.deltas()] == [{"id": 1, "v": None}, {"id": 2, "v": None}]


def test_partitions_arrive_under_their_table(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE e (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)", "ALTER TABLE e REPLICA IDENTITY FULL")
    db("CREATE TABLE e1 PARTITION OF e FOR VALUES FROM (0) TO (10)", "INSERT INTO e VALUES (5, 'old')")
    assert "its partition public.e1 lacks it" in pipe.attempt("drain", tables="e").stderr
    db("CREATE TABLE e2 (v text, id int NOT NULL)", "ALTER TABLE e ATTACH PARTITION e2 FOR VALUES FROM (10) TO (20)")
    db("INSERT INTO e VALUES (1, 'a')", "UPDATE e SET v = 'b' WHERE id = 1", "DELETE FROM e WHERE id = 1")
    db("UPDATE e SET id = 15")
    pipe.drain(tables="e")
    assert list(lake.manifest()["tables"]) == ["public.e"]
    assert lake.changes(table="public.e") == [("I", 1), ("U", 1), ("D", 1), ("D", 5), ("I", 15)]
    assert lake.current("public.e") == [(15, "old")]


def test_a_table_that_inherits_is_a_table_of_its_own(db, pipe, lake):
    db("CREATE TABLE keyed (PRIMARY KEY (id)) INHERITS (t)", "CREATE TABLE keyless () INHERITS (t)")
    db("INSERT INTO t VALUES (1); INSERT INTO keyed VALUES (2); INSERT INTO keyless VALUES (3)")
    pipe.drain()
    db("UPDATE t SET v = 'x'")
    pipe.drain()
    assert (lake.current(), lake.current("public.keyed")) == ([(1, "x")], [(2, "x")])


@pytest.mark.parametrize(
    "table",
    [
        "CREATE TABLE risky (a int)",
        "CREATE TABLE risky (a int PRIMARY KEY DEFERRABLE)",
        "CREATE TABLE risky (a int NOT NULL UNIQUE)",
        "CREATE TABLE risky (a int PRIMARY KEY); ALTER TABLE risky REPLICA IDENTITY NOTHING",
        "CREATE UNLOGGED TABLE risky (a int PRIMARY KEY)",
        "CREATE TABLE risky (a int, b int GENERATED ALWAYS AS (a + 1) STORED PRIMARY KEY)",
        "CREATE TABLE risky (a int) PARTITION BY LIST (a); ALTER TABLE risky REPLICA IDENTITY FULL;"
        "CREATE TABLE part PARTITION OF risky DEFAULT; ALTER TABLE part REPLICA IDENTITY FULL",
    ],
)
def test_a_table_that_cannot_be_published_safely_is_left_out_and_listed(db, pipe, table):
    db(table, "INSERT INTO risky VALUES (1)")
    assert list(skipped(pipe.drain())) == ["public.risky"]
    assert db("UPDATE risky SET a = 2 RETURNING a") == [(2,)]


def test_a_table_that_loses_its_key_is_unpublished_and_reloaded_when_it_has_one_again(db, pipe, lake):
    pipe.drain()
    db("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t DROP CONSTRAINT t_pkey")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        db("UPDATE t SET v = 'b'")
    assert "no primary key" in skipped(pipe.drain())["public.t"]
    assert lake.changes() == [("I", 1)]
    db("UPDATE t SET v = 'b'", "ALTER TABLE t ADD PRIMARY KEY (id)")
    pipe.drain()
    assert lake.current() == [(1, "b")]


def test_an_append_only_table_gives_its_inserts_and_keeps_its_updates_working(db, pipe, lake):
    db("CREATE TABLE log (a int)", "INSERT INTO log VALUES (1), (1)")
    pipe.drain(append_only="log")
    db("INSERT INTO log VALUES (2)", "UPDATE log SET a = 9", "DELETE FROM log")
    assert pipe.drain(append_only="log")["skipped_tables"] == []
    assert lake.current("public.log") == [(1,), (1,), (2,)]


def test_a_keyless_table_with_full_identity_keeps_its_duplicates(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (a int)", "ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (1), (1), (1)")
    pipe.drain()
    db("UPDATE t SET a = 2 WHERE ctid = '(0,1)'", "DELETE FROM t WHERE ctid = '(0,2)'")
    pipe.drain()
    assert lake.changes("a") == [("D", 1), ("I", 2), ("D", 1)]
    assert lake.current() == [(1,), (2,)]


def test_an_identity_index_is_the_key(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL, b int NOT NULL)", "CREATE UNIQUE INDEX i ON t (b, a)")
    db("ALTER TABLE t REPLICA IDENTITY USING INDEX i", "INSERT INTO t VALUES (1, 'x', 1), (2, 'y', 1)")
    pipe.drain()
    db("UPDATE t SET id = 7 WHERE id = 1", "DELETE FROM t WHERE id = 2")
    pipe.drain()
    assert lake.manifest()["tables"]["public.t"]["primary_key"] == ["b", "a"]
    assert lake.current() == in_source(db)


def test_tables_selects_by_name_and_glob(db, pipe, lake):
    db("CREATE SCHEMA sales", *(f"CREATE TABLE {t} (id int PRIMARY KEY)" for t in ["sales.a", "sales.b", "secret"]))
    report = pipe.drain(tables="t, sales.*, tpyo")
    assert list(lake.manifest()["tables"]) == ["public.t", "sales.a", "sales.b"]
    assert skipped(report) == {"tpyo": "there is no such table"}
    assert db.value("SELECT count(*) FROM pg_publication_tables") == 3


def test_a_role_that_owns_nothing_uses_anothers_publication_as_it_is(db, pipe, lake, name):
    db(
        "CREATE TABLE other (id int PRIMARY KEY)",
        "CREATE TABLE unwanted (id int PRIMARY KEY)",
        "INSERT INTO t VALUES (1)",
    )
    db("CREATE PUBLICATION p FOR TABLE t, unwanted", f"CREATE ROLE {name} LOGIN REPLICATION PASSWORD 'pw'")
    db(f"GRANT SELECT ON t TO {name}")
    pipe = pipe.but(source=db.url(f"{name}:pw"), tables="t,other")
    assert "does not manage" in skipped(pipe.drain())["public.other"]
    db("INSERT INTO unwanted VALUES (1); INSERT INTO t VALUES (2)")
    assert pipe.drain()["changes"] == 1
    assert lake.changes("id", "__commit_index") == [("I", 2, 1)]
    assert pipe.run("teardown", yes=True)["removed"] == ['slot "s"', "the checkpoint"]


def test_a_publications_row_filter_and_column_list_hold_for_the_snapshot_too(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'hidden'), (2, 'hidden')")
    can_filter = db.connection.info.server_version >= 150000
    db("CREATE PUBLICATION p FOR TABLE t" + " (id) WHERE (id > 1)" * can_filter)
    pipe.drain()
    assert lake.current() == ([(2,)] if can_filter else in_source(db))


def test_changes_keep_the_shape_that_the_table_had_when_they_were_made(db, pipe, lake):
    db("CREATE TABLE gone (id int PRIMARY KEY, n numeric(4,1))", "ALTER TABLE gone REPLICA IDENTITY FULL")
    pipe.drain()
    db("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t ADD n int", "INSERT INTO t VALUES (2, 'b', 2)")
    db("ALTER TABLE t DROP v", "INSERT INTO t VALUES (3, 3)")
    db("INSERT INTO gone VALUES (1, 1.5)", "UPDATE gone SET n = 2.5", "DROP TABLE gone")
    pipe.drain()
    assert [source_columns(row) for row in lake.deltas()] == [
        {"id": 1, "v": "a"},
        {"id": 2, "v": "b", "n": 2},
        {"id": 3, "n": 3},
    ]
    assert lake.changes("n::text", table="public.gone") == [("I", "1.5"), ("U", "2.5")]


def test_hostile_names_stay_text_and_stay_distinct(empty_db, pipe, lake, tmp_path):
    db = empty_db
    db('CREATE SCHEMA "a.b"; CREATE SCHEMA a; CREATE SCHEMA manifest; CREATE SCHEMA ".."')
    names = [
        '"a.b".c',
        'a."b.c"',
        "manifest.json",
        '".."."/../x"',
        'a."\'; DROP TABLE t; --"',
        'a."Q""t"',
        'a."q""t"',
        "a.表",
    ]
    for number, table in enumerate(names):
        db(
            f'CREATE TABLE {table} ("i""d" text PRIMARY KEY, __op int)',
            f"INSERT INTO {table} VALUES ('''\\', {number})",
        )
    pipe = pipe.but(source=db.url(publication="it's%20%22p%22"))
    pipe.drain()
    db(*(f"INSERT INTO {table} VALUES ('new', {number})" for number, table in enumerate(names)))
    pipe.drain()
    found = sorted(lake.current(table) for table in lake.manifest()["tables"])
    assert found == [[("'\\", number), ("new", number)] for number in range(len(names))]
    assert {path.name for path in tmp_path.iterdir()} == {"lake", ".tidegate"}


def test_a_row_that_enters_a_row_filter_brings_its_toasted_values(db, pipe, lake):
    can_filter = db.connection.info.server_version >= 150000
    db(
        TOASTED,
        f"INSERT INTO t VALUES (1, '{BIG}')",
        "CREATE PUBLICATION p FOR TABLE t" + " WHERE (id > 1)" * can_filter,
    )
    pipe.drain()
    db("UPDATE t SET id = 2")
    pipe.drain()
    assert lake.current() == in_source(db)


def test_a_table_that_is_dropped_while_a_window_looks_at_it_fails_nothing(db, pipe):
    db("CREATE PUBLICATION p FOR ALL TABLES", "CREATE TABLE gone (id int PRIMARY KEY)")
    pipe.drain()
    migration = db.connect()
    migration.execute("BEGIN; DROP TABLE gone; INSERT INTO t VALUES (1)")
    window = pipe.spawn("drain")
    # Postgres 14 lists a publication's tables without opening them.
    wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE NOT granted") or window.poll() is not None, "the window waits")
    migration.execute("COMMIT")
    assert window.wait() == 0, window.stderr.read()


@pytest.mark.parametrize(
    ("ddl", "tables"),
    [
        ("DROP TABLE u", "t"),
        ("DROP TABLE u; CREATE TABLE u (id int PRIMARY KEY)", "t"),
        ("ALTER TABLE w RENAME TO x; ALTER TABLE u RENAME TO w", "t,u,w"),
    ],
    ids=["dropped", "created again", "takes a joining table's name"],
)
def test_ddl_that_overtakes_a_change_to_the_publication_fails_no_window(db, pipe, ddl, tables):
    db("CREATE TABLE u (id int PRIMARY KEY)", "CREATE TABLE w (id int PRIMARY KEY)")
    pipe.drain(tables="t,u")
    waits = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with db.connect() as migration, migration.transaction():
        migration.execute("LOCK u, w IN SHARE UPDATE EXCLUSIVE MODE")
        window = pipe.spawn("drain", tables=tables)
        wait_until(lambda: db(waits), "the window alters the publication")
        migration.execute(ddl)
    assert window.wait() == 0, window.stderr.read()
