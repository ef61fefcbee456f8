"""What `run` serves, and where."""

import contextlib
import socket
from datetime import datetime

import pytest

from harness.database import Database
from harness.served import Served
from servers import HOST, wait_until

PIPELINE = '{pipeline="tidegate"}'


def test_metrics_and_the_checkpoint_follow_a_run_that_never_ends_its_window(db, pipe, tidegate):
    db('CREATE TABLE "a\\b\nc" (id int PRIMARY KEY)', "INSERT INTO t VALUES (1)")
    served = Served(pipe)
    served.wait_until("healthy")
    db("INSERT INTO t VALUES (2), (3)")
    wait_until(lambda: served.metrics()[f"tidegate_changes_total{PIPELINE}"] == 2, "the changes are counted")
    metrics = served.metrics()
    assert metrics[f"tidegate_healthy{PIPELINE}"] == metrics[f"tidegate_snapshot_rows_total{PIPELINE}"] == 1
    assert metrics[f"tidegate_retained_wal_bytes{PIPELINE}"] >= metrics[f"tidegate_lag_bytes{PIPELINE}"] >= 0
    status = tidegate.run("status")
    assert status["tables"][1]["recent_changes"][0]["changes"] == status["last_window"]["report"]["changes"] == 2

    pipe.run("pause", "a*")
    state = r'tidegate_table_state{pipeline="tidegate",table="public.a\\b\nc",state="paused"}'
    assert served.metrics()[state] == 1
    served.wait_until("degraded")


@pytest.mark.parametrize("source", ["db", "mongo"])
def test_an_idle_run_keeps_its_lag_from_growing(request, tidegate, source):
    served = Served(tidegate.but(source=request.getfixturevalue(source).url(), target="lake"))
    served.wait_until("healthy")

    def current_as_of():
        status = served.status()
        return datetime.fromisoformat(status["read_at"]).timestamp() - status["lag"]["seconds"]

    first = current_as_of()
    wait_until(lambda: current_as_of() > first + 5, "a later report moves it on")
    served.stop()


def test_healthz_fails_while_the_source_is_down_and_no_password_shows(own_postgres, tidegate):
    server = own_postgres()
    server.start()
    db = Database(server, "app")
    db("CREATE TABLE t (id int PRIMARY KEY)", "CREATE ROLE cdc LOGIN SUPERUSER PASSWORD 'hunter2'")
    served = Served(tidegate.but(source=db.url("cdc:hunter2"), target="lake"))
    served.wait_until("healthy")
    assert served.ask("/healthz")[0] == 200
    server.stop()
    served.wait_until("failing")
    said = [served.ask(path) for path in ("/healthz", "/", "/status.json", "/metrics")]
    assert [code for code, _ in said] == [503, 200, 200, 200] and served.metrics()[f"tidegate_healthy{PIPELINE}"] == 0
    server.start()
    served.wait_until("healthy")
    assert served.status()["recent_errors"] and "hunter2" not in f"{said}{served.stop()}"


def test_healthz_fails_while_the_checkpoint_or_the_target_is_down(db, cloud, proxy):
    served = Served(cloud)
    served.wait_until("healthy")
    for service in ("dynamodb", "s3"):
        proxy.before = lambda request, service=service: 503 if request.service == service else None
        db("INSERT INTO t SELECT count(*) FROM t")
        wait_until(lambda: served.ask("/healthz")[0] == 503, f"{service} is missed")
        proxy.behave()
        served.wait_until("healthy")


def test_only_this_origin_may_pause(db, pipe):
    served = Served(pipe)
    served.wait_until("healthy")
    own, rebound = f"{HOST}:{served.port}", f"rebound.test:{served.port}"
    foreign = [
        {"Origin": "http://elsewhere.test"},
        {"Origin": "null"},
        {"Origin": f"http://{HOST}:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Host": rebound, "Origin": f"http://{rebound}"},
    ]
    assert [served.ask("/pause", "POST", **headers)[0] for headers in foreign] == [403] * len(foreign)
    assert [served.ask("/status.json", Host=rebound)[0], served.ask("/pause")[0], served.ask("/x")[0]] == [
        403,
        405,
        404,
    ]
    assert not served.status()["paused"]

    assert served.ask("/pause", "POST", Origin=f"http://{own}")[0] == 200
    assert served.ask("/healthz")[0] == 200 and served.status()["paused"]
    assert served.ask("/resume", "POST", Host=f"localhost:{served.port}")[0] == 200
    served.wait_until("healthy")


def test_a_taken_address_stops_a_run_only_if_it_was_asked_for(db, pipe, lake):
    with socket.create_server((HOST, 0)) as taken:
        address = f"{HOST}:{taken.getsockname()[1]}"
        assert f"cannot listen on {address}" in pipe.refused("run", listen=address)
    assert "such as 127.0.0.1:9464" in pipe.refused("run", listen="everywhere", code=2)
    assert not db("SELECT FROM pg_replication_slots WHERE slot_name = 's'")

    # If this fails, another test's `run` has the address, which does as well.
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            held.enter_context(socket.create_server((HOST, 9464)))
        pipe.spawn("run", flush_interval="10ms")
        db.wait_until_streaming()
        db("INSERT INTO t VALUES (1)")
        wait_until(lambda: lake.changes() == [("I", 1)], "the change arrives")
