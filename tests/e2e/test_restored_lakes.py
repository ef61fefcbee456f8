"""A lake that is put back from a backup is either loaded again in full, or refused."""

import shutil

import pytest

from harness.current import from_arrow, from_source, glue_catalog
from harness.iceberg_tables import in_folder, in_glue, rows_of
from harness.lake import Lake, in_source

RECORD = "_tidegate/commit.json"


def write_in_windows(db, pipe, statements):
    for statement in statements:
        db(statement)
        pipe.drain()


def files(lake):
    found = [path for path in lake.root.rglob("*") if path.is_file() and path.parent.name != "staging"]
    return {path: path.read_bytes() for path in found}


@pytest.fixture
def backup(db, pipe, lake, tmp_path):
    """The lake has gone on since, and its deltas end with values that the source no longer has."""
    write_in_windows(db, pipe, ["INSERT INTO t VALUES (1, 'a')"])
    shutil.copytree(lake.root, tmp_path / "backup")
    write_in_windows(db, pipe, [f"UPDATE t SET v = '{value}'" for value in "bcdef"])
    db("UPDATE t SET v = 'now'")
    return tmp_path / "backup"


def test_an_old_commit_record_is_refused_until_the_latest_is_back(db, pipe, lake, backup):
    latest = (lake.root / RECORD).read_bytes()
    shutil.copy(backup / RECORD, lake.root / RECORD)
    before = files(lake)
    for command in ["drain", "compact", "verify"]:
        assert "manifest.json is from a later commit" in pipe.refused(command)
    assert "manifest.json is from a later commit" in pipe.attempt("doctor").stdout
    assert files(lake) == before
    (lake.root / RECORD).write_bytes(latest)
    assert pipe.drain()["changes"] == 1
    assert lake.current() == in_source(db)


@pytest.mark.parametrize(
    ("fate", "cause"),
    [
        ("record put back", "manifest.json is from a later commit"),
        ("copied over", ".parquet is from a later commit"),
        ("record and manifest deleted", "its folder already has"),
    ],
)
def test_no_resync_mixes_its_rows_with_those_of_lost_commits(db, pipe, lake, backup, tmp_path, fate, cause):
    if fate == "record put back":
        shutil.copy(backup / RECORD, lake.root / RECORD)
    elif fate == "copied over":
        shutil.copytree(backup, lake.root, dirs_exist_ok=True)
    else:
        (lake.root / RECORD).unlink()
        (lake.root / "manifest.json").unlink()
    deltas = {path: content for path, content in files(lake).items() if path.parent.name == "deltas"}
    error = pipe.refused("resync", yes=True)
    assert cause in error and "an empty --target" in error
    assert cause in pipe.refused()
    assert deltas.items() <= files(lake).items()
    pipe.run("resync", yes=True, target="empty")
    assert Lake(tmp_path / "empty").current() == in_source(db)


def test_a_table_that_is_newer_than_the_backup_does_not_inherit_its_old_deltas(db, pipe, lake, tmp_path):
    pipe.drain()
    shutil.copytree(lake.root, tmp_path / "backup")
    write_in_windows(db, pipe, ["CREATE TABLE later (id int PRIMARY KEY)", "INSERT INTO later VALUES (1)"])
    db("DELETE FROM later")
    shutil.copytree(tmp_path / "backup", lake.root, dirs_exist_ok=True)
    assert "public.later/deltas/epoch=" in pipe.refused("resync", yes=True)
    shutil.rmtree(lake.root / "public.later")
    pipe.drain()
    assert lake.current("public.later") == []
    assert rows_of(in_folder(lake, "public.later")) == from_source(db, "later")


def test_a_resync_replaces_a_current_table_of_lost_commits_where_no_delta_is_left(db, pipe, lake, backup):
    pipe.drain()
    pipe.run("compact", keep_replaced="0s", keep_changes="0s")
    assert lake.delta_files() == []
    for path in [RECORD, "manifest.json"]:
        shutil.copy(backup / path, lake.root / path)
    db("UPDATE t SET v = 'after the restore'")
    pipe.run("resync", yes=True)
    assert lake.current() == in_source(db)
    assert rows_of(in_folder(lake)) == from_source(db)
    write_in_windows(db, pipe, ["INSERT INTO t VALUES (2, 'new')"])
    assert rows_of(in_folder(lake)) == from_source(db)


def test_the_notes_of_lost_compactions_delete_no_new_delta(db, pipe, lake, backup):
    pipe.run("compact")
    shutil.rmtree(lake.root / "public.t")
    shutil.copytree(backup, lake.root, dirs_exist_ok=True)
    db("CREATE TABLE other (id int PRIMARY KEY)")
    pipe.run("resync", yes=True)
    write_in_windows(db, pipe, ["INSERT INTO t VALUES (2, 'new')"])
    pipe.run("compact", "other", keep_replaced="0s", keep_changes="0s")
    assert lake.current() == in_source(db)
    assert rows_of(in_folder(lake)) == from_source(db)


def test_the_catalog_follows_a_restored_lake_although_it_has_seen_later_commits(db, cloud, s3_lake, s3, aws, name):
    write_in_windows(db, cloud, ["INSERT INTO t VALUES (1, 'a')"])
    s3_lake.fetch()
    write_in_windows(db, cloud, [f"UPDATE t SET v = '{value}'" for value in "bcdefghi"])
    cloud.run("compact")
    for path in s3_lake.objects():
        s3.delete_object(Bucket=name, Key=s3_lake.prefix + path)
    for path in s3_lake.fetched:
        s3.put_object(Bucket=name, Key=s3_lake.prefix + path, Body=(s3_lake.root / path).read_bytes())
    assert "behind the checkpoint" in cloud.refused()
    cloud.run("resync", yes=True)
    assert from_arrow(glue_catalog(aws).load_table(f"{name}.t__base").scan().to_arrow()) == from_source(db)
    assert rows_of(in_glue(aws, name)) == from_source(db)


def test_a_resync_replaces_glues_current_table_of_lost_commits(db, cloud, s3_lake, s3, aws, name):
    write_in_windows(db, cloud, ["INSERT INTO t VALUES (1, 'a')"])
    s3_lake.fetch()
    write_in_windows(db, cloud, [f"UPDATE t SET v = '{value}'" for value in "bcdefghi"])
    cloud.run("compact", keep_changes="0s", keep_replaced="0s")
    for path in s3_lake.fetched:
        s3.put_object(Bucket=name, Key=s3_lake.prefix + path, Body=(s3_lake.root / path).read_bytes())
    db("UPDATE t SET v = 'after the restore'")
    cloud.run("resync", yes=True)
    assert rows_of(in_glue(aws, name)) == from_source(db)
