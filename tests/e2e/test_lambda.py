"""The Lambda function, through the Runtime API."""

import threading

from harness.binary import lsn
from harness.lake import query
from harness.lambda_api import SCHEDULED_EVENT, Lambda
from servers import wait_until


def test_the_function_returns_before_its_deadline_under_an_endless_backlog(db, cloud, s3_lake):
    stop = threading.Event()
    db("CREATE SEQUENCE ids")
    batch = "INSERT INTO t SELECT nextval('ids'), 'x' FROM generate_series(1, 2000)"

    def write(connection):
        while not stop.wait(0.02):
            connection.execute(batch)

    with Lambda(cloud) as function:
        assert function.invoke()["status"] == "caught_up"
        db(*[batch] * 500)
        writer = threading.Thread(target=write, args=[db.connect()])
        writer.start()
        try:
            reports = [function.invoke(timeout=4) for _ in range(3)]
        finally:
            stop.set()
            writer.join()
    assert [report.get("status") for report in reports] == ["more"] * 3, reports
    assert all(report["changes"] > 0 and report["lag"]["bytes"] > 0 for report in reports)
    assert lsn(reports[0]["position"]) < lsn(reports[1]["position"]) < lsn(reports[2]["position"])
    total = sum(report["changes"] for report in reports)
    assert query("SELECT count(*), max(id), bool_and(id = __seq) FROM files", s3_lake.delta_files()) == [
        (total, total, True)
    ]


def test_a_target_that_hangs_leaves_the_slot_free_for_the_next_invocation(db, cloud, s3_lake, proxy):
    with Lambda(cloud) as function:
        function.invoke()
        db("INSERT INTO t VALUES (1)")
        release = threading.Event()
        proxy.before = lambda request: release.wait() and 503 if request.service == "s3" and request.is_write else None
        failure = function.invoke(timeout=4)
        assert "ran out of time while committing to s3://" in failure["errorMessage"]
        connected = "SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'tidegate%'"
        wait_until(lambda: not db(connected), "the warm function has no connection left")
        release.set()
        proxy.behave()
        assert function.invoke()["changes"] == 1
    assert s3_lake.changes() == [("I", 1)]


def test_an_event_names_the_pipeline_whose_file_is_on_s3(db, cloud, s3, s3_lake, name):
    s3.put_object(Bucket=name, Key="conf/shop.yml", Body=f"source: {db.url()}\nlinger: 1h\n")
    cloud.options.pop("source")
    with Lambda(cloud.but(config=f"s3://{name}/conf/{{id}}.yml")) as function:
        report = function.invoke({"pipeline": "shop", "window": "4s"})
        assert (report["pipeline"], report["status"]) == ("shop", "caught_up")
        failure = function.invoke(SCHEDULED_EVENT | {"detail": {"pipeline": "other"}})
    assert failure["errorType"] == "ConfigurationError" and "conf/other.yml" in failure["errorMessage"]
