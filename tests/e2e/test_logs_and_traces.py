"""JSON logs, and OpenTelemetry traces as a collector gets them."""

import json
import socket

import pytest

from harness.lambda_api import Lambda
from harness.loopback import LoopbackServer, QuietHandler
from harness.served import Served
from servers import HOST, wait_until


class Collector(QuietHandler):
    def do_POST(self):
        self.server.exports.append((self.path, self.body()))
        self.reply(200)


@pytest.fixture
def collector():
    server = LoopbackServer(Collector)
    server.exports, server.variables = [], {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{server.port}"}
    yield server
    server.close()


def fields(message, number):
    """The values of one length-delimited field of a protobuf message."""
    unread = iter(message)

    def varint(byte):
        return byte if byte < 128 else byte - 128 | varint(next(unread)) << 7

    for first in unread:
        field, kind = divmod(varint(first), 8)
        length = {1: 8, 5: 4}.get(kind) or varint(next(unread))
        value = bytes(next(unread) for _ in range(length if kind else 0))
        if field == number:
            yield value


def spans(collector):
    """The trace of each span, by its name."""
    assert {path for path, _ in collector.exports} <= {"/v1/traces"}
    scopes = [scope for _, body in collector.exports for resource in fields(body, 1) for scope in fields(resource, 2)]
    return {next(fields(span, 5)).decode(): next(fields(span, 1)) for scope in scopes for span in fields(scope, 2)}


def test_every_line_of_a_json_log_is_json_and_so_is_the_error(db, pipe):
    db("CREATE TABLE keyless (id int)")
    lines = [json.loads(line) for line in pipe.attempt("drain", log_format="json").stderr.splitlines()]
    assert any(line["level"] == "WARN" and "public.keyless" in line["message"] for line in lines)
    failed = pipe.attempt("drain", log_format="json", source=db.url("postgres:hunter2"))
    assert json.loads(failed.stderr)["level"] == "ERROR" and "hunter2" not in failed.stderr
    assert "neither text nor json" in pipe.refused(log_format="xml", code=2)


def test_a_window_is_one_trace_that_is_sent_before_the_command_exits(db, pipe, collector):
    db("INSERT INTO t VALUES (1)")
    pipe = pipe.but(collector.variables, log_level="off")
    pipe.drain()
    sent = spans(collector)
    assert sent.keys() == {"window", "attach", "backfill", "drain", "commit", "save"} and len(set(sent.values())) == 1
    collector.exports.clear()
    pipe.refused(source=db.url("postgres:hunter2"))
    assert "window" in spans(collector) and b"hunter2" not in b"".join(body for _, body in collector.exports)


@pytest.mark.parametrize(("function_name", "span"), [("drain", "window"), ("compact", "compact")])
def test_a_function_sends_its_traces_before_it_returns(db, cloud, collector, function_name, span):
    cloud.drain()
    with Lambda(cloud.but(collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}), function_name) as function:
        assert "errorType" not in function.invoke()
        assert span in spans(collector)


def test_a_run_sends_its_commits_as_it_goes(db, pipe, collector):
    Served(pipe.but(collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "50"}))
    wait_until(lambda: "commit" in spans(collector), "a commit is traced")


def test_a_collector_that_hangs_or_is_misnamed_costs_only_a_warning(db, pipe):
    with socket.create_server((HOST, 0)) as deaf:
        address = f"{HOST}:{deaf.getsockname()[1]}"
        for endpoint, warning in [(f"http://{address}/hunter2", "were not delivered"), ("hunter2 x", "is not a URL")]:
            done = pipe.but({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint}).attempt("drain")
            assert done.returncode == 0 and warning in done.stderr and "hunter2" not in done.stderr
