"""The drain function's CloudWatch metrics."""

import json
import re

import pytest

from harness.binary import PROJECT
from harness.lake import tamper
from harness.lambda_api import Lambda
from harness.templates import Stack

MEGABYTES_OF_WAL = "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(100, 20100) n"


@pytest.fixture
def invoke(capfd):
    """Returns an invocation's answer, and the metrics that its one line declares."""

    def call(pipeline, event=None):
        with Lambda(pipeline) as function:
            answer = function.invoke(event or {})
        printed = capfd.readouterr()
        assert "postgres:postgres" not in printed.out + printed.err
        if not printed.out:
            return answer, None
        line = json.loads(printed.out)
        (directive,) = line["_aws"]["CloudWatchMetrics"]
        assert (directive["Namespace"], directive["Dimensions"]) == ("tidegate", [["Pipeline"]])
        assert line["Pipeline"] == (event or {}).get("pipeline", "tidegate") and line["_aws"]["Timestamp"] > 1e12
        return answer, {metric["Name"]: line[metric["Name"]] for metric in directive["Metrics"]}

    return call


def test_every_metric_that_the_templates_use_is_written(db, cloud, s3_lake, mongo, invoke):
    db("INSERT INTO t VALUES (1)")
    assert invoke(cloud)[1]["SnapshotRows"] == 1
    db("INSERT INTO t VALUES (2), (3)")
    of_postgres = invoke(cloud)[1]
    assert of_postgres.pop("RetainedWalBytes") > 0
    assert of_postgres == {"Failures": 0, "Changes": 2, "SnapshotRows": 0, "LagSeconds": 0, "StaleTables": 0}
    documents = cloud.but(source=mongo.url(), target="other")
    documents.options.pop("catalog")
    of_mongo = invoke(documents, {"pipeline": "documents"})[1]
    assert of_mongo.keys() - of_postgres.keys() == {"OplogSecondsLeft"} and of_mongo["OplogSecondsLeft"] > 0

    db("CREATE TABLE u (id int PRIMARY KEY)")
    invoke(cloud)
    migration = db.begin("LOCK u")
    tamper(s3_lake.base_files()[0], lambda rows: [])
    path = s3_lake.entry()["base_files"][0]
    s3_lake.s3.upload_file(s3_lake.root / path, s3_lake.bucket, s3_lake.prefix + path)
    troubled = invoke(cloud.but(audit="1d"))[1]
    migration.close()
    assert (troubled["HeldTables"], troubled["AuditDifferences"]) == (1, 1)

    alarms = {p["MetricName"] for _, p in Stack(source_url=db.url()).resources() if p.get("Namespace") == "tidegate"}
    charted = set(re.findall(r'MetricName=\\"(\w+)', (PROJECT / "infra/template.yaml").read_text()))
    assert alarms and alarms <= charted == {*troubled, *of_mongo}


def test_a_paused_pipeline_reports_the_wal_that_piles_up(db, cloud, invoke):
    invoke(cloud)
    cloud.run("pause")
    db(MEGABYTES_OF_WAL)
    report, metrics = invoke(cloud)
    assert (report["status"], metrics["Failures"]) == ("paused", 0)
    assert metrics["RetainedWalBytes"] > 1_000_000 and metrics["LagSeconds"] > 0
    assert cloud.run("status", source=None)["retained_wal_bytes"] == metrics["RetainedWalBytes"]


@pytest.mark.parametrize("broken", ["s3", "dynamodb", "configuration", "event"])
def test_a_failing_pipeline_reports_it_and_the_wal_that_piles_up(db, cloud, proxy, invoke, broken):
    invoke(cloud, {"pipeline": "shop"})
    db(MEGABYTES_OF_WAL)
    proxy.before = lambda request: 403 if request.service == broken else None
    pipeline = cloud.but(linger="soon") if broken == "configuration" else cloud
    answer, metrics = invoke(pipeline, {"pipeline": "shop", "command": "dance" if broken == "event" else "drain"})
    assert "errorType" in answer and (metrics["Failures"], metrics["Changes"]) == (1, 0)
    assert metrics["RetainedWalBytes"] > 1_000_000
    assert "LagSeconds" not in metrics if broken == "dynamodb" else metrics["LagSeconds"] > 0


def test_what_a_failing_window_committed_is_counted(db, cloud, proxy, invoke):
    invoke(cloud)
    db("ALTER TABLE t ADD more int", "INSERT INTO t VALUES (1), (2)")
    proxy.before = lambda request: 403 if request.service == "glue" else None
    metrics = invoke(cloud)[1]
    assert (metrics["Failures"], metrics["Changes"]) == (1, 2)


def test_a_busy_invocation_counts_as_heard_from_and_a_paused_table_as_stale(db, cloud, invoke):
    invoke(cloud)
    cloud.run("pause", "t")
    assert invoke(cloud)[1]["StaleTables"] == 1
    cloud.spawn("run", listen="off")
    db.wait_until_streaming()
    report, metrics = invoke(cloud)
    assert (report["status"], metrics["Failures"], metrics["StaleTables"]) == ("busy", 0, 1)


def test_metrics_can_be_turned_off_and_the_doctor_writes_none(db, cloud, invoke):
    assert invoke(cloud, {"command": "doctor"})[1] is None
    assert invoke(cloud.but(metrics="false"))[1] is None
    answer, metrics = invoke(cloud.but(metrics="false", linger="soon"))
    assert (answer["errorType"], metrics) == ("ConfigurationError", None)
