"""Stands between tidegate and the local AWS, to record requests and to interfere at a chosen one."""

import contextlib
import http.client
import threading
from dataclasses import dataclass

from harness.loopback import LoopbackServer, QuietHandler
from servers import HOST


@dataclass
class Request:
    method: str
    path: str
    # Such as DynamoDB_20120810.UpdateItem; empty for S3.
    target: str
    body: bytes

    @property
    def service(self):
        return "s3" if not self.target else "glue" if "Glue" in self.target else "dynamodb"

    @property
    def is_write(self):
        action = self.target.partition(".")[2]
        return not action.startswith(("Get", "Query", "Describe")) if action else self.method not in ("GET", "HEAD")


class AwsProxy(LoopbackServer):
    """`before` and `after` are called around each request's effect.

    One that returns a status, or a status and a body, answers with that. One that raises hangs up.
    """

    def __init__(self, upstream_port, tls=None):
        super().__init__(Forwarder, tls)
        self.upstream_port, self.requests = upstream_port, []
        self.behave()

    def behave(self):
        self.before = self.after = lambda request: None

    def at_request(self, number, moment, action):
        """Calls `action` `before` or `after` the `number`th request from now, counted from 0."""
        self.behave()
        counter, lock = iter(range(10**9)), threading.Lock()

        def hook(request):
            with lock:
                is_chosen = next(counter) == number
            return action() if is_chosen else None

        setattr(self, moment, hook)


class Forwarder(QuietHandler):
    def forward(self):
        proxy, request = (
            self.server,
            Request(self.command, self.path, self.headers.get("X-Amz-Target", ""), self.body()),
        )
        proxy.requests.append(request)
        if refusal := proxy.before(request):
            return self.refuse(refusal)
        with contextlib.closing(http.client.HTTPConnection(HOST, proxy.upstream_port)) as upstream:
            upstream.request(request.method, request.path, request.body, dict(self.headers))
            response = upstream.getresponse()
            answer = response.status, response.read(), response.getheaders()
        if refusal := proxy.after(request):
            return self.refuse(refusal)
        self.reply(*answer)

    def refuse(self, refusal):
        status, body = refusal if isinstance(refusal, tuple) else (refusal, b"")
        self.reply(status, b"" if self.command == "HEAD" else body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward
