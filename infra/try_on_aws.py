"""Deploys tidegate in your AWS account, checks that rows reach Athena, and removes all that it made.

It needs the SAM CLI, the functions' zips, credentials that may create roles, and a Postgres that both this machine and
the functions reach. There it creates, and later drops, one table, one slot and its publications.
"""

import argparse
import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boto3
import psycopg
from botocore.config import Config

TEMPLATE = Path(__file__).with_name("template.yaml")
ROWS_AFTER_WRITING = [["1", "changed"], ["3", "new"]]


class Failed(Exception):
    pass


class Trial:
    def __init__(self, source: str, parameters: list[str], patience: float) -> None:
        self.source, self.parameters, self.patience = source, parameters, patience
        self.name = f"tidegate-trial-{secrets.token_hex(3)}"
        self.table = self.name.replace("-", "_")
        self.outputs: dict[str, str] = {}
        self.secret = ""
        # What to undo, in the order in which it was done.
        self.removals: list[tuple[str, Callable[[], object]]] = []

    def steps(self) -> list[tuple[str, Callable[[], object]]]:
        return [
            ("create a table", self.create_table),
            ("store the source's URL", self.create_secret),
            ("deploy", self.deploy),
            ("run the doctor", self.run_doctor),
            ("wait for a scheduled window to load the table", lambda: self.wait_for("snapshot_rows", 2)),
            ("write", self.write),
            ("wait for a scheduled window to deliver the changes", lambda: self.wait_for("changes", 3)),
            ("verify", self.verify),
            ("query the view through Athena", lambda: self.query(self.table)),
            ("compact", lambda: self.invoke("compact", {"all": True})),
            ("query Iceberg through Athena", lambda: self.query(f"{self.table}__base")),
            ("query the current rows through Athena", lambda: self.query(f"{self.table}__current")),
        ]

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.source, autocommit=True, connect_timeout=15) as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def create_table(self) -> None:
        self.sql(f"CREATE TABLE {self.table} (id int PRIMARY KEY, v text)")
        self.removals.append(("drop the table", lambda: self.sql(f"DROP TABLE {self.table}")))
        self.sql(f"INSERT INTO {self.table} VALUES (1, 'old'), (2, 'old')")

    def create_secret(self) -> None:
        manager = boto3.client("secretsmanager")
        self.secret = manager.create_secret(Name=self.name, SecretString=self.source)["ARN"]
        options = {"SecretId": self.secret, "ForceDeleteWithoutRecovery": True}
        self.removals.append(("delete the secret", lambda: manager.delete_secret(**options)))

    def deploy(self) -> None:
        self.removals += [
            ("check that the slot is gone", self.check_slot_is_gone),
            ("delete the bucket, the checkpoints and the Glue database", self.delete_storage),
            ("delete the stack", self.delete_stack),
        ]
        own = [f"Pipelines={self.name}", f"SourceSecretArn={self.secret}", f"Tables={self.table}", "Freshness=0s"]
        command = ["sam", "deploy", "--language-extensions", "--template", str(TEMPLATE), "--stack-name", self.name]
        command += ["--resolve-s3", "--capabilities", "CAPABILITY_IAM", "--parameter-overrides", *self.parameters]
        if subprocess.run([*command, *own, "TeardownOnDelete=true"], stdout=sys.stderr).returncode:
            raise Failed("the SAM CLI says why, above")
        (stack,) = boto3.client("cloudformation").describe_stacks(StackName=self.name)["Stacks"]
        self.outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}

    def invoke(self, function: str, event: dict[str, object]) -> Any:
        client = boto3.client("lambda", config=Config(read_timeout=930, retries={"total_max_attempts": 1}))
        reply = client.invoke(FunctionName=f"{self.name}-{function}", Payload=json.dumps(event))
        answer = json.load(reply["Payload"])
        if "FunctionError" in reply:
            raise Failed(answer.get("errorMessage", answer))
        return answer

    def run_doctor(self) -> None:
        findings = self.invoke("drain", {"command": "doctor"})["findings"]
        if blockers := [f"{found['message']}. {found['fix']}" for found in findings if found["severity"] == "blocker"]:
            raise Failed("\n".join(blockers))

    def until(self, is_done: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + self.patience
        while not (done := is_done()) and time.monotonic() < deadline:
            time.sleep(min(5, self.patience / 50))
        return done

    def wait_for(self, counted: str, count: int) -> None:
        trouble = "no window has delivered it"

        def is_delivered() -> bool:
            nonlocal trouble
            try:
                status = self.invoke("drain", {"command": "status"})
            except Failed as failure:
                # There is no status before the first window.
                trouble = str(failure)
                return False
            trouble = (status["last_error"] or status["health"])["message"]
            return bool(sum(window[counted] for window in status["recent_windows"]) >= count)

        if not self.until(is_delivered):
            raise Failed(f"after {self.patience:.0f} s: {trouble}")

    def write(self) -> None:
        self.sql(
            f"UPDATE {self.table} SET v = 'changed' WHERE id = 1; DELETE FROM {self.table} WHERE id = 2;"
            f"INSERT INTO {self.table} VALUES (3, 'new')"
        )

    def verify(self) -> None:
        if (report := self.invoke("worker", {"command": "verify"}))["status"] != "equal":
            raise Failed(json.dumps(report))

    def query(self, table: str) -> None:
        athena, bucket = boto3.client("athena"), self.outputs["Lake"].split("/")[2]
        query = athena.start_query_execution(
            QueryString=f'SELECT id, v FROM "{table}" ORDER BY id',
            QueryExecutionContext={"Database": self.outputs["Catalog"].removeprefix("glue://")},
            ResultConfiguration={"OutputLocation": f"s3://{bucket}/athena/"},
        )["QueryExecutionId"]

        def status() -> Any:
            return athena.get_query_execution(QueryExecutionId=query)["QueryExecution"]["Status"]

        self.until(lambda: status()["State"] not in ("QUEUED", "RUNNING"))
        if (last := status())["State"] != "SUCCEEDED":
            raise Failed(last.get("StateChangeReason", last["State"]))
        rows = athena.get_query_results(QueryExecutionId=query)["ResultSet"]["Rows"][1:]
        if (found := [[cell.get("VarCharValue") for cell in row["Data"]] for row in rows]) != ROWS_AFTER_WRITING:
            raise Failed(f"Athena gives {found}, and the source has {ROWS_AFTER_WRITING}")

    def delete_stack(self) -> None:
        stacks = boto3.client("cloudformation")
        stacks.delete_stack(StackName=self.name)
        stacks.get_waiter("stack_delete_complete").wait(StackName=self.name)

    def delete_storage(self) -> None:
        """By the names that the template gives, because a stack that failed has no outputs."""
        tables, glue, s3 = boto3.client("dynamodb"), boto3.client("glue"), boto3.resource("s3")
        with contextlib.suppress(tables.exceptions.ResourceNotFoundException):
            tables.delete_table(TableName=self.name)
        with contextlib.suppress(glue.exceptions.EntityNotFoundException):
            glue.delete_database(Name=self.table)
        account = boto3.client("sts").get_caller_identity()["Account"]
        bucket = s3.Bucket(f"{self.name}-{account}-{tables.meta.region_name}")
        with contextlib.suppress(s3.meta.client.exceptions.NoSuchBucket):
            bucket.objects.delete()
            bucket.delete()

    def check_slot_is_gone(self) -> None:
        for (slot,) in self.sql(f"SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '{self.table}'"):
            raise Failed(f"it will fill the disk. Run SELECT pg_drop_replication_slot('{slot}')")


def passes(name: str, step: Callable[[], object]) -> bool:
    try:
        step()
    except (Exception, KeyboardInterrupt) as error:
        print(f"FAILED  {name}: {error}", flush=True)
        return False
    print(f"ok      {name}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="postgres://user:password@host/database")
    parser.add_argument("parameters", nargs="*", metavar="Parameter=value", help="more of the template's parameters")
    parser.add_argument("--patience", type=float, default=300, help="seconds to wait for a window or a query")
    arguments = parser.parse_args()
    if any(name in arguments.source for name in ("slot=", "publication=")):
        parser.error("leave slot= and publication= out of the source. The trial makes its own, and drops them")
    # boto3 does not read this one by itself.
    boto3.setup_default_session(region_name=os.environ.get("AWS_REGION"))
    trial = Trial(arguments.source, arguments.parameters, arguments.patience)
    print(f"The deployment's name is {trial.name}", flush=True)
    has_passed = all(passes(name, step) for name, step in trial.steps())
    removed = [passes(name, step) for name, step in reversed(trial.removals)]
    return 0 if has_passed and all(removed) else 1


if __name__ == "__main__":
    sys.exit(main())
