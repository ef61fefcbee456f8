"""Iceberg's Java library as another engine that reads and maintains a table. One JVM serves all the tests."""

import json
import subprocess
import threading
from decimal import Decimal
from pathlib import Path

from servers import PLAIN_FILE_IO, compiled_java

SOURCES = [Path(__file__).with_name(f"{name}.java") for name in ("IcebergEngine", "IcebergRewrite", "ReadIceberg")]


class JavaError(Exception):
    """With Java's stack trace."""


class JavaEngine:
    """A table is a folder, a metadata file (which can only be read), or (REST URL, warehouse, namespace, name).

    What changes a table returns the id of the snapshot that is current afterwards.
    """

    def __init__(self, folder, aws):
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder / "log"
        self.command = compiled_java("iceberg-java", [*SOURCES, PLAIN_FILE_IO], f"http://{aws.address}")
        self.lock, self.rewriting = threading.Lock(), threading.Lock()
        self.process = None

    def rows(self, table, snapshot_id=None):
        """Values are as ReadIceberg.java gives them."""
        return self.ask("rows", table=table, snapshot=snapshot_id)

    def rewrite(self, table, codec="zstd", meanwhile=lambda: None):
        """Compacts it. `meanwhile` runs after the reading and before the commit. None if that meets a conflict."""
        with self.rewriting:
            self.ask("prepare_rewrite", table=table, codec=codec)
            meanwhile()
            return self.ask("commit_rewrite")

    def expire(self, table):
        """Every snapshot but the current one, with the files that only they name."""
        return self.ask("expire", table=table)

    def delete_all(self, table):
        return self.ask("delete_all", table=table)

    def roll_back(self, table, snapshot_id):
        return self.ask("roll_back", table=table, snapshot=snapshot_id)

    def ask(self, action, **details):
        request = json.dumps({"action": action, **details}, default=str)
        with self.lock:
            if not self.process:
                with self.log.open("ab") as log:
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                    self.process = subprocess.Popen(self.command, **pipes, encoding="utf-8")
            try:
                print(request, file=self.process.stdin, flush=True)
                if not (line := self.process.stdout.readline()):
                    raise JavaError(f"the JVM has ended:\n{self.log.read_text()[-4000:]}")
            except BaseException:
                # After a test's timeout, the next test would get this one's answer.
                self.close()
                raise
        answer = json.loads(line, parse_float=Decimal)
        if "error" in answer:
            raise JavaError(answer["error"])
        return answer["answer"]

    def close(self):
        if process := self.process:
            self.process = None
            process.kill()
            process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
