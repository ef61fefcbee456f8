"""That the pipeline's functions can work with what the templates give them."""

import json
import re
import threading

import pytest
from moto.stepfunctions.parser.asl.component.state.exec.state_task import lambda_eval_utils
from moto.stepfunctions.parser.models import StepFunctionsParserBackend

from harness.aws_proxy import Request
from harness.iam import ACCOUNT, REGION, arn
from harness.lake import S3Lake
from harness.templates import Stack, definition
from servers import wait_until

SECRET = arn("secretsmanager", "secret:shop-AbCdEf")


def test_the_roles_refuse_what_their_functions_have_no_need_of():
    roles = {
        name: function["role"] for name, function in Stack(bucket="b", source_secret_arn=SECRET).functions().items()
    }

    def allowed(method, path, target="", **body):
        request = Request(method, path, target, json.dumps(body).encode())
        return {name for name, role in roles.items() if not role.refusals([request])}

    assert allowed("PUT", "/b/lake/manifest.json?x-id=PutObject") == {"drain", "worker", "compact"}
    assert allowed("GET", "/b/other/file?x-id=GetObject") == set()
    assert allowed("POST", "/", "DynamoDB_20120810.Query", TableName="tidegate") == {"drain", "worker", "status"}
    assert allowed("POST", "/", "DynamoDB_20120810.UpdateItem", TableName="tidegate") == {"drain", "worker"}
    assert allowed("POST", "/", "DynamoDB_20120810.UpdateItem", TableName="other") == set()
    assert allowed("POST", "/", "AWSGlue.DeleteTable", DatabaseName="other", Name="t") == set()
    assert allowed("POST", "/", "secretsmanager.GetSecretValue", SecretId=SECRET) == {"drain", "worker"}


def test_windows_stay_within_their_role(db, deploy, glue, name):
    invoke, event = deploy(source_url=db.url()), {"pipeline": "tidegate", "window": "55s"}
    db("INSERT INTO t VALUES (1, 'a')", "CREATE TABLE gone (id int PRIMARY KEY)")
    assert invoke("drain", event)["snapshot_rows"] == 1
    db("ALTER TABLE t ADD more int", "INSERT INTO t VALUES (2, 'b', 3)", "DROP TABLE gone")
    assert invoke("drain", event)["changes"] == 1
    assert invoke("drain", event)["changes"] == 0
    assert "more" in str(glue.get_table(DatabaseName=name, Name="t__changes"))


def test_a_second_pipeline_reads_its_file_and_creates_its_catalog(db, deploy, s3, glue, name):
    invoke = deploy(pipelines=["a", "b"], config=f"s3://{name}/{{id}}.yml", bucket=name)
    s3.create_bucket(Bucket=name)
    file = f"source: {db.url()}\ntarget: s3://{name}/lake/b\ncatalog: glue://{name}__b\n"
    s3.put_object(Bucket=name, Key="b.yml", Body=file)
    assert invoke("drain", {"pipeline": "b"})["pipeline"] == "b"
    assert glue.get_tables(DatabaseName=f"{name}__b")["TableList"]


def test_the_secret_and_the_doctor_stay_within_the_role(db, deploy, aws, name):
    secret = aws.client("secretsmanager").create_secret(Name=name, SecretString=db.url())["ARN"]
    invoke = deploy(source_secret_arn=secret)
    assert "snapshot_rows" not in invoke("drain", {"command": "doctor"})
    assert invoke("drain", {})["status"] == "caught_up"


@pytest.mark.parametrize("catalog_updates", ["always", "compaction"])
def test_compaction_stays_within_its_role(db, deploy, proxy, glue, name, catalog_updates):
    keep = dict.fromkeys(["keep_replaced", "keep_changes", "keep_deleted"], "0s")
    invoke = deploy(source_url=db.url(), catalog_updates=catalog_updates, **keep)
    invoke("drain", {})
    for change in ("INSERT INTO t VALUES (1, 'a'), (2, 'b')", "DELETE FROM t WHERE id = 1"):
        db(change)
        invoke("drain", {})
        assert catalog_updates == "always" or "glue" not in {request.service for request in proxy.requests}
        invoke("compact", {"pipeline": "tidegate"})
        assert any(request.is_write for request in proxy.requests)
    assert {"t", "t__changes"} <= {table["Name"] for table in glue.get_tables(DatabaseName=name)["TableList"]}


@pytest.mark.parametrize(("catalog_updates", "folder"), [("always", "public.t/current"), ("never", "public.t")])
def test_the_iceberg_table_is_kept_within_the_roles(db, deploy, s3, glue, name, catalog_updates, folder):
    s3.create_bucket(Bucket=name)
    invoke = deploy(
        source_url=db.url(), bucket=name, catalog_updates=catalog_updates, freshness="0s", keep_replaced="0s"
    )
    invoke("drain", {})
    for change in ("INSERT INTO t VALUES (1, 'a'), (2, 'b')", "UPDATE t SET v = 'c' WHERE id = 1"):
        db(change)
        invoke("drain", {})
    assert s3.list_objects_v2(Bucket=name, Prefix=f"lake/{folder}/data/")["KeyCount"]
    invoke("compact", {"all": True})
    if catalog_updates == "always":
        table = glue.get_table(DatabaseName=name, Name="t__current")["Table"]
        assert table["Parameters"]["metadata_location"].startswith(f"s3://{name}/lake/{folder}/metadata/")


def test_the_status_page_stays_within_its_role(db, deploy):
    invoke = deploy(source_url=db.url())
    invoke("drain", {})
    request = {"version": "2.0", "rawPath": "/", "rawQueryString": "", "headers": {}}
    assert invoke("status", request | {"requestContext": {"http": {"method": "GET", "path": "/"}}})["statusCode"] == 200


@pytest.fixture
def execute(monkeypatch):
    """Runs the state machine in moto's interpreter, with `worker` answering for the function. Returns how it ended."""

    def run(worker, given):
        def invoke(parameters, **_):
            answer = worker(json.loads(parameters["Payload"]))
            return {"Payload": answer} | ({"FunctionError": "Unhandled"} if "errorType" in answer else {})

        monkeypatch.setattr(lambda_eval_utils, "_invoke_lambda_function", invoke)
        states = definition(Worker=arn("lambda", "function:worker"), Pipeline="tidegate", Concurrency=2)
        states["States"]["Wait"]["Seconds"] = 0
        hurried = re.sub(r'(?<="MaxDelaySeconds": )\d+', "1", json.dumps(states))
        service = StepFunctionsParserBackend(REGION, ACCOUNT)
        machine = service.create_state_machine("m", hurried, f"arn:aws:iam::{ACCOUNT}:role/scale-out")
        execution = service.start_execution(machine.arn, "e", json.dumps(given))
        wait_until(lambda: execution.status != "RUNNING", "the execution ends")
        return execution.status, execution.cause

    return run


def test_the_state_machine_repeats_an_item_until_it_is_done_and_plans_until_there_is_no_more(execute):
    plans, finishes = [[], ["short", "long", "failing"], []], [True, True, False]
    work = {
        "short": [{"done": True}],
        "long": [{"done": False}, {"done": False}, {"done": True}],
        "failing": [{"errorType": "WindowFailed"}, {"done": True}],
    }
    events = []

    def worker(event):
        events.append(event)
        if event["step"] == "plan":
            return {"pipeline": event["pipeline"], "items": [{"name": name} for name in plans.pop(0)]}
        return work[event["item"]["name"]].pop(0) if event["step"] == "work" else {"more": finishes.pop(0)}

    assert execute(worker, {"pipeline": "shop"}) == ("SUCCEEDED", None)
    assert [event["step"] for event in events] == ["plan", "finish", "plan", *["work"] * 6, "finish", "plan", "finish"]
    assert {event["pipeline"] for event in events} == {"shop"}


def test_the_state_machine_stops_at_a_configuration_error(execute):
    events = []
    status, cause = execute(lambda event: events.append(event) or {"errorType": "ConfigurationError"}, {})
    assert status == "FAILED" and "ConfigurationError" in cause
    assert events == [{"step": "plan", "pipeline": "tidegate"}]


def test_the_state_machine_drives_real_workers_within_their_role(db, deploy, execute):
    # With several workers, a table of 30 MB is loaded in ranges.
    invoke, lock, steps = deploy({"TIDEGATE_WORKERS": "2"}, source_url=db.url()), threading.Lock(), []
    db("INSERT INTO t SELECT n, repeat('x', 1500) FROM generate_series(1, 20000) n")

    def worker(event):
        with lock:
            steps.append(event["step"])
            try:
                return invoke("worker", event)
            except AssertionError as error:
                # The one error that is not retried.
                return {"errorType": "ConfigurationError", "errorMessage": str(error)}

    assert execute(worker, {}) == ("SUCCEEDED", None)
    assert steps.count("work") >= 2


@pytest.mark.parametrize(
    "columns",
    [
        "[public.t.v=exclude,public.t.w=mask]",
        "[public.t.v=exclude, public.t.w=mask]",
        "public.t.v=exclude public.t.w=mask",
    ],
)
def test_every_column_rule_of_the_parameter_is_applied(db, deploy, s3, name, tmp_path, columns):
    s3.create_bucket(Bucket=name)
    db("ALTER TABLE t ADD w text", "INSERT INTO t VALUES (1, 'secret', 'secret')")
    deploy(source_url=db.url(), bucket=name, columns=columns).fire("drain")
    (row,) = S3Lake(tmp_path / "fetched", s3, name, "lake/").current()
    assert len(row) == 2 and "secret" not in row


def test_one_parameter_passes_any_option_to_each_function(db, deploy, glue, name):
    db("INSERT INTO t VALUES (1)", "CREATE TABLE other AS TABLE t", "ALTER TABLE other ADD PRIMARY KEY (id)")
    options = f'{{linger: 1s, adopt: true, snapshot: {{other: never}}, tables: [t, other], catalog: "glue://{name}"}}'
    deployment = deploy(source_url=db.url(), tables="missing", options=options)
    report = deployment.fire("drain")
    assert report["snapshot_rows"] == 1 and report["elapsed_ms"] >= 1000
    assert deployment.fire("compact")["status"] == "caught_up"
    deployment.variables["TIDEGATE_OPTIONS"] = "{lingr: 1s}"
    assert "TIDEGATE_OPTIONS: unknown key `lingr`" in deployment.invoke("drain", {})["errorMessage"]


def test_debeziums_properties_pass_through_it_too(db, deploy, nats):
    db("INSERT INTO t VALUES (1)")
    options = json.dumps({"set": {"topic.prefix": nats.prefix}})
    assert (
        deploy(source_url=db.url(), target=nats.options["target"], options=options).fire("drain")["snapshot_rows"] == 1
    )
    assert [record.topic for record in nats.records()] == [f"{nats.prefix}.public.t"]
