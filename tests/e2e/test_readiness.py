"""Whoever waits for a health route, and then writes, loses nothing."""

import contextlib

from harness.foreign import Routes
from harness.served import Served
from servers import wait_until


@contextlib.contextmanager
def set_up_held_back(db):
    """A new slot waits for every open transaction. Gives a function that waits until it does."""
    with (other := db.connect()).transaction():
        other.execute("SELECT pg_current_xact_id()")
        waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid' AND datname = current_database()"
        yield lambda: wait_until(lambda: db(waiting), "set-up waits")


def test_run_is_ready_only_once_changes_are_captured(db, pipe, lake):
    with set_up_held_back(db) as wait_for_set_up:
        served = Served(pipe, snapshot="never")
        wait_for_set_up()
        status, body = served.ask("/healthz")
        assert (status, body.split(":")[0]) == (503, "starting")
    wait_until(lambda: served.ask("/healthz")[0] == 200, "it is ready")
    db("INSERT INTO t VALUES (1)")
    wait_until(lambda: (lake.root / "manifest.json").exists() and lake.changes() == [("I", 1)], "it arrives")


def test_librarians_routes_say_streaming_only_once_changes_are_captured(db, tidegate):
    routes, path = Routes(), "/api/v1/replicators/r"
    db("CREATE PUBLICATION p FOR TABLE t")
    with set_up_held_back(db) as wait_for_set_up:
        options = {"source": db.url(), "target": "file://out", "id": "r", "listen": routes.address}
        routes.wait_until_served(tidegate.spawn("archiver", "replicate", target_flush_timeout="50ms", **options))
        wait_for_set_up()
        assert (routes.request("/health")[0], routes.json(path)["state"]) == (503, "connecting")
    wait_until(lambda: routes.request("/health")[0] == 200, "it is ready")
    db("INSERT INTO t VALUES (1)")
    wait_until(lambda: routes.json(path)["stats"]["target"]["total_events"] == 1, "it arrives")
    tidegate.end_children()
