"""A partition that comes and goes, between two windows or during one, leaves no rows behind and takes none away."""

import json
from contextlib import contextmanager

import pytest

from harness.cutter import Cutter, Link
from harness.doctor import diagnose
from harness.lake import in_source, skipped
from harness.planted import SECRET, files_with_secret
from harness.printed import Printed
from servers import wait_until

ALL_TABLES = "CREATE PUBLICATION p FOR ALL TABLES"
PARTITIONED = [
    "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
    "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (2000)",
]
VISIT = [
    "ALTER TABLE t ATTACH PARTITION u DEFAULT",
    f"INSERT INTO t VALUES (5000, '{SECRET}')",
    "ALTER TABLE t DETACH PARTITION u",
]


@pytest.mark.parametrize("columns", [None, "u.v=mask"])
def test_a_table_that_was_a_partition_for_a_while_keeps_its_rows_and_its_rules(empty_db, pipe, lake, columns):
    db, pipe = empty_db, pipe.but(columns=columns)
    db(*PARTITIONED, "CREATE TABLE u (LIKE t INCLUDING ALL)")
    pipe.drain()
    db(*VISIT)
    pipe.drain()
    assert (lake.current(), lake.current("public.u")) == ([], [(5000, "****" if columns else SECRET)])
    assert bool(files_with_secret(lake.root)) == (not columns)


PARTITIONED_TOO = [
    "CREATE TABLE u (LIKE t INCLUDING ALL) PARTITION BY RANGE (id)",
    "CREATE TABLE u1 PARTITION OF u DEFAULT",
]
LOAN = ["ALTER TABLE u DETACH PARTITION u1", "ALTER TABLE t ATTACH PARTITION u1 DEFAULT", VISIT[1]]
RETURN = ["ALTER TABLE t DETACH PARTITION u1", "ALTER TABLE u ATTACH PARTITION u1 DEFAULT"]


@pytest.mark.parametrize("visit", [VISIT, LOAN + RETURN], ids=["whole", "one partition"])
def test_a_partitioned_visitor_keeps_its_rows_and_its_rules(empty_db, pipe, lake, visit):
    db, pipe = empty_db, pipe.but(columns="u.v=mask")
    db(*PARTITIONED, *PARTITIONED_TOO)
    pipe.drain()
    db(*visit)
    pipe.drain()
    assert (lake.current(), lake.current("public.u")) == ([], [(5000, "****")])
    assert not files_with_secret(lake.root)


@pytest.mark.parametrize("seen", [3, 1], ids=["a known one", "a new one"])
def test_a_partition_cannot_move_to_a_table_without_its_rules(empty_db, pipe, lake, seen):
    db, pipe = empty_db, pipe.but(columns="u.v=mask")
    filling = [*PARTITIONED_TOO, f"INSERT INTO u VALUES (6000, '{SECRET}')"]
    db(*PARTITIONED, filling[0], "CREATE TABLE u0 PARTITION OF u FOR VALUES FROM (0) TO (1)", *filling[1:seen])
    pipe.drain()
    db(*filling[seen:], *LOAN)
    assert "public.t.v has no rule" in pipe.refused()
    assert "public.t.v has no rule" in pipe.refused("resync", yes=True)
    pipe.drain(columns=["u.v=mask", "t.v=mask"])
    assert lake.current() == [(5000, "****"), (6000, "****")] and not files_with_secret(lake.root)


def test_a_visiting_partitions_rules_hold_after_rows_of_another_partition(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(columns="u.v=mask")
    db(*PARTITIONED, "CREATE TABLE u (LIKE t INCLUDING ALL)")
    db("CREATE PUBLICATION p FOR TABLE t, u WITH (publish_via_partition_root)")
    pipe.drain()
    db(*VISIT[:2], f"INSERT INTO t VALUES (5001, '{SECRET}'), (1, 'v'), (5002, '{SECRET}')", VISIT[2])
    pipe.drain()
    assert (lake.current(), lake.current("public.u")) == ([(1, "v")], [(key, "****") for key in (5000, 5001, 5002)])
    assert not files_with_secret(lake.root)


@pytest.mark.parametrize(
    "ddl",
    [
        ["ALTER TABLE t DETACH PARTITION t1", "INSERT INTO t1 VALUES (1)", "ALTER TABLE t ATTACH PARTITION t1 DEFAULT"],
        ["CREATE TABLE u (LIKE t)", "INSERT INTO u VALUES (5000)", "ALTER TABLE t ATTACH PARTITION u DEFAULT"],
    ],
    ids=["attached again", "filled and attached"],
)
def test_events_under_a_partitioned_tables_name_get_the_rows_that_a_partition_brings(empty_db, pipe, ddl):
    db, events = empty_db, Printed(pipe, tables="t")
    db(*PARTITIONED, "CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)")
    events.drain()
    db(*ddl)
    events.drain()
    assert events.replayed() == in_source(db) != [] and "a partition was" in events.warnings()


def test_a_partition_that_came_and_left_for_a_life_of_its_own_takes_its_rows(empty_db, pipe, lake):
    db = empty_db
    db(*PARTITIONED)
    pipe.drain()
    db("CREATE TABLE t2 PARTITION OF t DEFAULT", "INSERT INTO t VALUES (5000)", "ALTER TABLE t DETACH PARTITION t2")
    pipe.drain()
    assert (lake.current(), lake.current("public.t2")) == ([], [(5000, None)])


@pytest.mark.parametrize("publication", [None, f"{ALL_TABLES} WITH (publish_via_partition_root = true)"])
def test_a_table_with_an_unlogged_partition_is_stale_until_that_is_logged(empty_db, pipe, lake, publication):
    db = empty_db
    db(*PARTITIONED, "CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)", *filter(None, [publication]))
    pipe.drain()
    db("CREATE UNLOGGED TABLE t2 PARTITION OF t DEFAULT", "INSERT INTO t VALUES (5000, 'unlogged')")
    for _ in range(2):
        assert "its partition public.t2 is unlogged" in skipped(pipe.drain())["public.t"]
    assert lake.entry()["status"] == "stale"
    assert "public.t2 is unlogged" in pipe.run("discover")["tables"][0]["reason"]
    db(diagnose(pipe, "warning")["source.tables"]["fix"])
    assert pipe.drain()["skipped_tables"] == []
    assert lake.current() == in_source(db)


@pytest.mark.parametrize("publication", [None, ALL_TABLES], ids=["ours", "all tables"])
def test_an_unlogged_partition_is_listed_while_the_events_of_the_others_go_on(empty_db, pipe, publication):
    db, events = empty_db, Printed(pipe)
    db(*PARTITIONED, "CREATE UNLOGGED TABLE t2 PARTITION OF t DEFAULT", *filter(None, [publication]))
    events.drain()
    db("INSERT INTO t VALUES (1), (5000)")
    assert events.drain() == [("t1", "c", 1)]
    assert "it is unlogged" in skipped(events.report)["public.t2"]
    db("ALTER TABLE t2 SET LOGGED")
    assert events.drain() == [("t2", "r", 5000)]


BREAKS_OF_A_WHOLE_TABLE = {
    "unlogged": (ALL_TABLES, "ALTER TABLE t1 SET UNLOGGED", "ALTER TABLE t1 SET LOGGED", "public.t1 is unlogged"),
    "unpublished": (
        "CREATE PUBLICATION p FOR TABLE t",
        "ALTER PUBLICATION p DROP TABLE t",
        "ALTER PUBLICATION p ADD TABLE t",
        "not in publication",
    ),
    "keyless": (None, "ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t ADD PRIMARY KEY (id)", "primary key"),
}


@pytest.mark.parametrize("kind", BREAKS_OF_A_WHOLE_TABLE)
@pytest.mark.parametrize("snapshot", ["initial", "never"])
def test_a_partition_is_not_forgotten_while_its_whole_table_is_skipped(empty_db, pipe, kind, snapshot):
    db, events = empty_db, Printed(pipe, snapshot=snapshot)
    publication, there, back, reason = BREAKS_OF_A_WHOLE_TABLE[kind]
    db(*PARTITIONED, "CREATE TABLE u (id int PRIMARY KEY)", *filter(None, [publication]))
    events.drain()
    db("INSERT INTO t VALUES (1), (2)")
    events.drain()
    db(there, "INSERT INTO u VALUES (1)")
    for _ in range(2):
        events.drain()
    reasons = " ".join(skipped(events.report).values())
    db("DELETE FROM t WHERE id = 1", back)
    assert events.drain() == [("t1", "r", 2)]
    assert "public.t1 may have had changes" in events.warnings() and reason in reasons


def test_a_table_is_not_said_to_be_left_out_for_one_unlogged_partition_among_others(empty_db, pipe):
    db = empty_db
    db(*PARTITIONED, "CREATE UNLOGGED TABLE t2 PARTITION OF t DEFAULT", "CREATE TABLE u (id int PRIMARY KEY)")
    db("CREATE PUBLICATION p FOR TABLE u")
    assert "not in publication" in skipped(pipe.drain())["public.t"]


def test_a_captured_partition_of_a_skipped_table_sheds_the_rules_of_its_old_name(empty_db, pipe):
    db, events = empty_db, Printed(pipe)
    db(PARTITIONED[0], "CREATE TABLE mid PARTITION OF t DEFAULT PARTITION BY RANGE (id)")
    db("CREATE TABLE leaf PARTITION OF mid DEFAULT")
    db("CREATE PUBLICATION p FOR TABLE mid WITH (publish_via_partition_root)")
    events.drain(columns="t.v=mask")
    db("ALTER TABLE mid RENAME TO renamed")
    events.drain(columns="t.v=mask")
    events.drain(columns="t.v=keep")
    db("INSERT INTO t VALUES (1, 'v')")
    assert events.drain() == [("renamed", "c", 1)]


def test_a_partition_that_left_a_published_table_and_came_back_is_loaded(empty_db, pipe):
    db, events = empty_db, Printed(pipe)
    db(*PARTITIONED, "CREATE PUBLICATION p FOR TABLE t")
    events.drain()
    db("ALTER TABLE t DETACH PARTITION t1", "INSERT INTO t1 VALUES (1)", "ALTER TABLE t ATTACH PARTITION t1 DEFAULT")
    assert events.drain() == [("t1", "r", 1)]


@contextmanager
def streaming(db, pipe):
    """A window that has had its look at the catalog, and is stopped before its next."""
    window = pipe.spawn("drain", linger="1h", window="5m", flush_interval="20ms")
    db.wait_until_streaming()
    yield
    window.terminate()
    window.communicate()
    assert window.returncode == 0


def deliver(db, *statements):
    db(*statements)
    end = db.log_end()
    wait_until(lambda: db.confirmed() >= end, "all has arrived")


@pytest.mark.parametrize("leaving", ["DROP TABLE t2", "ALTER TABLE t DETACH PARTITION t2"])
def test_a_partition_that_only_a_running_stream_has_seen_takes_its_rows(empty_db, pipe, lake, leaving):
    db = empty_db
    db(*PARTITIONED)
    pipe.drain()
    with streaming(db, pipe):
        deliver(db, "CREATE TABLE t2 PARTITION OF t DEFAULT", "INSERT INTO t VALUES (1), (5000)")
    db(leaving)
    pipe.drain()
    assert lake.current() == [(1, None)]


def test_a_partition_that_is_born_under_a_running_stream_and_stays_loads_nothing(empty_db, pipe, lake):
    db = empty_db
    db(*PARTITIONED)
    pipe.drain()
    with streaming(db, pipe):
        deliver(db, "CREATE TABLE t2 PARTITION OF t DEFAULT", "INSERT INTO t VALUES (5000)")
    pipe.drain()
    assert (lake.base(), lake.changes()) == ([], [("I", 5000)])


def test_a_table_that_visits_under_a_running_stream_keeps_its_rows(empty_db, pipe, lake):
    db = empty_db
    db(*PARTITIONED, "CREATE TABLE u (LIKE t INCLUDING ALL)")
    pipe.drain()
    with streaming(db, pipe):
        deliver(db, *VISIT[:2])
    db(VISIT[2])
    pipe.drain()
    assert (lake.current(), lake.current("public.u")) == ([], [(5000, SECRET)])


def test_a_table_that_is_attached_under_a_running_stream_keeps_its_rules(empty_db, pipe, lake):
    db, pipe = empty_db, pipe.but(columns="u.v=mask")
    db(*PARTITIONED, "CREATE TABLE u (LIKE t INCLUDING ALL)")
    pipe.drain()
    window = pipe.spawn("drain", linger="1h", window="5m", flush_interval="20ms")
    db.wait_until_streaming()
    db(*VISIT[:2])
    assert "public.u" in window.communicate()[1] and window.returncode == 1
    db(VISIT[2])
    pipe.drain()
    assert (lake.current(), lake.current("public.u")) == ([], [(5000, "****")])
    assert not files_with_secret(lake.root)


def test_events_keep_the_rules_of_a_table_that_is_attached_under_a_running_stream(empty_db, pipe):
    db, pipe = empty_db, pipe.but(target="stdout", id="tg", columns="u.v=mask")
    db(*PARTITIONED, "CREATE TABLE u (LIKE t INCLUDING ALL)")
    db("CREATE PUBLICATION p FOR TABLE t, u WITH (publish_via_partition_root)")
    pipe.drain()
    window = pipe.spawn("drain", linger="1h", window="5m", flush_interval="20ms")
    db.wait_until_streaming()
    db(*VISIT[:2])
    printed, error = window.communicate()
    assert not printed and "give public.t the same rules" in error
    events = Printed(pipe, columns="t.v=mask")
    events.drain()
    assert events.replayed() == [(5000, "****")] and SECRET not in str(events.records)


def slow_reading(db, pipe, *command):
    """A command that has read its first range of `t`, and has more to read for some seconds."""
    db(*PARTITIONED, "INSERT INTO t SELECT n, repeat('x', 5000) FROM generate_series(1, 900) n")
    pipe.drain()
    process = pipe.spawn(*command, max_rows_per_second=200)
    copying = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY (%'"
    wait_until(lambda: db.value(f"SELECT EXISTS ({copying})"), "it reads")
    return process


ARRIVALS = {
    "born there": ["CREATE TABLE u PARTITION OF t DEFAULT", "INSERT INTO u VALUES (5000)"],
    "born unlogged": ["CREATE UNLOGGED TABLE u PARTITION OF t DEFAULT", "INSERT INTO u VALUES (5000)"],
    "attached with rows": ["CREATE TABLE u (LIKE t INCLUDING ALL)", "INSERT INTO u VALUES (5000)", VISIT[0]],
}


@pytest.mark.parametrize("arrival", ARRIVALS)
def test_a_partition_that_only_a_load_has_seen_takes_its_rows(empty_db, pipe, lake, arrival):
    db, pipe = empty_db, pipe.but(tables="t")
    window = slow_reading(db, pipe, "resync", "t", "--yes")
    db(*ARRIVALS[arrival])
    log = window.communicate()[1]
    assert window.returncode == 0 if arrival == "born there" else "gained a partition with rows" in log
    db("DROP TABLE u")
    pipe.catch_up()
    assert lake.current() == in_source(db)


def test_a_load_reads_no_partition_that_is_attached_just_before_its_query(empty_db, pipe, lake):
    db, pipe, pending = empty_db, pipe.but(columns="u.v=mask"), [VISIT[0]]
    db(*PARTITIONED, "CREATE TABLE u (LIKE t INCLUDING ALL)", f"INSERT INTO u VALUES (5000, '{SECRET}')")

    class AttachingLink(Link):
        def translate(self, data, is_reply):
            if b"COPY (" in data and b'"public"."t"' in data and pending:
                db(pending.pop())
            return data

    with Cutter(db.server.port) as front:
        front.RequestHandlerClass = AttachingLink
        pipe.attempt("drain", source=db.url(sslmode="disable").replace(f":{db.server.port}/", f":{front.port}/"))
    db(VISIT[2])
    pipe.catch_up()
    assert lake.current() == [] and not files_with_secret(lake.root)


def test_a_load_reads_no_partition_whose_frozen_rows_are_younger_than_its_snapshot(empty_db, pipe, lake):
    db = empty_db
    db(*PARTITIONED, "CREATE TABLE a (id int PRIMARY KEY)", "INSERT INTO a SELECT generate_series(1, 600)")
    window = pipe.spawn("drain", max_rows_per_second=200)
    assert any("loading public.a" in line for line in window.stderr)
    db("CREATE TABLE u (LIKE t INCLUDING ALL); COPY u (id) FROM PROGRAM 'echo 5000' WITH (FREEZE)", VISIT[0])
    window.communicate()
    db("DROP TABLE u")
    pipe.catch_up()
    assert lake.current() == []


def test_a_load_blocks_no_ddl_on_a_partition_that_it_did_not_know(empty_db, pipe):
    db, pipe = empty_db, pipe.but(tables="t")
    window = slow_reading(db, pipe, "resync", "t", "--yes")
    db("SET lock_timeout = '5s'", "CREATE TABLE u (LIKE t INCLUDING ALL)", VISIT[0])
    while window.poll() is None:
        db("ALTER TABLE u ALTER v SET DEFAULT 'a'")
    assert window.returncode == 0 or "waited for its lock" in window.communicate()[1]


def test_a_new_partition_does_not_stop_a_verification(empty_db, pipe):
    db = empty_db
    verification = slow_reading(db, pipe, "verify")
    db("CREATE TABLE u (LIKE t INCLUDING ALL)", VISIT[0], "INSERT INTO t VALUES (5000)")
    assert json.loads(verification.communicate()[0])["status"] == "equal"
