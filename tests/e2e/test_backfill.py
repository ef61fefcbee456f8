"""Snapshot plus stream equals the table, under writes and across windows."""

import signal
import threading

import pytest

from harness.database import Database
from harness.lake import in_source
from harness.values import SETUP
from harness.workload import Workload
from servers import wait_until


def test_the_first_window_reads_exactly_what_came_before_its_slot(db, pipe, lake):
    with Workload(db) as workload:
        wait_until(lambda: len(workload.changes) > 100, "there are rows")
        pipe.drain(linger="100ms")
    pipe.drain()
    changes = lake.changes("id", "v")
    earlier = len(workload.changes) - len(changes)
    assert changes == workload.changes[earlier:]
    latest = {key: (operation, value) for operation, key, value in workload.changes[:earlier]}
    assert lake.base() == [{"id": key, "v": value} for key, (op, value) in sorted(latest.items()) if op != "D"]


def test_a_load_goes_on_across_killed_windows_under_writes(db, pipe, lake):
    db("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 120000) n")
    workload = Workload(db)
    workload.live, workload.next_id = list(range(1, 120001)), 120001
    kills = 0

    def parts():
        return len(list(lake.root.glob("public.t/base/*")))

    def load_a_little():
        before, window = parts(), pipe.spawn("drain", flush_rows=15000, lease="100ms")
        wait_until(lambda: parts() > before + 1 or window.poll() is not None, "it loads")
        window.kill()

    with workload:
        while kills == 0 or not lake.base_files():
            load_a_little()
            kills += 1
    pipe.catch_up()
    assert kills > 2
    assert lake.current() == in_source(db)
    assert len({row["id"] for row in lake.base()}) == len(lake.base())


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("a text, b int, PRIMARY KEY (b, a)", "md5(n::text) || E'\\\\''\\t', n % 7"),
        ("a uuid PRIMARY KEY", "md5(n::text)::uuid"),
        ("a citext PRIMARY KEY", "CASE n % 2 WHEN 0 THEN upper(md5(n::text)) ELSE md5(n::text) END"),
        ("a text COLLATE linguistic PRIMARY KEY", "CASE n % 2 WHEN 0 THEN 'É' ELSE 'e' END || n"),
        ("a float8, b bytea, PRIMARY KEY (a, b)", "1.0 / (n / 2 + 1), decode(md5(n::text), 'hex')"),
        ("a pair PRIMARY KEY", "ROW(n % 9, n)::pair"),
        ("a feeling, b int, PRIMARY KEY (a, b)", "(enum_range(NULL::mood))[n % 2 + 1], n"),
    ],
    ids=["composite", "uuid", "citext", "collated", "float", "row", "domain over enum"],
)
def test_ranges_of_any_key_meet_exactly(empty_db, pipe, lake, columns, values):
    empty_db.create_collation()
    empty_db(SETUP, f"CREATE TABLE t ({columns})")
    empty_db(f"INSERT INTO t SELECT {values} FROM generate_series(1, 3500) n")
    assert pipe.drain()["snapshot_rows"] == 3500
    assert lake.current() == in_source(empty_db)


def test_a_table_that_joins_waits_for_the_writers_that_its_publication_missed(db, pipe, lake):
    pipe.drain()
    db("CREATE TABLE u (id int PRIMARY KEY)")
    writer, bystander = db.connect(), db.connect()
    writer.execute("BEGIN; INSERT INTO u VALUES (1)")
    bystander.execute("BEGIN; INSERT INTO t VALUES (1)")
    db("INSERT INTO t VALUES (2)")
    waiting = pipe.attempt("drain", window="2s")
    assert '"more"' in waiting.stdout and f"process {writer.info.backend_pid} " in waiting.stderr
    assert lake.changes() == [("I", 2)]
    writer.execute("COMMIT")
    assert pipe.drain()["status"] == "caught_up"
    assert lake.current("public.u") == [(1,)]


def test_a_commit_that_is_streamed_but_not_yet_visible_is_not_lost_to_a_load(own_postgres, tidegate, lake):
    server = own_postgres(synchronous_standby_names="absent")
    server.settings["synchronous_commit"] = "local"
    server.start()
    db = Database(server)
    db("CREATE TABLE t (id int PRIMARY KEY)")
    pipe = tidegate.but(source=db.url(), target="lake")
    pipe.drain()
    writer = db.connect()
    writer.execute("SET synchronous_commit = on")
    commit = threading.Thread(target=writer.execute, args=["INSERT INTO t VALUES (1)"])
    commit.start()
    wait_until(lambda: pipe.drain()["changes"], "the invisible row is streamed")
    reload = pipe.spawn("resync", "t", yes=True)
    wait_until(lambda: db("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'WITH locks%'"), "the load waits")
    assert in_source(db) == [] and reload.poll() is None
    writer.cancel()
    commit.join()
    assert reload.wait() == 0
    assert lake.base() == [{"id": 1}]


def test_a_keyless_table_that_joins_later_gets_each_row_once(db, pipe, lake):
    pipe.drain()
    db("CREATE TABLE log (n int)")
    stop = threading.Event()

    def append(connection):
        while not stop.is_set():
            connection.execute("INSERT INTO log VALUES (1)")

    writer = threading.Thread(target=append, args=[db.connect()])
    writer.start()
    try:
        pipe.drain(append_only="log", linger="100ms")
    finally:
        stop.set()
        writer.join()
    pipe.drain(append_only="log")
    assert lake.base("public.log") and lake.deltas("public.log")
    assert lake.current("public.log") == in_source(db, "log")
    assert db("SELECT slot_name FROM pg_replication_slots") == [("s",)]


def test_a_keyless_table_is_loaded_with_a_column_added_while_its_load_waited(db, pipe, lake):
    pipe.drain()
    db("CREATE TABLE bag AS SELECT 1 AS n", "ALTER TABLE bag REPLICA IDENTITY FULL")
    with db.connect() as writer, writer.transaction():
        writer.execute("INSERT INTO t VALUES (1)")
        window = pipe.spawn("drain")
        assert any("loading public.bag" in line for line in window.stderr)
        db("ALTER TABLE bag ADD e int", "UPDATE bag SET e = 10")
    assert window.wait() == 0
    pipe.drain()
    assert lake.current("public.bag") == [(1, 10)]


def test_a_set_up_that_is_resumed_replays_nothing_from_before_a_migration_over_its_load(db, pipe, lake, disk_faults):
    db("INSERT INTO t VALUES (1, 'a')")
    assert pipe.but(disk_faults(DISK_FULL="_tidegate")).attempt("drain").returncode and db.confirmed()
    db("UPDATE t SET v = 'b'", "ALTER TABLE t ADD u float DEFAULT random()")
    pipe.catch_up()
    assert lake.current() == in_source(db)


def test_a_keyless_table_too_large_for_a_window_points_to_init(db, pipe, lake):
    pipe.drain()
    db("CREATE TABLE log AS SELECT generate_series(1, 2000000) n", "CHECKPOINT")
    pipe.drain()
    error = pipe.refused(append_only="log", window="2s")
    assert "public.log has no key" in error and "tidegate init" in error
    db("TRUNCATE log", "INSERT INTO log VALUES (7)")
    pipe.run("init", append_only="log")
    assert lake.current("public.log") == [(7,)]


def test_snapshot_never_loads_only_what_no_log_could_have_carried(db, pipe, lake):
    db("INSERT INTO t VALUES (1)")
    assert pipe.drain(snapshot="never")["snapshot_rows"] == 0
    db("INSERT INTO t VALUES (2)", "CREATE TABLE later (id int PRIMARY KEY)", "INSERT INTO later VALUES (1)")
    pipe.drain(snapshot="never")
    assert (lake.current(), lake.current("public.later")) == ([(2, None)], [(1,)])


def test_a_table_created_again_under_its_name_keeps_none_of_the_old_rows(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'old')")
    pipe.drain()
    db("INSERT INTO t VALUES (2, 'old')", "DROP TABLE t", "CREATE TABLE t (id int PRIMARY KEY, v text)")
    db("INSERT INTO t VALUES (3, 'new')")
    pipe.drain()
    assert lake.current() == [(3, "new")]


def test_a_table_rewritten_under_the_slots_snapshot_does_not_load_as_empty(db, pipe, lake):
    db(
        "CREATE TABLE a (id int PRIMARY KEY)",
        "INSERT INTO a SELECT generate_series(1, 300000)",
        "INSERT INTO t VALUES (1)",
    )
    window = pipe.spawn("drain", lease="1s")
    wait_until(lambda: db("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'COPY%'"), "the first table is loading")
    window.send_signal(signal.SIGSTOP)
    db("ALTER TABLE t ALTER id TYPE bigint")
    window.send_signal(signal.SIGCONT)
    assert "public.t was replaced or rewritten" in window.communicate()[1]
    pipe.catch_up()
    assert lake.current() == [(1, None)]


def test_row_security_that_would_hide_rows_is_an_error(db, pipe, name):
    db("INSERT INTO t VALUES (1)", "ALTER TABLE t ENABLE ROW LEVEL SECURITY", "CREATE PUBLICATION p FOR TABLE t")
    db(f"CREATE ROLE {name} LOGIN REPLICATION PASSWORD 'pw'", f"GRANT SELECT ON t TO {name}")
    error = pipe.refused(source=db.url(f"{name}:pw"))
    assert "row-level security" in error and "BYPASSRLS" in error


def test_changes_from_before_a_break_never_replay_over_the_reload(db, pipe, lake):
    db("CREATE TABLE filler (id int PRIMARY KEY)", "INSERT INTO t VALUES (1, 'first')")
    pipe.drain()
    db(*(f"INSERT INTO filler SELECT generate_series({n}, {n + 999})" for n in range(0, 400000, 1000)))
    db("UPDATE t SET v = 'before the break'", "ALTER PUBLICATION p DROP TABLE t", "UPDATE t SET v = 'unpublished'")
    assert len(pipe.catch_up(window="2s")) > 1
    assert lake.current() == [(1, "unpublished")]


def test_a_new_key_reloads_the_table(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipe.drain()
    db(
        "DELETE FROM t WHERE id = 1",
        "UPDATE t SET v = 'c'",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)",
    )
    db("INSERT INTO t VALUES (2, 'd')")
    pipe.drain()
    assert lake.current() == in_source(db)


def test_a_table_that_was_left_out_for_a_while_is_reloaded(db, pipe, lake):
    db("CREATE TABLE u (id int PRIMARY KEY)", "CREATE PUBLICATION p FOR TABLE t, u")
    pipe.drain()
    db("INSERT INTO t VALUES (1, 'passed over')", "INSERT INTO u VALUES (1)")
    window = pipe.spawn("run", tables="u", flush_interval="0s", lease="300ms")
    wait_until(lambda: lake.changes(table="public.u"), "the log has passed it")
    window.kill()
    pipe.catch_up()
    assert lake.current() == in_source(db)


def test_changes_made_under_a_passing_name_belong_to_their_table(db, pipe, lake):
    pipe.drain(tables="t")
    db("ALTER TABLE t RENAME TO aside", "INSERT INTO aside VALUES (1, 'a')", "ALTER TABLE aside RENAME TO t")
    pipe.drain(tables="t")
    assert lake.changes() == [("I", 1)]


def test_adopting_a_lake_without_its_slot_loads_even_under_never(db, pipe, lake):
    pipe.drain(snapshot="never")
    pipe.run("teardown", yes=True)
    db("INSERT INTO t VALUES (1, 'in the gap')")
    pipe.drain(snapshot="never", adopt=True)
    assert lake.current() == in_source(db)


@pytest.mark.parametrize("ddl", ["ALTER TABLE t DROP v", "ALTER TABLE t RENAME v TO w", "ALTER TABLE t RENAME TO u"])
def test_ddl_on_a_table_that_awaits_its_load_fails_no_window(db, pipe, lake, ddl):
    db(
        "CREATE TABLE a (id int PRIMARY KEY)",
        "INSERT INTO a SELECT generate_series(1, 900)",
        "INSERT INTO t VALUES (1)",
    )
    loading = pipe.spawn("init", max_rows_per_second=300)
    next(line for line in loading.stderr if "loading public.a" in line)
    db(ddl)
    assert "public.t was replaced or rewritten" in loading.stderr.read() and loading.wait() == 0
    table = "u" if "TO u" in ddl else "t"
    assert lake.current(f"public.{table}") == in_source(db, table)
