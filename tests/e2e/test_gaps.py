"""A pipeline stops rather than skip changes, and never takes what is another's."""

import shutil
import signal
import sqlite3

import pytest

from harness.database import Database
from harness.lake import Lake, in_source

GAPS = {
    "slot dropped": (["SELECT pg_drop_replication_slot('s')"], 'slot "s" no longer exists'),
    "slot re-created": (
        ["SELECT pg_drop_replication_slot('s')", "SELECT pg_create_logical_replication_slot('s', 'pgoutput')"],
        "ahead of the checkpoint",
    ),
    "slot advanced": (["SELECT pg_replication_slot_advance('s', pg_current_wal_lsn())"], "ahead of the checkpoint"),
    "publication dropped": (["DROP PUBLICATION p"], 'publication "p" was dropped'),
    "publication re-created": (["DROP PUBLICATION p", "CREATE PUBLICATION p FOR TABLE t"], "created again"),
    "publication narrowed": (["ALTER PUBLICATION p SET (publish = 'insert')"], "fewer kinds of change"),
}


def started(server, tidegate):
    server.start()
    db = Database(server, "app")
    db("CREATE TABLE t (id int PRIMARY KEY, v text)")
    pipe = tidegate.but(source=db.url(), target="lake")
    pipe.drain()
    return db, pipe


@pytest.mark.parametrize("gap", GAPS)
def test_a_gap_stops_the_pipeline_until_a_resync(db, pipe, lake, gap):
    statements, cause = GAPS[gap]
    db("INSERT INTO t VALUES (1, 'deleted in the gap')")
    pipe.drain()
    db("DELETE FROM t", "INSERT INTO t VALUES (2, 'in the gap')", *statements, "INSERT INTO t VALUES (3, 'after')")
    for _ in range(2):
        error = pipe.refused()
        assert cause in error and "tidegate resync" in error
    assert lake.changes() == []
    assert cause in pipe.run("status")["last_error"]["message"]

    assert "--yes" in pipe.refused("resync", code=2)
    assert pipe.run("resync", yes=True)["position"].startswith("2:")
    db("INSERT INTO t VALUES (4, 'resumed')")
    pipe.drain()
    assert lake.current() == in_source(db)


def test_an_invalidated_slot_is_a_gap(own_postgres, tidegate):
    db, pipe = started(own_postgres(max_slot_wal_keep_size="1MB"), tidegate)
    for row in range(4):
        db(f"INSERT INTO t VALUES ({row})", "SELECT pg_switch_wal()", "CHECKPOINT")
    error = pipe.refused()
    assert "invalidated" in error and "tidegate resync" in error
    assert pipe.run("resync", yes=True)["snapshot_rows"] == 4


def test_another_cluster_behind_the_same_address_is_refused(own_postgres, tidegate):
    first, second = own_postgres(), own_postgres()
    _, pipe = started(first, tidegate)
    first.stop()
    second.port = first.port
    second.start()
    Database(second, "app")("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    error = pipe.refused()
    assert "belongs to another source" in error and "system identifier" in error and "tidegate resync" in error


@pytest.mark.parametrize("recovery", ["crash", "promotion"])
def test_a_server_restored_from_before_the_checkpoint_is_a_gap(own_postgres, tidegate, recovery):
    server = own_postgres()
    db, pipe = started(server, tidegate)
    backup = server.folder / "backup"
    server.stop(signal.SIGINT)
    shutil.copytree(server.data, backup)
    server.start()
    db.connect().execute("INSERT INTO t SELECT generate_series(1, 5000)")
    pipe.drain()
    server.stop()
    shutil.rmtree(server.data)
    server.restore(backup, as_standby=recovery == "promotion")
    server.start()
    if recovery == "promotion":
        # The new timeline grows past the checkpoint, so that only its history can tell.
        db.connect().execute("SELECT pg_promote()")
        db.connect().execute("INSERT INTO t SELECT generate_series(10001, 30000)")
    error = pipe.refused()
    assert ("timeline 2" if recovery == "promotion" else "restored from a backup") in error


def test_a_checkpoint_of_another_database_slot_or_target_is_refused(db, pipe, lake, tmp_path):
    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    assert "belongs to another source" in pipe.refused(source=db.url().replace(db.name, "postgres"))
    assert "belongs to another source" in pipe.refused(source=db.url(slot="other"))
    assert "does not belong to" in pipe.refused(target="elsewhere")
    assert not (tmp_path / "elsewhere").exists()
    assert pipe.drain()["changes"] == 1


def test_a_lake_may_be_moved(db, pipe, lake, tmp_path):
    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    lake.root.rename(tmp_path / "moved")
    pipe.drain(target="moved")
    assert Lake(tmp_path / "moved").changes() == [("I", 1)]


@pytest.mark.parametrize("fate", ["emptied", "restored"])
def test_a_lake_behind_its_checkpoint_is_a_gap(db, pipe, lake, tmp_path, fate):
    pipe.drain()
    shutil.copytree(lake.root, tmp_path / "backup")
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    shutil.rmtree(lake.root)
    if fate == "restored":
        (tmp_path / "backup").rename(lake.root)
    error = pipe.refused()
    assert "behind the checkpoint" in error and "tidegate resync" in error
    pipe.run("resync", yes=True)
    assert lake.current() == [(1, "a")]


def test_a_trial_cannot_consume_another_checkpoints_slot_or_write_to_its_lake(db, pipe, lake):
    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    confirmed, trial = db.confirmed(), pipe.but(checkpoint="trial.db")
    for _ in range(2):
        error = trial.refused(target="trial-lake")
        assert 'slot "s" exists' in error and "--adopt" in error
    assert "--adopt" in trial.refused(source=db.url(slot="trial", publication="trial"))
    assert "has no pipeline" in trial.refused("teardown", yes=True)
    assert db.confirmed() == confirmed and db("SELECT slot_name FROM pg_replication_slots") == [("s",)]
    assert pipe.drain()["changes"] == 1


def test_adopt_replaces_a_lost_checkpoint_and_repeats_nothing(db, pipe, lake):
    pipe.drain()
    db("INSERT INTO t VALUES (1, 'a')", "SELECT pg_copy_logical_replication_slot('s', 'behind')")
    pipe.drain()
    # As if the last acknowledgement had been lost with the checkpoint.
    db("SELECT pg_drop_replication_slot('s')", "SELECT pg_copy_logical_replication_slot('behind', 's')")
    db("INSERT INTO t VALUES (2, 'b')")
    pipe.drain(checkpoint="new.db", adopt=True)
    assert lake.changes() == [("I", 1), ("I", 2)]
    assert lake.current() == in_source(db)
    assert "does not know" in pipe.refused()


def test_an_old_copy_of_the_checkpoint_is_named(db, pipe, tmp_path):
    pipe.drain()
    shutil.copytree(tmp_path / ".tidegate", tmp_path / "old")
    for row in range(3):
        db(f"INSERT INTO t VALUES ({row})")
        pipe.drain()
    assert "is an old copy" in pipe.refused(checkpoint="old/state.db")


def test_a_table_taken_out_of_our_publication_is_put_back_and_loaded(db, pipe, lake):
    pipe.drain(snapshot="never")
    db("ALTER PUBLICATION p DROP TABLE t", "INSERT INTO t VALUES (1, 'never published')")
    pipe.drain(snapshot="never")
    assert lake.current() == in_source(db)


@pytest.mark.parametrize("path", ["manifest.json", "_tidegate/commit.json"])
def test_a_damaged_lake_file_is_named_and_nothing_is_changed(db, pipe, lake, path):
    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    whole = (lake.root / path).read_text()
    (lake.root / path).write_text(whole[:40])
    assert f"{path} is damaged" in pipe.refused()
    (lake.root / path).write_text(whole)
    assert pipe.drain()["changes"] == 1


def test_formats_from_a_later_release_are_refused(db, pipe, lake, tmp_path):
    pipe.drain()
    record = lake.root / "_tidegate/commit.json"
    record.write_text(record.read_text().replace('"version":1', '"version":99', 1))
    assert "format version 99" in pipe.refused()
    with sqlite3.connect(tmp_path / ".tidegate/state.db") as state:
        state.execute("UPDATE checkpoints SET document = json_set(document, '$.version', 98)")
    for _ in range(2):
        assert "format version 98" in pipe.refused()
