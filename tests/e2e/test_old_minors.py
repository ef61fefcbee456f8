"""Postgres before 17.5 can lose the changes of a table that joins a publication beside an open writer."""

import pytest

from harness.application import Application
from harness.database import Database
from harness.doctor import diagnose
from harness.lake import in_source, skipped


@pytest.fixture
def old(old_postgres, tidegate):
    db = Database(old_postgres)
    db("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE u (id int PRIMARY KEY)")
    yield db
    tidegate.end_children()
    db.drop()


@pytest.mark.parametrize("snapshot", ["initial", "never"])
@pytest.mark.parametrize("publication", ["ours", "the user's"])
def test_a_table_that_joins_beside_a_writer_loses_no_later_change(old, tidegate, lake, publication, snapshot):
    pipe = tidegate.but(source=old.url(), target="lake", snapshot=snapshot)
    if publication != "ours":
        old("CREATE PUBLICATION p FOR TABLE t")
    pipe.drain(tables="t")
    writer = old.connect()
    writer.execute("BEGIN; INSERT INTO u VALUES (1)")
    if publication != "ours":
        old("ALTER PUBLICATION p ADD TABLE u")
    waiting = pipe.drain(window="4s")
    writer.execute("INSERT INTO u VALUES (2); COMMIT")
    old("INSERT INTO u VALUES (3)")
    pipe.drain()
    old("INSERT INTO u VALUES (4)")
    pipe.drain()
    # Under `never`, a table owes nothing from before it joined, and the report must have said that it had not.
    assert "a later window" in skipped(waiting)["public.u"]
    assert lake.current("public.u") == ([(4,)] if (publication, snapshot) == ("ours", "never") else in_source(old, "u"))


def test_the_lock_that_shuts_out_writers_keeps_none_waiting_long(old, tidegate):
    pipe = tidegate.but(source=old.url(), target="lake")
    pipe.drain(tables="t")
    writer = old.connect()
    writer.execute("BEGIN; INSERT INTO u VALUES (1)")
    with Application(old, "INSERT INTO u VALUES ({n})"):
        assert "locked" in skipped(pipe.drain(window="4s"))["public.u"]
        writer.execute("COMMIT")
        assert pipe.drain()["skipped_tables"] == []


def test_doctor_names_the_release_with_the_fix(old, tidegate):
    assert "17.5" in diagnose(tidegate.but(source=old.url(), target="lake"), "warning")["source.version"]["fix"]
