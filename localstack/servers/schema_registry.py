"""The part of Confluent's Schema Registry API that converters and deserializers use, as its documentation describes it.

It judges no compatibility. Two schemas are one only if their JSON is the same, in the same order.
"""

import json
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from .process import HOST

Answer = tuple[int, Any]


def failure(code: int, message: str) -> Answer:
    """The registry's own codes start with their HTTP status."""
    return int(str(code)[:3]), {"error_code": code, "message": message}


class SchemaRegistry(ThreadingHTTPServer):
    """`subjects` has the ids of each one's versions. `before` is given each request's path, and may answer it."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__((HOST, 0), RestApi)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        self.schemas: list[str] = []
        self.subjects: dict[str, list[int]] = {}
        self.requests: list[str] = []
        # The Authorization header that it demands.
        self.login: str | None = None
        self.before: Callable[[str], Answer | None] = lambda path: None
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Clients hang up without a word."""

    def answer(self, path: str, schema: str | None) -> Answer:
        match [unquote(part) for part in path.split("/")[1:]], schema:
            case ["schemas", "ids", number], None if 0 < int(number) <= len(self.schemas):
                return 200, {"schema": self.schemas[int(number) - 1]}
            case ["subjects", subject, "versions"], str(text):
                return 200, {"id": self.register(subject, text)}
            case ["subjects", subject], str(text):
                return self.look_up(subject, text)
        return failure(404, "HTTP 404 Not Found")

    def register(self, subject: str, schema: str) -> int:
        if schema not in self.schemas:
            self.schemas.append(schema)
        number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return number

    def look_up(self, subject: str, schema: str) -> Answer:
        if subject not in self.subjects:
            return failure(40401, f"Subject '{subject}' not found.")
        for version, number in enumerate(self.subjects[subject], start=1):
            if self.schemas[number - 1] == schema:
                return 200, {"subject": subject, "id": number, "version": version, "schema": schema}
        return failure(40403, "Schema not found")


class RestApi(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SchemaRegistry

    def serve(self) -> None:
        path, body = urlsplit(self.path).path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        schema = json.dumps(json.loads(json.loads(body)["schema"])) if body else None
        self.server.requests.append(path)
        if self.server.login and self.headers["Authorization"] != self.server.login:
            answer: Answer | None = failure(401, "Unauthorized")
        else:
            answer = self.server.before(path)
        with self.server.lock:
            status, reply = answer or self.server.answer(path, schema)
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = serve

    def log_message(self, *_: object) -> None:
        pass
