"""A field that a later release stored is never dropped: the document is refused, and stays as it is."""

import contextlib
import json
import sqlite3

import pytest


def test_a_commit_record_with_an_unknown_field_is_refused_and_kept(db, pipe, lake):
    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    path = lake.root / "_tidegate/commit.json"
    known = path.read_text()
    record = json.loads(known)
    record["log"]["progress"]["later"] = 1
    path.write_text(json.dumps(record))
    assert "has a field `log.progress.later`" in pipe.refused()
    assert json.loads(path.read_text()) == record
    path.write_text(known)
    assert pipe.drain()["changes"] == 1


@pytest.mark.parametrize(
    ("table", "field"),
    [
        ("checkpoints", "activity.later"),
        ("checkpoints", "source_state.later"),
        ("tables", "schema.name.later"),
        ("tables", "storage.later"),
    ],
)
def test_a_checkpoint_with_an_unknown_field_is_refused_and_kept(db, pipe, tmp_path, table, field):
    def execute(statement):
        with contextlib.closing(sqlite3.connect(tmp_path / ".tidegate/state.db", isolation_level=None)) as state:
            return state.execute(statement).fetchall()

    pipe.drain()
    db("INSERT INTO t VALUES (1)")
    execute(f"UPDATE {table} SET document = json_set(document, '$.{field}', 7)")
    assert "later` that this tidegate does not know" in pipe.refused()
    assert execute(f"SELECT json_extract(document, '$.{field}') FROM {table}") == [(7,)]
    execute(f"UPDATE {table} SET document = json_remove(document, '$.{field}')")
    assert pipe.drain()["changes"] == 1


@pytest.mark.parametrize(("header", "code"), [("2 and more", "stored.newer_version"), ("1 cut", "stored.damaged")])
def test_a_position_in_nats_that_cannot_be_read_stops_the_window(db, pipe, nats, header, code):
    pipe = pipe.but(**nats.options)
    pipe.drain()
    nats.call(lambda js: js.publish(f"{nats.prefix}.public.t", b"{}", headers={"Tidegate-Position": header}))
    db("INSERT INTO t VALUES (1)")
    assert f"code: {code}" in pipe.attempt("drain").stderr
    assert nats.info().state.messages == 1
