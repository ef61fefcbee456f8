"""What `status`, `/healthz` and the page say is so."""

import time

import pytest

from harness.browser import Browser
from harness.cutter import Cutter, Link
from harness.served import Served
from servers import wait_until


class MutedLink(Link):
    def translate(self, data, is_reply):
        return b"" if self.server.is_silent else data


class Muter(Cutter):
    """Keeps its connections open, and can stop passing anything on."""

    link, is_silent = MutedLink, False


def states(served):
    return {table["table"]: table["state"] for table in served.status()["tables"]}


def test_a_password_that_is_changed_and_put_back_is_outlasted(db, pipe, lake):
    role = db.create_role()
    db(f"ALTER ROLE {role} SUPERUSER")
    served = Served(pipe, source=db.url(f"{role}:secret"))
    served.wait_until("healthy")
    db(f"ALTER ROLE {role} PASSWORD 'other'")
    db(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'")
    wait_until(lambda: "password" in served.ask("/healthz")[1], "the refusal is shown")
    assert served.ask("/healthz")[0] == 503 and "--source" in served.status()["health"]["message"]
    db(f"ALTER ROLE {role} PASSWORD 'secret'", "INSERT INTO t VALUES (1, 'a')")
    served.wait_until("healthy")
    wait_until(lambda: lake.current() == [(1, "a")], "it goes on")


def test_an_open_page_shows_what_ended_the_run(db, pipe, tmp_path_factory):
    served = Served(pipe)
    served.wait_until("healthy")
    with Browser(tmp_path_factory.mktemp("browser")) as browser:
        browser.open(served.url)
        served.ask("/pause", "POST")
        served.wait_until("paused")
        db("SELECT pg_drop_replication_slot('s')")
        served.ask("/resume", "POST")
        assert served.process.wait(60) == 1
        assert browser.texts("#state") == ["failing"] and "tidegate resync" in browser.texts("#message")[0]
        browser.evaluate("refresh()")
        (message,) = browser.texts("#message")
        assert browser.texts("#state") == ["unknown"] and "`tidegate status`" in message and "resync" in message


@pytest.mark.parametrize("state", ["loading", "healthy"])
def test_a_source_that_falls_silent_is_a_failure(db, pipe, state):
    db(f"INSERT INTO t SELECT generate_series(1, {100000 if state == 'loading' else 1})", "ANALYZE t")
    muter, url = db.behind(Muter)
    served = Served(pipe, source=url, max_rows_per_second=500)
    served.wait_until(state)
    muter.is_silent = True
    wait_until(lambda: served.ask("/healthz")[0] == 503, "it is failing", 120, pause=0.5)
    status = served.status()
    assert status["health"]["state"] == "failing" and status["last_error"]["message"] in status["health"]["message"]
    assert (status["tables"][0]["progress"] or {}).get("seconds_left") is None
    muter.close()


@pytest.mark.parametrize("key", ["id int PRIMARY KEY", "id int"])
def test_a_pause_stops_a_slow_load_and_a_resume_raises_no_alarm(empty_db, pipe, key):
    db = empty_db
    db(f"CREATE TABLE t ({key})", "ALTER TABLE t REPLICA IDENTITY FULL")
    db("INSERT INTO t SELECT generate_series(1, 500000)", "ANALYZE t")
    served = Served(pipe, max_rows_per_second=500)
    served.wait_until("loading")
    wait_until(lambda: states(served) == {"public.t": "loading"}, "the table is loading")
    served.ask("/pause", "POST")
    assert served.status()["health"]["state"] in ("pausing", "paused")
    served.wait_until("paused")
    loaded = served.metrics()['tidegate_snapshot_rows_total{pipeline="tidegate"}']
    time.sleep(2)
    assert served.metrics()['tidegate_snapshot_rows_total{pipeline="tidegate"}'] == loaded < 30000
    assert states(served) == {"public.t": "paused"}

    served.ask("/resume", "POST")
    answers = []
    wait_until(lambda: answers.append(served.ask("/healthz")) or "loading" in answers[-1][1], "it goes on", pause=0.005)
    assert {code for code, _ in answers} == {200}


def test_the_banner_counts_skipped_tables_and_each_keeps_its_reason(db, pipe):
    db(*(f"CREATE TABLE keyless_{number} (v text)" for number in range(300)))
    pipe.drain()
    status = pipe.run("status")
    assert status["health"]["message"].startswith("300 tables are skipped; the others have every change")
    listed = status["last_window"]["report"]["skipped_tables"]
    assert len(listed) == 300 and all("key" in table["reason"] for table in listed)
