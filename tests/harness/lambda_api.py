"""Lambda's Runtime API, with real deadlines, driving the real function."""

import json
import queue
import subprocess
import time
import uuid
import zipfile

from harness.binary import BINARIES, BUILD
from harness.loopback import LoopbackServer, QuietHandler
from servers import HOST

SCHEDULED_EVENT = {
    "version": "0",
    "id": "53dc4d37-cffa-4f76-80c9-8b7d4a4d2eaa",
    "detail-type": "Scheduled Event",
    "source": "aws.events",
    "account": "123456789012",
    "time": "2026-01-01T00:00:00Z",
    "region": "us-east-1",
    "resources": ["arn:aws:events:us-east-1:123456789012:rule/tidegate"],
    "detail": {},
}


def variables(pipeline):
    return pipeline.environment | {f"TIDEGATE_{name.upper()}": str(value) for name, value in pipeline.options.items()}


def unzipped(function, folder):
    """The program in the zip that cargo-lambda built last."""
    program = folder / function
    with zipfile.ZipFile(BUILD / "lambda" / function / "bootstrap.zip") as archive:
        program.write_bytes(archive.read("bootstrap"))
    program.chmod(0o755)
    return program


class Lambda(LoopbackServer):
    """One execution environment, which stays warm between invocations."""

    def __init__(self, pipeline, function="drain", megabytes=512, **streams):
        super().__init__(RuntimeApi)
        self.events, self.results = queue.Queue(), queue.Queue()
        environment = variables(pipeline) | {
            "AWS_LAMBDA_RUNTIME_API": f"{HOST}:{self.port}",
            "AWS_LAMBDA_FUNCTION_NAME": str(function),
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(megabytes),
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        }
        self.process = subprocess.Popen([BINARIES / function], env=environment, cwd=pipeline.folder, **streams)

    def invoke(self, event=SCHEDULED_EVENT, timeout=60):
        """Like Lambda, gives up at the deadline."""
        self.start(event, timeout)
        try:
            return self.results.get(timeout=timeout)
        except queue.Empty:
            raise AssertionError("the function outlived its deadline") from None

    def start(self, event=SCHEDULED_EVENT, timeout=60):
        """Invokes it, and leaves the answer in `results`."""
        self.events.put((event, time.time() + timeout))

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.events.put(({}, 0))
        self.close()


class RuntimeApi(QuietHandler):
    def do_GET(self):
        event, deadline = self.server.events.get()
        headers = {
            "Lambda-Runtime-Aws-Request-Id": str(uuid.uuid4()),
            "Lambda-Runtime-Deadline-Ms": str(int(deadline * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:123456789012:function:tidegate",
        }
        self.reply(200, json.dumps(event).encode(), headers.items())

    def do_POST(self):
        self.server.results.put(json.loads(self.body()))
        self.reply(202)
