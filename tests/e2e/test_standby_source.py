"""A standby as the source, which Postgres allows from 16 on."""

import os

import pytest

from harness.application import Application
from harness.database import Database
from harness.doctor import diagnose
from harness.lake import in_source
from harness.standby import prepare_standby, wait_for_replay
from servers import HOME, wait_until

# The suite may be run on an older Postgres, but this one is always installed.
PROGRAMS = HOME / "postgres-17.2/bin" if int(os.environ["LOCAL_POSTGRES"]) < 16 else None


class Replica:
    def __init__(self, own_postgres, tidegate, **settings):
        self.primary, self.standby = own_postgres(programs=PROGRAMS), own_postgres(programs=PROGRAMS, **settings)
        self.primary.start()
        self.db = Database(self.primary, "app")
        self.db("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'old')")
        prepare_standby(self.primary, self.standby)
        self.standby.start()
        self.pipe = tidegate.but(source=self.standby.url("app") + "?slot=s&publication=p", target="lake")

    def write(self, *statements):
        self.db(*statements)
        wait_for_replay(self.primary, self.standby)

    def init(self, *command, **options):
        """A new slot waits for the primary to log which transactions are running."""
        process = self.pipe.spawn(*(command or ["init"]), **options)
        wait_until(lambda: self.db("SELECT pg_log_standby_snapshot()") and process.poll() is not None, "it ends")
        assert process.returncode == 0, process.stderr.read()


@pytest.fixture
def replica(own_postgres, tidegate):
    return Replica(own_postgres, tidegate, hot_standby_feedback="on")


def test_a_pipeline_lives_on_a_standby_and_through_its_promotion(replica, lake):
    pipe = replica.pipe
    assert "On the primary, run CREATE PUBLICATION" in pipe.refused()
    replica.write(diagnose(pipe)["source.publication"]["fix"])
    assert not diagnose(pipe)
    replica.init()
    with Application(replica.db, "INSERT INTO t VALUES ({n})"):
        replica.write("UPDATE t SET v = 'new' WHERE id = 1", "ALTER TABLE t ADD n int DEFAULT 7", "VACUUM FULL t")
        pipe.drain()
    wait_for_replay(replica.primary, replica.standby)
    pipe.drain()
    assert pipe.run("verify")["status"] == "equal"
    replica.primary.stop()
    with replica.standby.connect("app") as promoted:
        promoted.execute("SELECT pg_promote()")
        promoted.execute("INSERT INTO t VALUES (2, 'promoted')")
    assert pipe.drain()["changes"] == 1 and pipe.run("verify")["status"] == "equal"
    assert pipe.run("teardown", yes=True)["removed"] == ['slot "s"', "the checkpoint"]


@pytest.mark.parametrize("first", ["the writer", "the publication"])
def test_a_table_that_joins_waits_for_the_primarys_writers(replica, lake, first):
    replica.write("CREATE PUBLICATION p FOR TABLE t", "CREATE TABLE u (id int PRIMARY KEY)")
    replica.init()
    writer, owner = replica.db.connect(), replica.db.connect()
    steps = [(writer, "BEGIN; INSERT INTO u VALUES (1)"), (owner, "BEGIN; ALTER PUBLICATION p ADD TABLE u")]
    for connection, statement in steps if first == "the writer" else reversed(steps):
        connection.execute(statement)
    owner.execute("COMMIT")
    wait_for_replay(replica.primary, replica.standby)
    replica.pipe.drain(window="3s")
    writer.execute("COMMIT")
    wait_for_replay(replica.primary, replica.standby)
    replica.pipe.catch_up()
    assert lake.current("public.u") == in_source(replica.db, "u") == [(1,)]


def test_a_slot_lost_to_a_vacuum_on_the_primary_is_foreseen_and_explained(own_postgres, tidegate):
    replica = Replica(own_postgres, tidegate)
    replica.write("CREATE PUBLICATION p FOR TABLE t")
    replica.init()
    with Application(replica.db, "INSERT INTO t VALUES ({n})"):
        warnings = diagnose(replica.pipe, "warning")
        replica.write("CREATE TABLE passing ()", "DROP TABLE passing", "VACUUM pg_class")
        error = replica.pipe.refused()
    assert "rows_removed" in error and "hot_standby_feedback" in error and "max_slot_wal_keep_size" not in error
    assert "hot_standby_feedback = on" in warnings["source.standby_feedback"]["fix"]
