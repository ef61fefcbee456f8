"""A commit to an S3 that is 30 ms away. moto would spend longer on each request than that, so this is a bare one."""

import contextlib
import hashlib
import io
import statistics
import time
from collections import Counter
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

import pyarrow.parquet

from backlog import COLUMNS, Backlog, orders
from harness.loopback import LoopbackServer, QuietHandler
from measure import Bench, Cost
from servers import aws_environment

DELAY = 0.030
TABLES, ROWS = 100, 100
OBJECTS: dict[str, bytes] = {}
REQUESTS: Counter[str] = Counter()
# When each request that changes something came, and when it was answered.
WRITES: list[tuple[float, float]] = []


def version(path: str) -> str | None:
    return f'"{hashlib.md5(OBJECTS[path][: 1 << 20]).hexdigest()}"' if path in OBJECTS else None


class Handler(QuietHandler):  # type: ignore[misc]
    delay = DELAY

    def serve(self) -> None:
        came, body = time.monotonic(), self.body()
        REQUESTS["LIST" if "list-type" in self.path else self.command] += 1
        time.sleep(self.delay)
        path = unquote(urlsplit(self.path).path)
        status, answer = self.act(path, body)
        if self.command != "GET":
            WRITES.append((came, time.monotonic()))
        self.reply(status, answer, [("ETag", version(path) or "")])

    do_GET = do_PUT = do_POST = serve

    def act(self, path: str, body: bytes) -> tuple[int, bytes]:
        if prefix := parse_qs(urlsplit(self.path).query).get("prefix"):
            keys = {path.removeprefix("/bucket/"): len(content) for path, content in list(OBJECTS.items())}
            inside = [key for key in keys if key.rpartition("/")[0] + "/" == prefix[0]]
            listed = "".join(f"<Contents><Key>{key}</Key><Size>{keys[key]}</Size></Contents>" for key in inside)
            return 200, f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        if self.command == "GET" and path not in OBJECTS:
            return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        if self.command == "GET":
            first, last = map(int, self.headers.get("Range", f"bytes=0-{1 << 40}").removeprefix("bytes=").split("-"))
            return 200, OBJECTS[path][first : last + 1]
        if self.command == "POST":
            for key in ElementTree.fromstring(body).iterfind(".//{*}Key"):
                OBJECTS.pop(f"/bucket/{key.text}", None)
            return 200, b"<DeleteResult></DeleteResult>"
        if source := self.headers["x-amz-copy-source"]:
            OBJECTS[path] = OBJECTS[f"/{unquote(source)}"]
            return 200, b"<CopyObjectResult></CopyObjectResult>"
        if self.headers["If-Match"] not in (None, version(path)) or self.headers["If-None-Match"] and path in OBJECTS:
            return 412, b"<Error><Code>PreconditionFailed</Code></Error>"
        OBJECTS[path] = body
        return 200, b""


class PromptHandler(Handler):
    delay = 0


def commit(bench: Bench) -> None:
    tables = [f"orders_{number}" for number in range(TABLES)]
    with (
        Backlog(bench, ";".join(f"CREATE TABLE {table} {COLUMNS}" for table in tables)) as backlog,
        contextlib.closing(LoopbackServer(Handler)) as s3,
    ):
        drain, commits = backlog.tidegate("s3", "drain", "--target", "s3://bucket/lake"), list[float]()
        bench.measure(drain, environment=aws_environment(s3.port))

        def window() -> Cost:
            backlog.write([orders(table, len(commits) * ROWS, ROWS) for table in tables])
            WRITES.clear()
            cost = bench.measure(drain, environment=aws_environment(s3.port))
            commits.append(max(answered for _, answered in WRITES) - min(came for came, _ in WRITES))
            deltas = [io.BytesIO(content) for path, content in OBJECTS.items() if "/deltas/" in path]
            assert sum(pyarrow.parquet.read_metadata(file).num_rows for file in deltas) == len(commits) * TABLES * ROWS
            return cost

        title = f"A window in which {TABLES} tables change, with {DELAY * 1000:.0f} ms added to each request to S3"
        costs = bench.compare(title, {"tidegate to S3": window}, bench.runs * 3)
    seconds = statistics.median(commits)
    print(f"  Its commit, from the first write to the answer to the last: {seconds:.3f} s, {len(WRITES)} writes")
    bench.at_most("a commit to S3, s", seconds, 1)
    bench.judge_memory("100 tables", costs)
