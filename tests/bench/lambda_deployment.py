"""The zips as on Lambda: the templates' sizes, a share of a core, TLS, and an S3 that is 30 ms away."""

import contextlib
import json
import queue
import signal
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import certifi

from backlog import Backlog
from harness.aws_proxy import AwsProxy
from harness.binary import Pipeline
from harness.certificates import Authority
from harness.lambda_api import Lambda, unzipped
from harness.templates import Stack
from measure import Bench, peak_kb
from servers import HOST, Aws, aws_environment, wait_until
from slow_s3 import DELAY

MEGABYTES = {name: found["memory_size"] for name, found in Stack(source_url="postgres://").functions().items()}
MEGABYTES_OF_A_CORE = 1769
TIMEOUT = 900
WINDOW, LOOK = {"window": "55s"}, {"step": "take_over"}
# How often a function's use of CPU and memory is looked at, and how much unused CPU it may save up.
TICK, LONGEST_BURST = 0.005, 0.02


class Function:
    """A warm environment. It is stopped when it has used its share of a core, and killed past its memory."""

    def __init__(self, environment: Any, megabytes: int) -> None:
        self.environment, self.megabytes, self.peak_mb = environment, megabytes, 0.0
        self.share = megabytes / MEGABYTES_OF_A_CORE

    def cpu_seconds(self) -> float:
        # Linux's clock of another process, as clock_getcpuclockid gives it.
        return time.clock_gettime(~self.environment.process.pid << 3 | 2)

    def invoke(self, event: dict[str, Any]) -> dict[str, Any]:
        process, allowance = self.environment.process, 0.0
        then, used = time.monotonic(), self.cpu_seconds()
        self.environment.start(event, TIMEOUT)
        while self.peak_mb <= self.megabytes:
            with contextlib.suppress(queue.Empty):
                answer: dict[str, Any] = self.environment.results.get(timeout=TICK)
                process.send_signal(signal.SIGCONT)
                # Lambda would have made it wait for what it owes.
                time.sleep(max(0, self.cpu_seconds() - used - allowance) / self.share)
                return answer
            now, cpu = time.monotonic(), self.cpu_seconds()
            allowance = min(allowance + (now - then) * self.share - (cpu - used), LONGEST_BURST)
            then, used = now, cpu
            process.send_signal(signal.SIGSTOP if allowance < 0 else signal.SIGCONT)
            self.peak_mb = peak_kb(process.pid) / 1024
        process.kill()
        return {"errorType": "Runtime.OutOfMemory"}


class Deployment:
    """A pipeline with S3, DynamoDB and Glue behind a proxy that counts requests."""

    def __init__(self, bench: Bench, name: str, cleanup: contextlib.ExitStack) -> None:
        self.name, self.cleanup, self.folder = name, cleanup, bench.folder / name
        self.aws = cleanup.enter_context(Aws(self.folder))
        self.aws.client("s3").create_bucket(Bucket=name)
        self.authority = Authority(self.folder / "authority.pem")
        self.certificate = self.authority.issue(self.folder / "server", HOST)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.certificate)
        self.proxy = cleanup.enter_context(contextlib.closing(AwsProxy(self.aws.port, tls)))
        self.proxy.before = lambda request: time.sleep(DELAY * (request.service == "s3"))
        self.log = cleanup.enter_context((self.folder / "functions.log").open("ab"))
        self.programs = {binary: unzipped(binary, self.folder) for binary in ("drain", "compact")}
        # A function reads the system's roots too, which takes time.
        roots = self.folder / "roots.pem"
        roots.write_bytes(Path(certifi.where()).read_bytes() + self.authority.path.read_bytes())
        environment = {"AWS_ENDPOINT_URL": f"https://{HOST}:{self.proxy.port}", "SSL_CERT_FILE": str(roots)}
        addresses = {"target": f"s3://{name}/lake", "checkpoint": f"dynamodb://{name}", "catalog": f"glue://{name}"}
        # Windows run here without their waits, so a freshness in minutes would mean nothing.
        addresses["freshness"] = "off"
        self.pipeline = Pipeline(self.folder, aws_environment(self.proxy.port) | environment, **addresses)

    def capture(self, backlog: Backlog) -> None:
        """Switches the server's TLS on, and makes it the source."""
        for setting, file in zip(("ssl_cert_file", "ssl_key_file"), self.certificate, strict=True):
            backlog.server.give(file)
            backlog.sql.execute(f"ALTER SYSTEM SET {setting} = '{file}'")
        backlog.sql.execute("ALTER SYSTEM SET ssl = on")
        backlog.sql.execute("SELECT pg_reload_conf()")
        wait_until(lambda: backlog.sql.execute("SHOW ssl").fetchall() == [("on",)], "Postgres offers TLS")
        self.pipeline = self.pipeline.but(source=f"{backlog.url}?slot={self.name}", source_ca=self.authority.path)
        self.cleanup.callback(backlog.sql.execute, "SELECT pg_drop_replication_slot(%s)", [self.name])

    def delivered(self) -> int:
        """Changes and loaded rows since set-up, as the checkpoint counts them."""
        key = {"pipeline": {"S": "tidegate"}, "item": {"S": "checkpoint"}}
        body = self.aws.client("dynamodb").get_item(TableName=self.name, Key=key)["Item"]["body"]["S"]
        return int(sum(json.loads(body)["activity"]["totals"][2:]))

    def start(self, name: str, **options: object) -> Function:
        program = self.programs["compact" if name == "compact" else "drain"]
        started = Lambda(self.pipeline.but(**options), program, MEGABYTES[name], stdout=self.log, stderr=self.log)
        return Function(self.cleanup.enter_context(started), MEGABYTES[name])


@contextlib.contextmanager
def deployed(bench: Bench, name: str, tables: str) -> Iterator[tuple[Backlog, Deployment]]:
    with Backlog(bench, tables) as backlog, contextlib.ExitStack() as cleanup:
        deployment = Deployment(bench, name, cleanup)
        deployment.capture(backlog)
        yield backlog, deployment


def catch_up(function: Function) -> None:
    """Runs windows back to back. The first ones of many tables may run out of time while they fill Glue."""
    while (report := function.invoke(WINDOW)).get("status") != "caught_up":
        assert "errorType" not in report or "out of time while updating glue" in str(report), report
