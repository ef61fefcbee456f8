"""The manual's own commands and the trial script, through the real SAM CLI, up to a stand-in for CloudFormation."""

import re
import shlex
import subprocess
import sys
import threading

import pytest

from harness.binary import PROJECT
from harness.cloudformation import CloudFormation
from harness.deployment import Deployment
from harness.iam import arn
from harness.lambda_service import LambdaService
from harness.templates import Governance, Perimeter, Stack, copy_infra

TEMPLATES = {"template": Stack, "governance": Governance, "perimeter": Perimeter}
VARIABLES = {
    "SECRET": arn("secretsmanager", "secret:rds!db-1-AbCdEf"),
    "LOGIN": arn("secretsmanager", "secret:catalog-AbCdEf"),
    "LAKE": "s3://ours/lake",
    "VPC": "vpc-0a",
    "SUBNETS": "subnet-0a,subnet-0b",
    "GROUP": "sg-0a",
    "ROUTES": "rtb-0a",
}


def commands_of_the_manual():
    pages = "\n".join(page.read_text() for page in sorted((PROJECT / "docs").glob("*.md")))
    return [" ".join(found.split("\\\n")) for found in re.findall(r"(?m)^ *(sam deploy(?:.*\\\n)*.*)", pages)]


COMMANDS = commands_of_the_manual()
FIRST = next(command for command in COMMANDS if "infra/template.yaml" in command)


@pytest.fixture
def cloudformation(aws, tmp_path):
    copy_infra(tmp_path)
    with CloudFormation(aws, tmp_path) as service:
        yield service


def type_in(command, cloudformation, folder):
    cloudformation.template = TEMPLATES[re.search(r"infra/(\w+)\.yaml", command)[1]]
    environment = cloudformation.environment | VARIABLES
    return subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", COMMANDS, ids=range(len(COMMANDS)))
def test_the_manuals_commands_deliver_the_parameters_that_were_typed(cloudformation, tmp_path, command):
    done = type_in(command, cloudformation, tmp_path)
    assert done.returncode == 0 and cloudformation.stacks, done.stdout + done.stderr
    words = shlex.split(re.sub(r"\$([A-Z]+)", lambda found: VARIABLES[found[1]], command))
    typed = [word.partition("=") for word in words[words.index("--parameter-overrides") + 1 :]]
    assert cloudformation.parameters == {name: value.strip('"') for name, _, value in typed}


def test_the_manual_shows_each_kind_of_value_that_can_be_cut():
    assert all(any(part in command for command in COMMANDS) for part in ("Columns=", "Options=", "rate(", "cron("))


@pytest.mark.parametrize(
    "cut",
    [
        'Columns="public.users.ssn=exclude public.users.email=hash"',
        'Columns="[public.users.ssn=exclude, public.users.email=hash]"',
        'Options="{linger: 1s, exclude: secrets}"',
        'Tables="orders, users"',
        'Freshness="5 minutes"',
        'DrainSchedule="rate(5 minutes)"',
    ],
)
def test_a_value_that_the_sam_cli_has_cut_is_not_deployed(cloudformation, tmp_path, cut):
    done = type_in(f"{FIRST} {cut}", cloudformation, tmp_path)
    name, _, value = cut.partition("=")
    assert cloudformation.parameters[name] == value.strip('"').split()[0]
    assert done.returncode == 1 and f"{name} must" in done.stderr and not cloudformation.stacks


def test_an_empty_freshness_gets_through_the_sam_cli(cloudformation, tmp_path):
    done = type_in(f"""{FIRST} Freshness='""'""", cloudformation, tmp_path)
    assert done.returncode == 0 and cloudformation.parameters["Freshness"] == "", done.stderr


def test_the_trial_names_the_step_that_failed_and_removes_all_that_it_made(
    empty_db, cloudformation, aws, proxy, tidegate, s3, tmp_path
):
    """The local Athena answers every query with no rows, so that is the step."""
    deployments, stop = [], threading.Event()

    def schedule():
        while not stop.wait(0.5):
            deployments[0].invoke("drain", {})

    scheduler = threading.Thread(target=schedule)

    def create(stack):
        deployments.append(Deployment(stack, aws, proxy, tidegate))
        scheduler.start()

    def delete(_):
        assert [answer["Status"] for answer in deployments[0].tell_removals("Delete")] == ["SUCCESS"]
        stop.set()
        scheduler.join()

    cloudformation.create, cloudformation.delete = create, delete
    command = [sys.executable, tmp_path / "infra/try_on_aws.py", empty_db.server.url(empty_db.name), "--patience=60"]
    with LambdaService(lambda name, event: deployments[0].invoke(name.rpartition("-")[2], event)) as service:
        try:
            environment = cloudformation.environment | service.environment
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        finally:
            stop.set()
    name, *lines = done.stdout.splitlines()
    failed = [line for line in lines if not line.startswith("ok")]
    assert len(failed) == 1 and "FAILED  query the view through Athena: Athena gives []" in failed[0], done
    assert done.returncode == 1 and "postgres:postgres" not in done.stdout + done.stderr
    for left in ("pg_publication", "pg_stat_user_tables", "pg_replication_slots WHERE database = current_database()"):
        assert empty_db(f"SELECT 1 FROM {left}") == []
    assert name.split()[-1] not in str([s3.list_buckets(), aws.client("dynamodb").list_tables()])
