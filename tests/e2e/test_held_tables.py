"""A table that is locked, unreadable or waiting is held, and the others go on."""

import pytest

from harness.current import assert_compacts_to_the_source
from harness.database import Database
from harness.doctor import diagnose
from harness.lake import in_source, skipped
from harness.served import Served
from servers import wait_until


def create(db, *tables, rows=1):
    for table in tables:
        db(f"CREATE TABLE {table} (id int PRIMARY KEY, v text)")
        db(f"INSERT INTO {table} SELECT n, 'loaded' FROM generate_series(1, {rows}) n")


def discovered(pipe):
    return {table["table"]: table for table in pipe.run("discover")["tables"]}


@pytest.fixture
def reader(db, pipe):
    """A role with the manual's grants, under a publication of all tables, and its pipeline."""
    role = db.create_role()
    db(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}", "CREATE PUBLICATION p FOR ALL TABLES")
    return role, pipe.but(source=db.url(f"{role}:secret"))


@pytest.mark.parametrize("publication", ["", "FOR ALL TABLES", "FOR TABLE t, b"])
def test_a_migration_that_stays_open_holds_only_its_table(db, pipe, lake, publication):
    create(db, "b")
    if publication:
        db(f"CREATE PUBLICATION p {publication}")
    pipe.drain()
    migration = db.begin("ALTER TABLE b ADD n int DEFAULT 7")
    db("INSERT INTO t VALUES (1, 'a')")
    report = pipe.drain(window="20s")
    assert lake.current() == [(1, "a")]
    assert f"process {migration.info.backend_pid}" in skipped(report)["public.b"]
    status = pipe.run("status")
    assert (status["health"]["state"], status["held_tables"]) == ("degraded", 1)
    assert [table["state"] for table in status["tables"]] == ["held", "streaming"]

    migration.execute("COMMIT")
    report = pipe.drain()
    assert (report["status"], report["snapshot_rows"], skipped(report)) == ("caught_up", 0, {})
    assert_compacts_to_the_source(db, pipe, lake, "b")


@pytest.mark.parametrize("publication", ["", "FOR ALL TABLES"])
def test_a_new_table_that_is_locked_is_loaded_later(db, pipe, lake, publication):
    if publication:
        db(f"CREATE PUBLICATION p {publication}")
    pipe.drain()
    create(db, "b", "c")
    migration = db.begin("LOCK b")
    assert "lock" in str(discovered(pipe)["public.b"])
    report = pipe.drain(window="20s")
    assert "lock" in skipped(report)["public.b"] and lake.current("public.c") == [(1, "loaded")]
    migration.execute("INSERT INTO b VALUES (2, 'meanwhile'); COMMIT")
    pipe.catch_up()
    assert lake.current("public.b") == in_source(db, "b")


def test_run_outlasts_a_drop_that_commits_late(db, pipe, lake):
    create(db, "b")
    served = Served(pipe)
    served.wait_until("healthy")
    served.stop()
    migration = db.begin("DROP TABLE b")
    served = Served(pipe)
    db("INSERT INTO t VALUES (1, 'a')")
    wait_until(lambda: lake.current() == [(1, "a")], "the other table's change arrives")
    wait_until(lambda: served.metrics()['tidegate_held_tables{pipeline="tidegate"}'] == 1, "it is counted")
    migration.execute("COMMIT")
    wait_until(lambda: lake.entry("public.b")["status"] == "dropped", "the drop is seen", 90)
    db("INSERT INTO t VALUES (2, 'b')")
    wait_until(lambda: lake.current() == db.rows(), "it goes on")


def test_a_new_table_that_may_not_be_read_waits_for_its_grant(db, reader, lake):
    role, pipe = reader
    pipe.drain()
    create(db, "a", "b")
    grant = f'GRANT SELECT ON "public"."a" TO "{role}"'
    db(f"GRANT SELECT ON b TO {role}")
    assert grant in str(discovered(pipe)["public.a"]) and grant in str(diagnose(pipe, "warning") | diagnose(pipe))
    report = pipe.drain()
    assert report["status"] == "caught_up" and grant in skipped(report)["public.a"]
    assert lake.current("public.b") == [(1, "loaded")]
    db("INSERT INTO a VALUES (2, 'meanwhile')")
    assert pipe.run("resync", "b", yes=True)["snapshot_rows"] == 1

    db(grant)
    assert skipped(pipe.drain()) == {}
    assert_compacts_to_the_source(db, pipe, lake, "a")


def test_a_table_with_no_key_waits_for_no_writer_of_another_database(db, postgres, pipe, lake):
    pipe.drain()
    other = Database(postgres)
    create(other, "elsewhere")
    db("CREATE TABLE a (v text)", "ALTER TABLE a REPLICA IDENTITY FULL", "INSERT INTO a VALUES ('x')")
    create(db, "b")
    writer = other.begin("INSERT INTO elsewhere VALUES (2)")
    report = pipe.drain(window="20s")
    assert lake.current("public.b") == [(1, "loaded")]
    assert report["status"] == "caught_up" or "public.a" in skipped(report)
    writer.execute("COMMIT")
    other.drop()
    pipe.catch_up()
    assert lake.current("public.a") == [("x",)]


def test_a_load_that_is_held_half_way_goes_on_where_it_was(db, reader, lake):
    role, pipe = reader
    pipe.drain()
    create(db, "a", rows=3000)
    db(f"GRANT SELECT ON a TO {role}")
    loaded = pipe.drain(max_rows_per_second=300, window="4s")["snapshot_rows"]
    assert 0 < loaded < 3000
    create(db, "b")
    db(f"REVOKE SELECT ON a FROM {role}", f"GRANT SELECT ON b TO {role}", "UPDATE a SET v = 'new' WHERE id % 1000 = 1")
    assert pipe.drain()["snapshot_rows"] == 1
    db(f"GRANT SELECT ON a TO {role}")
    assert pipe.drain()["snapshot_rows"] == 3000 - loaded
    assert_compacts_to_the_source(db, pipe, lake, "a")


def test_the_tables_of_an_extension_are_left_out_unless_they_are_named(extended_postgres, tidegate, lake):
    db = Database(extended_postgres)
    role = db.create_role()
    create(db, "t")
    db("CREATE EXTENSION postgis", f"ALTER TABLE t OWNER TO {role}", f"GRANT CREATE ON DATABASE {db.name} TO {role}")
    pipe = tidegate.but(source=db.url(f"{role}:secret"), target="lake")
    assert "extension" in str(discovered(pipe)["public.spatial_ref_sys"])
    assert pipe.drain()["status"] == "caught_up" and list(lake.manifest()["tables"]) == ["public.t"]

    owner = pipe.but(source=db.url())
    assert owner.drain(tables="t,spatial_ref_sys")["snapshot_rows"] > 1000
    # As for a pipeline of a release that took such tables.
    owner.drain()
    assert lake.entry("public.spatial_ref_sys")["status"] == "active"
    db.drop()


def test_a_table_of_another_owner_is_listed_as_discover_foresaw(db, pipe, lake):
    role = db.create_role()
    create(db, "theirs")
    db(f"ALTER TABLE t OWNER TO {role}", f"GRANT CREATE ON DATABASE {db.name} TO {role}")
    pipe = pipe.but(source=db.url(f"{role}:secret"))
    foreseen = discovered(pipe)["public.theirs"]
    assert foreseen["status"] == "exclude"
    assert skipped(pipe.drain()) == {"public.theirs": foreseen["reason"]}
    assert list(lake.manifest()["tables"]) == ["public.t"]


def test_a_key_whose_domain_has_a_check_that_old_rows_fail_loads(empty_db, pipe, lake):
    db = empty_db
    db("CREATE DOMAIN code AS int", "CREATE TABLE t (id code PRIMARY KEY, v text)")
    db(
        "INSERT INTO t SELECT -n, n FROM generate_series(1, 5000) n",
        "ALTER DOMAIN code ADD CHECK (VALUE > 0) NOT VALID",
    )
    pipe.catch_up(max_rows_per_second=4000, window="3s")
    assert lake.current() == in_source(db)


def test_a_grant_of_the_published_columns_is_enough(db, pipe, lake):
    role = db.create_role()
    db("ALTER TABLE t ADD secret text", "INSERT INTO t SELECT n, n, 'x' FROM generate_series(1, 3000) n")
    has_column_lists = db.connection.info.server_version >= 150000
    columns = "id, v" if has_column_lists else "id, v, secret"
    db(f"GRANT SELECT ({columns}) ON t TO {role}", "CREATE PUBLICATION p FOR TABLE t" + " (id, v)" * has_column_lists)
    assert pipe.drain(source=db.url(f"{role}:secret"))["snapshot_rows"] == 3000
    assert lake.current() == sorted(db(f"SELECT {columns} FROM t"), key=repr)
