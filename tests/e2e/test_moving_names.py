"""A name that passes to another column takes no value to the wrong column or past its rule."""

import signal

import pytest

from harness.binary import freeze
from harness.current import from_view
from harness.database import swap_columns
from harness.lake import in_source
from harness.planted import KEY, SECRET, files_with_secret
from harness.printed import Printed
from servers import wait_until

EARLIER_TABLE = "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 600)"
MOVES = {
    "swapped": (swap_columns("v", "ssn"), swap_columns("v", "ssn")),
    "lent to a new column": (
        "ALTER TABLE t RENAME v TO old; ALTER TABLE t ADD v text",
        "ALTER TABLE t DROP v; ALTER TABLE t RENAME old TO v",
    ),
}


def load_with_ddl(db, pipe, ddl, *command):
    """Runs `ddl` after the window's look at the catalog, while it loads `EARLIER_TABLE`."""
    window = pipe.spawn(*command, max_rows_per_second=200, window="15s")
    assert any("loading public.a" in line for line in window.stderr)
    db(ddl)
    return window.communicate()


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("is_first", [True, False], ids=["under the slot's snapshot", "later"])
def test_a_load_reads_the_columns_that_it_planned(empty_db, pipe, lake, move, is_first):
    db, pipe, (there, back) = empty_db, pipe.but(columns="t.ssn=mask"), MOVES[move]
    if not is_first:
        db("CREATE TABLE first (id int PRIMARY KEY)")
        pipe.drain(columns=None)
    db(EARLIER_TABLE, "CREATE TABLE t (id int PRIMARY KEY, v text, ssn text)")
    db(f"INSERT INTO t VALUES (1, 'v', '{SECRET}')")
    _, log = load_with_ddl(db, pipe, there, "drain")
    db(back)
    pipe.catch_up()
    assert from_view(pipe)[1] == [(1, "v", "****")] and not files_with_secret(lake.root)
    assert "its columns changed" in log


def test_a_load_reads_the_types_that_it_planned(empty_db, pipe):
    db = empty_db
    db(EARLIER_TABLE, "CREATE TABLE t (id int PRIMARY KEY, v text)")
    db("INSERT INTO t VALUES (1, 'v')")
    pipe = pipe.but(target="stdout", id="tg")
    pipe.drain()
    printed, log = load_with_ddl(
        db, pipe, "ALTER TABLE t ALTER v TYPE bytea USING v::bytea", "resync", "a", "t", "--yes"
    )
    assert "x76" not in printed and "its columns changed" in log


def test_a_table_is_divided_by_its_key_alone(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(columns="t.ssn=exclude", workers=2)
    db(EARLIER_TABLE, "CREATE TABLE t (id text PRIMARY KEY, v text, ssn text)")
    db(f"INSERT INTO t SELECT n, repeat('x', 1500), '{SECRET}' || n FROM generate_series(1, 20000) n")
    load_with_ddl(db, pipe, swap_columns("id", "ssn"), "drain")
    assert not files_with_secret(lake.root)
    db(swap_columns("id", "ssn"))
    pipe.catch_up()
    assert len(lake.current()) == 20000


@pytest.mark.parametrize("columns", [None, "t.ssn=mask"])
def test_an_unchanged_value_is_looked_up_in_its_own_column(empty_db, pipe, lake, columns):
    db, pipe = empty_db, pipe.but(columns=columns)
    db("CREATE TABLE t (id int PRIMARY KEY, v text, ssn text)", "ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    db(f"INSERT INTO t VALUES (1, repeat('v', 9000), '{SECRET}')")
    pipe.drain()
    window = pipe.spawn("drain", linger="3s", flush_interval="20ms")
    db.wait_until_streaming()
    assert freeze(window)
    db("UPDATE t SET id = 2")
    with db.connect() as migration, migration.transaction():
        migration.execute(swap_columns("v", "ssn"))
        window.send_signal(signal.SIGCONT)
        waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
        wait_until(lambda: db.value(f"SELECT EXISTS ({waiting})"), "the look-up waits for the table")
    window.communicate()
    db(swap_columns("v", "ssn"))
    pipe.catch_up()
    assert from_view(pipe)[1] == ([(2, "v" * 9000, "****")] if columns else in_source(db))
    assert bool(files_with_secret(lake.root)) == (not columns)


def replacing(column, new_type="text", retire="DROP {}"):
    """A migration that fills a new column and gives it the name of the old one."""
    steps = [f"ADD next_{column} {new_type}", retire.format(column), f"RENAME next_{column} TO {column}"]
    add, *switch = (f"ALTER TABLE t {step}" for step in steps)
    return [add, f"UPDATE t SET next_{column} = {column}", *switch]


REPLACEMENTS = {
    "same type": replacing("ssn"),
    "another type": replacing("ssn", "varchar(40)"),
    "the old one is kept": replacing("ssn", retire="RENAME {} TO old"),
    "and a column is added": [*replacing("ssn"), "ALTER TABLE t ADD later text"],
    "and so is another": replacing("ssn") + replacing("v"),
    "twice": replacing("ssn") + replacing("ssn"),
}


@pytest.fixture(params=["ssn text, v text", "v text, ssn text"], ids=["in the middle", "last"])
def people(request, empty_db):
    empty_db(f"CREATE TABLE t (id int PRIMARY KEY, {request.param})")
    empty_db(f"INSERT INTO t (id, ssn, v) VALUES (1, '{SECRET}', 'v')")
    return empty_db


@pytest.mark.parametrize("migration", REPLACEMENTS)
@pytest.mark.parametrize("target", ["lake", "events"])
def test_a_column_that_replaces_one_with_a_rule_obeys_it_from_the_start(people, pipe, lake, target, migration):
    rules = ["t.ssn=mask", *["t.old=mask"] * ("kept" in migration)]
    reader = pipe if target == "lake" else Printed(pipe)
    reader.drain(columns=rules[0])
    people(*REPLACEMENTS[migration])
    reader.drain(columns=rules)
    if target == "lake":
        assert not files_with_secret(lake.root) and lake.current()[0].count("****") == len(rules)
    else:
        after = reader.records[1]["value"]["after"]
        assert SECRET not in str(reader.records) and (after["v"], after["next_ssn"]) == ("v", "****")


@pytest.mark.parametrize("more", [[], ["ALTER TABLE t ADD later text"]], ids=["alone", "and a column is added"])
def test_it_does_so_in_the_events_of_a_table_that_is_renamed_too(people, pipe, more):
    events = Printed(pipe)
    events.drain(columns="t.ssn=mask")
    people(*replacing("ssn"), *more, "ALTER TABLE t RENAME TO u")
    assert events.drain(columns="u.ssn=mask") == [("t", "u", 1)] and SECRET not in str(events.records)


def test_it_does_so_after_a_window_without_rules_failed_ahead_of_the_log(people, pipe):
    events = Printed(pipe)
    events.drain()
    people(*replacing("ssn"), "ALTER TABLE t RENAME TO u")
    assert events.drain_to_a_full_disk().returncode
    assert events.drain(columns="u.ssn=mask") == [("t", "u", 1)] and SECRET not in str(events.records[1:])


def altering(*steps):
    return [step if step.startswith("UPDATE") else f"ALTER TABLE t {step}" for step in steps]


FILL = f"UPDATE t SET next = '{SECRET}'"
ARRIVALS = {
    "replaces a new one": altering("ADD ssn text", "ADD next text", FILL, "DROP ssn", "RENAME next TO ssn"),
    "is before the one that it replaces": altering(
        "ADD next text", "ADD ssn text", FILL, "DROP ssn", "RENAME next TO ssn"
    ),
    "replaces one of another name": altering("ADD raw text", "ADD next text", FILL, "DROP raw", "RENAME next TO ssn"),
    "is an old one": altering("DROP a", "RENAME v TO next", FILL, "RENAME next TO ssn"),
}


@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("more", [[], altering("ADD later text")], ids=["alone", "and a column is added"])
@pytest.mark.parametrize("is_seen", [True, False], ids=["a known table", "a new table"])
def test_a_column_that_gets_a_ruled_name_after_it_is_filled_never_leaks(empty_db, pipe, arrival, more, is_seen):
    """If too little is left to place it, its changes are kept in until a resync."""
    db, events = empty_db, Printed(pipe, columns="*.ssn=mask")
    table = ["CREATE TABLE t (id int PRIMARY KEY, a text, v text)", "INSERT INTO t VALUES (1)"]
    db("CREATE TABLE first (id int PRIMARY KEY, ssn text)", "CREATE PUBLICATION p FOR ALL TABLES", *table * is_seen)
    events.drain()
    db(*table * (not is_seen), *ARRIVALS[arrival], *more)
    done = events.pipeline.attempt("drain")
    assert SECRET not in done.stdout
    if more or not done.returncode:
        assert '"next":"****"' in done.stdout
    else:
        assert "the log cannot show which values have a rule" in done.stderr
        events.drain("resync", "--yes")
        events.drain()
        assert [row[-1] for row in events.replayed()] == ["****"]


@pytest.mark.parametrize("more", [[], altering("ADD later text")], ids=["alone", "and a column is added"])
def test_a_replacement_obeys_the_rule_in_a_table_that_no_window_has_seen(empty_db, pipe, more):
    db, events = empty_db, Printed(pipe, columns="*.ssn=mask")
    db("CREATE TABLE first (id int PRIMARY KEY, ssn text)", "CREATE PUBLICATION p FOR ALL TABLES")
    events.drain()
    db("CREATE TABLE t (LIKE first INCLUDING ALL)", f"INSERT INTO t VALUES (1, '{SECRET}')", *replacing("ssn"), *more)
    assert ("t", "u", 1) in events.drain() and SECRET not in str(events.records)


@pytest.mark.parametrize("rule", ["hash", "exclude"])
def test_a_running_stream_applies_the_rule_to_such_a_column(people, pipe, rule):
    pipe = pipe.but(target="stdout", id="tg", columns=f"t.ssn={rule}", hash_key=KEY)
    pipe.drain()
    window = pipe.spawn("drain", linger="2s", flush_interval="20ms")
    people.wait_until_streaming()
    people("; ".join(replacing("ssn", "varchar(40)")))
    printed, _ = window.communicate()
    assert '"op":"u"' in printed and SECRET not in printed


@pytest.mark.parametrize(
    "migration",
    [replacing("v"), *([*replacing("v")[:2], f"ALTER TABLE t {end}"] for end in ["RENAME next_v TO w", "DROP next_v"])],
    ids=["replaces another", "is renamed", "is dropped"],
)
def test_the_rule_does_not_spread_to_a_later_new_column(people, pipe, migration):
    events = Printed(pipe, columns="t.ssn=mask")
    events.drain()
    people(*replacing("ssn"))
    events.drain()
    people(*migration)
    events.drain()
    assert events.records[-1]["value"]["after"]["next_v"] == "v" and SECRET not in str(events.records)


def test_the_rule_of_a_column_that_the_log_leaves_out_does_not_spread(people, pipe):
    events = Printed(pipe, columns=["t.ssn=mask", "t.lower=exclude"])
    people("ALTER TABLE t ADD lower text GENERATED ALWAYS AS (lower(ssn)) STORED")
    events.drain()
    people(*replacing("v"))
    events.drain()
    assert events.records[-1]["value"]["after"]["next_v"] == "v"


def test_a_new_rule_does_not_spread_to_a_renamed_column_in_the_deltas(people, pipe, lake):
    pipe.drain(columns="t.ssn=mask")
    people("UPDATE t SET v = 'new'", "ALTER TABLE t RENAME v TO w", "ALTER TABLE t ADD phone text")
    pipe.drain(columns=["t.ssn=mask", "t.phone=mask"])
    assert lake.changes("v") == [("U", "new")]


def test_a_tables_first_rule_does_not_spread_to_a_new_column(empty_db, pipe):
    db, events = empty_db, Printed(pipe)
    db("CREATE TABLE t (id int PRIMARY KEY, gone int, v text, ssn text)", "ALTER TABLE t DROP gone")
    db("INSERT INTO t VALUES (1, 'v')")
    events.drain()
    db(*replacing("v"))
    events.drain(columns="t.ssn=mask")
    assert events.records[-1]["value"]["after"]["next_v"] == "v"


@pytest.mark.parametrize("is_seen", [True, False], ids=["a known table", "a new table"])
def test_a_new_columns_rule_does_not_spread_to_a_passing_name_if_nothing_is_dropped(empty_db, pipe, is_seen):
    db, events = empty_db, Printed(pipe, columns="*.ssn=mask")
    table = ["CREATE TABLE t (id int PRIMARY KEY, v text, double int GENERATED ALWAYS AS (id * 2) STORED)"]
    db("CREATE TABLE first (id int PRIMARY KEY, ssn text)", "CREATE PUBLICATION p FOR ALL TABLES", *table * is_seen)
    events.drain()
    db(*table * (not is_seen), "ALTER TABLE t RENAME v TO passing", "INSERT INTO t VALUES (1, 'v')")
    db(*altering("RENAME passing TO w", "ADD ssn text"))
    events.drain()
    assert [it["value"]["after"]["passing"] for it in events.records if it["value"]["op"] == "c"] == ["v"]


GENERATED = "text GENERATED ALWAYS AS (id::text) STORED"


@pytest.mark.parametrize("gap", [["ADD gap text", "DROP gap"], [f"ADD gap {GENERATED}"]], ids=["dropped", "generated"])
def test_nor_does_it_spread_past_a_column_that_the_log_has_long_been_without(empty_db, pipe, gap):
    db, events = empty_db, Printed(pipe, columns="*.ssn=mask")
    db("CREATE TABLE first (id int PRIMARY KEY, ssn text)", "CREATE TABLE t (id int PRIMARY KEY)", *altering(*gap))
    events.drain()
    db(*altering("ADD ssn text", "ADD passing text"), f"INSERT INTO t (id, ssn, passing) VALUES (1, '{SECRET}', 'v')")
    db(*altering("RENAME passing TO w"))
    events.drain()
    created = [it["value"]["after"] for it in events.records if it["value"]["op"] == "c"]
    assert created == [{"id": 1, "ssn": "****", "passing": "v"}]


def test_a_column_that_the_log_gains_later_does_not_pass_for_a_replacement(people, pipe):
    people(*altering(f"ADD last {GENERATED}"))
    events = Printed(pipe, columns="t.ssn=mask")
    events.drain()
    people(*replacing("ssn"), *altering("ALTER last DROP EXPRESSION"))
    assert ("t", "u", 1) in events.drain() and SECRET not in str(events.records)


def test_nor_does_it_while_the_table_is_loaded_again(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(columns="*.ssn=mask")
    db(
        "CREATE TABLE first (id int PRIMARY KEY, ssn text)",
        f"CREATE TABLE t (id int PRIMARY KEY, v text, last {GENERATED})",
    )
    pipe.drain()
    db(*altering("ADD next text"), f"INSERT INTO t (id, next) VALUES (1, '{SECRET}')")
    db(*altering("RENAME next TO ssn", "ALTER last DROP EXPRESSION"))
    pipe.catch_up()
    assert lake.current() == [(1, None, "1", "****")] and not files_with_secret(lake.root)
