"""Stands between tidegate and the local AWS, to record requests and to interfere at a chosen one."""

from dataclasses import dataclass

from harness.loopback import Proxy, QuietHandler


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


class AwsProxy(Proxy):
    def __init__(self, upstream_port, tls=None):
        super().__init__(Forwarder, upstream_port, tls)


class Forwarder(QuietHandler):
    def forward(self):
        proxy, request = (
            self.server,
            Request(self.command, self.path, self.headers.get("X-Amz-Target", ""), self.body()),
        )
        proxy.requests.append(request)
        if refusal := proxy.before(request):
            return self.refuse(refusal)
        answer = proxy.ask_upstream(request.method, request.path, request.body, dict(self.headers))
        if refusal := proxy.after(request):
            return self.refuse(refusal)
        self.reply(*answer)

    def refuse(self, refusal):
        status, body = refusal if isinstance(refusal, tuple) else (refusal, b"")
        self.reply(status, b"" if self.command == "HEAD" else body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward
