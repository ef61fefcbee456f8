"""What changes and changes back between two windows is noticed, and what is harmless is not taken for it."""

import pytest

from harness.current import assert_compacts_to_the_source
from harness.doctor import diagnose
from harness.lake import in_source, skipped
from harness.printed import Printed

ALL_TABLES = "CREATE PUBLICATION p FOR ALL TABLES"
ROWS = "INSERT INTO t SELECT n, 'v' FROM generate_series(1, 1000) n"
WRITES = "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'missed' WHERE id = 2; INSERT INTO t VALUES (0, 'missed')"
KEY_DROPPED = (
    "ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET id = id + 1;"
    "ALTER TABLE t ADD PRIMARY KEY (id)"
)
UNLOGGED = ["ALTER TABLE t SET UNLOGGED", WRITES, "ALTER TABLE t SET LOGGED"]
# What to publish, and a way for changes to pass the log by.
SPELLS = {
    "key dropped": (None, [KEY_DROPPED]),
    "key dropped, identity restored": (None, [KEY_DROPPED, "ALTER TABLE t REPLICA IDENTITY DEFAULT"]),
    "unlogged": (ALL_TABLES, UNLOGGED),
    "unlogged, then vacuumed": (ALL_TABLES, [*UNLOGGED, "VACUUM FULL t"]),
    "unlogged, then moved": (
        ALL_TABLES,
        [
            *UNLOGGED,
            "SET allow_in_place_tablespaces = on",
            "CREATE TABLESPACE {space} LOCATION ''",
            "ALTER TABLE t SET TABLESPACE {space}",
        ],
    ),
    "truncated, then unlogged": (ALL_TABLES, ["TRUNCATE t", ROWS, *UNLOGGED]),
    "publication narrowed": (
        None,
        [
            "ALTER PUBLICATION p SET (publish = 'truncate')",
            WRITES,
            "ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')",
        ],
    ),
    "moved out of the schema": (
        "CREATE SCHEMA aside; CREATE PUBLICATION p FOR TABLES IN SCHEMA public",
        ["ALTER TABLE t SET SCHEMA aside", WRITES.replace(" t ", " aside.t "), "ALTER TABLE aside.t SET SCHEMA public"],
    ),
    "schema unpublished": (
        "CREATE PUBLICATION p FOR TABLES IN SCHEMA public",
        ["ALTER PUBLICATION p DROP TABLES IN SCHEMA public", WRITES, "ALTER PUBLICATION p ADD TABLES IN SCHEMA public"],
    ),
}


def start(db, publication):
    db(ROWS)
    if publication:
        # Postgres 14 publishes no schemas, so there the same is done to a table that is named.
        is_possible = db.connection.info.server_version >= 150000 or "SCHEMA public" not in publication
        db(publication if is_possible else "CREATE SCHEMA aside; CREATE PUBLICATION p FOR TABLE t")


def spell_for(db, name):
    statements = [statement.format(space=db.name) for statement in SPELLS[name][1]]
    if db.connection.info.server_version < 150000 and "schema" in name:
        return ["ALTER PUBLICATION p DROP TABLE t", WRITES, "ALTER PUBLICATION p ADD TABLE t"]
    return statements


@pytest.mark.parametrize("spell", SPELLS)
def test_a_lake_is_repaired_after_changes_that_the_log_could_not_show(db, pipe, lake, spell):
    start(db, SPELLS[spell][0])
    pipe.drain()
    db(*spell_for(db, spell))
    report = pipe.drain()
    assert report.get("compared_rows", report["snapshot_rows"]) == 1000
    assert_compacts_to_the_source(db, pipe, lake)
    report = pipe.drain()
    assert report.get("compared_rows", report["snapshot_rows"]) == 0


@pytest.mark.parametrize("spell", SPELLS)
def test_events_are_repaired_too_and_the_report_says_what_is_left(db, pipe, spell):
    events = Printed(pipe)
    start(db, SPELLS[spell][0])
    events.drain()
    db(*spell_for(db, spell))
    events.drain()
    assert set(in_source(db)) <= set(events.replayed())
    assert "public.t" in events.warnings() and "deleted" in events.warnings()
    assert events.drain() == [] and not events.warnings()


@pytest.mark.parametrize("spell", SPELLS)
def test_events_are_repaired_when_windows_see_each_step_and_then_fail(db, pipe, spell):
    events = Printed(pipe)
    start(db, SPELLS[spell][0])
    events.drain()
    db("UPDATE t SET v = 'a backlog' WHERE id = 500")
    steps = spell_for(db, spell)
    for step in [*KEY_DROPPED.rsplit(";", 1), *steps[1:]] if steps[0] == KEY_DROPPED else steps:
        db(step)
        events.drain_to_a_full_disk()
    events.drain()
    assert set(in_source(db)) <= set(events.replayed())


@pytest.mark.parametrize("snapshot", [None, "never"])
@pytest.mark.parametrize("spell", SPELLS)
def test_a_rename_hides_no_missed_changes_from_events(db, pipe, spell, snapshot):
    events = Printed(pipe, snapshot=snapshot)
    start(db, SPELLS[spell][0])
    events.drain()
    db(*spell_for(db, spell))
    rows = in_source(db)
    db("ALTER TABLE t RENAME TO u")
    events.drain()
    assert set(rows) <= set(events.replayed("u"))
    assert "public.u" in events.warnings() and "deleted" in events.warnings()


def test_a_key_on_other_columns_does_not_hide_a_spell_with_none(db, pipe):
    events = Printed(pipe)
    db(ROWS)
    events.drain()
    db(KEY_DROPPED.rsplit(";", 1)[0])
    assert events.drain_to_a_full_disk().returncode == 1
    db("ALTER TABLE t ADD PRIMARY KEY (id, v)")
    assert ("t", "r", 2) in events.drain() and "gained a key" in events.warnings()


def test_a_table_that_is_renamed_while_windows_skip_it_is_loaded_when_it_returns(db, pipe):
    events = Printed(pipe, snapshot="never")
    start(db, "CREATE TABLE other (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t, other")
    events.drain()
    db("ALTER PUBLICATION p DROP TABLE t", WRITES, "ALTER TABLE t RENAME TO u")
    assert events.drain() == events.drain() == []
    db("ALTER PUBLICATION p ADD TABLE u")
    assert ("u", "r", 0) in events.drain() and "deleted" in events.warnings()


def test_a_rename_hides_no_missed_changes_in_a_format_without_topics(db, pipe):
    pipe = pipe.but(target="stdout", id="tg", format="librarian", snapshot="never")
    db(ROWS)
    pipe.drain()
    db(KEY_DROPPED, "ALTER TABLE t RENAME TO u")
    assert pipe.drain()["snapshot_rows"] == 1000


def test_a_stale_table_is_still_stale_under_a_new_name(db, pipe):
    (pipe.folder / "never.yml").write_text("snapshot: {public.t: never, public.u: never}")
    events = Printed(pipe, config="never.yml")
    db(ROWS)
    events.drain()
    db(KEY_DROPPED)
    events.drain()
    db("ALTER TABLE t RENAME TO u")
    events.drain()
    assert list(skipped(events.report)) == ["public.u"]


def test_an_older_table_that_takes_a_captured_ones_name_is_loaded(db, pipe):
    events = Printed(pipe, snapshot="never", tables="t")
    db("CREATE TABLE spare (LIKE t INCLUDING ALL)", "INSERT INTO spare VALUES (1)")
    events.drain()
    db("ALTER TABLE t RENAME TO old; ALTER TABLE spare RENAME TO t")
    assert events.drain() == [("t", "r", 1)] and "deleted" in events.warnings()


@pytest.mark.parametrize("label", ["glad", "happy"])
def test_a_label_that_is_renamed_just_after_its_enum_joins_a_table_is_noticed(db, pipe, lake, label):
    db("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    pipe.drain()
    db("ALTER TABLE t ADD feeling mood", "INSERT INTO t VALUES (1, 'v', 'glad')")
    if label != "glad":
        db(f"ALTER TYPE mood RENAME VALUE 'glad' TO '{label}'")
    assert pipe.drain()["snapshot_rows"] == (label != "glad")
    assert lake.current() == [(1, "v", label)]


def test_gaining_an_old_enum_and_a_new_one_at_once_loads_nothing(db, pipe, lake):
    db("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    pipe.drain()
    db("CREATE TYPE size AS ENUM ('small', 'large')", "ALTER TABLE t ADD feeling mood, ADD extent size")
    db("INSERT INTO t VALUES (1, 'v', 'glad', 'small')")
    assert pipe.drain()["snapshot_rows"] == 0
    assert lake.current() == [(1, "v", "glad", "small")]


@pytest.mark.parametrize("is_old", [True, False], ids=["old type", "new type"])
@pytest.mark.parametrize("change", [None, "DROP ATTRIBUTE a", "ADD ATTRIBUTE c int"])
def test_a_composite_type_that_changes_just_after_it_joins_a_table_is_noticed(db, pipe, lake, is_old, change):
    create = "CREATE TYPE pair AS (a int, b int)"
    db(create if is_old else "SELECT")
    pipe.drain()
    db("SELECT" if is_old else create, "ALTER TABLE t ADD p pair", "INSERT INTO t VALUES (1, 'v', ROW(1, 2))")
    if change:
        db(f"ALTER TYPE pair {change}")
    assert pipe.drain()["snapshot_rows"] == bool(change)
    assert lake.current() == [(1, "v", db.value("SELECT p::text FROM t"))]


def test_a_first_long_column_does_not_hide_that_a_table_was_unlogged(empty_db, pipe, lake):
    db = empty_db
    db("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)", ALL_TABLES)
    pipe.drain()
    db(UNLOGGED[0], "INSERT INTO t VALUES (2)", UNLOGGED[2], "ALTER TABLE t ADD v text")
    pipe.drain()
    assert lake.current() == [(1, None), (2, None)]


def test_a_new_rule_does_not_hide_that_a_table_may_have_been_unlogged(db, pipe):
    start(db, ALL_TABLES)
    Printed(pipe).drain()
    db(*UNLOGGED, "ALTER TABLE t ALTER id TYPE bigint")
    events = Printed(pipe.but(columns="t.v=mask"))
    events.drain()
    assert "If it was also unlogged" in events.warnings()


def test_events_are_repaired_when_a_window_has_seen_the_table_without_its_key(db, pipe):
    events = Printed(pipe)
    db(ROWS)
    for step in ["SELECT", *KEY_DROPPED.rsplit(";", 1)]:
        db(step)
        events.drain()
    assert events.replayed() == in_source(db) and "gained a key" in events.warnings()


def test_a_new_type_explains_a_rewrite_so_events_get_a_warning_and_no_old_rows(db, pipe):
    events = Printed(pipe)
    start(db, ALL_TABLES)
    events.drain()
    db("ALTER TABLE t ALTER id TYPE bigint")
    assert events.drain() == [] and "If it was also unlogged" in events.warnings()


def test_events_are_repaired_after_a_spell_under_another_identity(db, pipe):
    events = Printed(pipe)
    db("ALTER TABLE t ALTER v SET NOT NULL, ADD UNIQUE (v)", "INSERT INTO t VALUES (1, 'a')")
    events.drain()
    db(
        "ALTER TABLE t REPLICA IDENTITY USING INDEX t_v_key",
        "UPDATE t SET id = 2",
        "ALTER TABLE t REPLICA IDENTITY DEFAULT",
    )
    assert events.drain() == [("t", "u", 2), ("t", "r", 2)] and "public.t is loaded again" in events.warnings()


@pytest.mark.parametrize("publication", [None, ALL_TABLES], ids=["ours", "all tables"])
def test_routine_upkeep_loads_nothing(db, pipe, lake, name, publication):
    db("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v), ALTER v TYPE varchar(5)")
    db("CREATE UNIQUE INDEX spare ON t (id, v)", f"CREATE ROLE {name} SUPERUSER")
    start(db, publication)
    pipe.drain()
    for upkeep in [
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD CONSTRAINT t_pkey PRIMARY KEY USING INDEX spare",
        "VACUUM FULL t",
        "CLUSTER t USING t_pkey",
        "REINDEX TABLE t",
        "REINDEX TABLE CONCURRENTLY t",
        "ALTER TABLE t ALTER v TYPE varchar(9)",
        f"ALTER TABLE t OWNER TO {name}; GRANT SELECT ON t TO PUBLIC; ALTER PUBLICATION p OWNER TO {name}",
        f"TRUNCATE t; {ROWS}",
    ]:
        db(upkeep, "UPDATE t SET v = v WHERE id = 1")
        report = pipe.drain()
        assert (report["snapshot_rows"], report["skipped_tables"]) == (0, []), upkeep
    assert lake.current() == in_source(db)


ADDRESS = "ROW('street', 'secret')::address"
NESTINGS = {
    "address": ADDRESS,
    "address[]": f"ARRAY[{ADDRESS}]",
    "home": ADDRESS,
    "person[]": f"ARRAY[ROW(ARRAY[{ADDRESS}::home])::person]",
}


@pytest.mark.parametrize(
    ("kind", "ddl"),
    [(kind, "ALTER TYPE address DROP ATTRIBUTE secret") for kind in NESTINGS]
    + [
        ("address", "ALTER TYPE address ADD ATTRIBUTE zip int"),
        (
            "address",
            "ALTER TYPE address ADD ATTRIBUTE zip int; INSERT INTO t VALUES (2, 'b', ROW('a', 'b', 1));"
            "ALTER TYPE address DROP ATTRIBUTE zip",
        ),
    ],
)
def test_values_follow_a_composite_type_at_any_depth(db, pipe, lake, kind, ddl):
    db("CREATE TYPE address AS (street text, secret text)", "CREATE DOMAIN home AS address")
    db("CREATE TYPE person AS (homes home[])", f"ALTER TABLE t ADD a {kind}")
    db(f"INSERT INTO t VALUES (1, 'a', {NESTINGS[kind]})")
    pipe.drain()
    db(ddl)
    assert pipe.drain()["snapshot_rows"] > 0
    assert pipe.run("verify")["status"] == "equal"


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE other ADD n int",
        "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'; INSERT INTO t (id, m) VALUES (2, 'fine');"
        "ALTER TYPE mood RENAME VALUE 'fine' TO 'ok'",
        "ALTER TYPE size RENAME VALUE 'small' TO 'tiny'",
    ],
    ids=["a table's row type", "a label renamed and back", "a label within a range"],
)
def test_values_follow_the_other_types_within_a_type(db, pipe, ddl):
    db("CREATE TYPE mood AS ENUM ('ok')", "CREATE TYPE size AS ENUM ('small')", "CREATE TABLE other (a int)")
    db("CREATE TYPE sizes AS RANGE (subtype = size)", "ALTER TABLE t ADD m mood, ADD s sizes, ADD o other")
    db("INSERT INTO t VALUES (1, 'a', 'ok', '[small,small]', ROW(1))")
    pipe.drain(tables="t")
    db(ddl)
    assert pipe.drain(tables="t")["snapshot_rows"] > 0
    assert pipe.run("verify")["status"] == "equal"


def test_children_that_are_not_captured_are_named_everywhere(db, pipe):
    db("CREATE SCHEMA chunks", "CREATE TABLE chunks.c1 (PRIMARY KEY (id)) INHERITS (t)")
    db("CREATE TABLE chunks.c2 (PRIMARY KEY (id)) INHERITS (chunks.c1)", "INSERT INTO chunks.c2 VALUES (1)")
    public, children = pipe.but(tables="public.*"), "chunks.c1, chunks.c2"
    assert children in {table["table"]: table["reason"] for table in public.run("discover")["tables"]}["public.t"]
    assert children in diagnose(public, "warning")["source.inheritance"]["message"]
    for _ in range(2):
        assert children in public.drain()["warnings"][0]
    assert "warnings" not in pipe.drain()
