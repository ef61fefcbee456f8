"""Stands between tidegate and the REST catalog: records, interferes, demands a login, and plays hosted catalogs."""

import json
import re
from dataclasses import dataclass
from email.message import Message
from urllib.parse import parse_qsl, quote, urlencode

from pyiceberg.catalog.rest import RestCatalog

from harness.loopback import Proxy, QuietHandler
from harness.rest_logins import SigV4, error
from servers import HOST

BUCKET_ARN = "arn:aws:s3tables:us-east-1:123456789012:bucket/tables"
KINDS_OF_ERROR = {
    401: "NotAuthorizedException",
    403: "ForbiddenException",
    409: "CommitFailedException",
    500: "CommitStateUnknownException",
    503: "ServiceUnavailableException",
}


@dataclass
class Request:
    method: str
    # As it was sent, without the query.
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    # What the client was told, once it has been.
    status: int | None = None

    @property
    def json(self):
        return json.loads(self.body)

    def is_at(self, method, ending):
        return self.method == method and bool(re.search(f"/namespaces/[^/]+/{ending}$", self.path))

    @property
    def is_create(self):
        return self.is_at("POST", "tables")

    @property
    def is_load(self):
        return self.is_at("GET", "tables/[^/]+")

    @property
    def is_commit(self):
        return self.is_at("POST", "tables/[^/]+")


class RestFront(Proxy):
    """`login` may be set to one of rest_logins.py. `warehouse` is for the methods that are given none."""

    def __init__(self, catalog_server, warehouse, tls=None):
        super().__init__(Forwarder, catalog_server.port, tls)
        self.catalog_server, self.warehouse = catalog_server, warehouse
        self.origin = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.login = self.vended = self.vended_in = self.bucket_arn = None

    def url(self, warehouse=None, namespace=None):
        query = {"warehouse": warehouse or self.bucket_arn or self.warehouse}
        query |= {"namespace": namespace} if namespace else {}
        return f"{self.origin}{'/iceberg' if self.bucket_arn else ''}?{urlencode(query, quote_via=quote)}"

    def catalog(self, warehouse=None):
        """pyiceberg's client, past the front."""
        server = self.catalog_server
        settings = server.aws.iceberg_settings()
        return RestCatalog("rest", uri=server.url, warehouse=str(warehouse or self.warehouse), **settings)

    def table(self, namespace, name, warehouse=None):
        """For a JavaEngine, past the front."""
        return self.catalog_server.url, str(warehouse or self.warehouse), namespace, name

    def at_commit(self, moment, action, times=1):
        """Calls `action` `before` or `after` each of the next commits."""
        self.behave()
        turns = iter(range(times))
        setattr(self, moment, lambda request: action() if request.is_commit and next(turns, None) is not None else None)

    def vend(self, where="storage-credentials", port=None):
        """`where` may also be `config`. `port` is that of the S3 to send clients to, such as an AwsProxy's."""
        assert where in ("config", "storage-credentials")
        self.vended_in = where
        self.vended = {
            "s3.access-key-id": "vended-key",
            "s3.secret-access-key": "vended-secret",
            "s3.session-token": "vended-token",
            "s3.endpoint": f"http://{HOST}:{port or self.catalog_server.aws.port}",
            "s3.path-style-access": "true",
            "client.region": "us-east-1",
        }

    def play_s3_tables(self, warehouse, arn=BUCKET_ARN):
        """Clients name `arn` as their warehouse, and their tables are kept in `warehouse`."""
        self.warehouse, self.bucket_arn = warehouse, arn
        self.login = SigV4("s3tables", region=arn.split(":")[3])

    def answer(self, request):
        if self.login and (answer := self.login.intercept(request)):
            return answer
        if self.bucket_arn:
            status, body = self.answer_as_s3_tables(request)
        else:
            status, body = self.ask_catalog(request.method, request.path, request.query, request.body)
        wants_keys = "vended-credentials" in request.headers.get("X-Iceberg-Access-Delegation", "")
        if self.vended and wants_keys and status == 200 and (request.is_load or request.is_create):
            body = json.dumps(self.with_credentials(json.loads(body))).encode()
        return status, body

    def ask_catalog(self, method, path, query, body=b""):
        return self.ask_upstream(method, f"{path}?{urlencode(query)}", body, {})[:2]

    def with_credentials(self, table):
        if self.vended_in == "config":
            return table | {"config": table.get("config", {}) | self.vended}
        return table | {"storage-credentials": [{"prefix": table["metadata"]["location"], "config": self.vended}]}

    def answer_as_s3_tables(self, request):
        prefix = quote(self.bucket_arn, safe="")
        config = json.loads(self.ask_catalog("GET", "/v1/config", {"warehouse": self.warehouse})[1])
        if request.path == "/iceberg/v1/config" and request.query.get("warehouse") == self.bucket_arn:
            # The service gives its prefix as a default, not as an override.
            return 200, json.dumps({"defaults": {"prefix": prefix}, "overrides": {}}).encode()
        if not request.path.startswith(root := f"/iceberg/v1/{prefix}/"):
            return error(404, "NotFoundException", "The specified bucket does not exist")
        if request.is_create and request.json.get("stage-create"):
            return error(400, "BadRequestException", "Stage-create is not supported")
        if request.is_at("DELETE", "tables/[^/]+") and request.query.get("purgeRequested", "").lower() != "true":
            return error(400, "BadRequestException", "A table can only be dropped with purge")
        path = f"/v1/{config['overrides']['prefix']}/{request.path.removeprefix(root)}"
        return self.ask_catalog(request.method, path, request.query, request.body)


class Forwarder(QuietHandler):
    def forward(self):
        front, (path, _, query) = self.server, self.path.partition("?")
        request = Request(self.command, path, dict(parse_qsl(query, keep_blank_values=True)), self.headers, self.body())
        front.requests.append(request)
        if not (answer := front.before(request)):
            answer = front.answer(request)
            answer = front.after(request) or answer
        if isinstance(answer, int):
            answer = error(answer, KINDS_OF_ERROR.get(answer, "RESTException"), "The test chose this answer")
        request.status, body = answer
        self.reply(request.status, b"" if self.command == "HEAD" else body, [("Content-Type", "application/json")])

    do_GET = do_POST = do_HEAD = do_DELETE = forward
