"""The part of Google Cloud Storage's XML API that a lake uses, as its documentation describes it."""

import itertools
import json
import threading
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from .process import HOST

MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    headers: Sequence[tuple[str, str]] = ()


class Gcs(ThreadingHTTPServer):
    """`objects` maps bucket/name to (generation, bytes). `before` may answer a request with a status."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__((HOST, 0), XmlApi)
        self.objects: dict[str, tuple[int, bytes]] = {}
        self.generations = itertools.count(1)
        self.tokens: set[str | None] = set()
        self.lock = threading.Lock()
        self.before: Callable[[str, str], int | None] = lambda method, name: None
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Clients get killed here on purpose."""

    def environment(self) -> dict[str, str]:
        account: dict[str, object] = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
        account |= {"gcs_base_url": f"http://{HOST}:{self.server_port}", "disable_oauth": True}
        return {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}

    def download(self, prefix: str, folder: Path) -> None:
        for name, (_, data) in list(self.objects.items()):
            path = folder / name.removeprefix(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class XmlApi(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Gcs

    def log_message(self, *_: object) -> None:
        pass

    def handle_one(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = unquote(url.path[1:])
        self.server.tokens.add(self.headers.get("Authorization"))
        if status := self.server.before(self.command, name):
            return self.reply(Answer(status))
        with self.server.lock:
            answer = self.listing(name, parse_qs(url.query)) if url.query else self.on_object(name, body)
        self.reply(answer)

    def on_object(self, name: str, body: bytes) -> Answer:
        objects, source = self.server.objects, self.headers.get("x-goog-copy-source")
        generation, data = objects.get(name, (0, None))
        if int(self.headers.get("x-goog-if-generation-match", generation)) != generation:
            return Answer(412)
        if self.command == "PUT":
            if source and unquote(source) not in objects:
                return Answer(404)
            objects[name] = next(self.server.generations), objects[unquote(source)][1] if source else body
            return Answer(200, b"", self.about(objects[name][0]))
        if data is None:
            return Answer(404)
        if self.command == "DELETE":
            del objects[name]
            return Answer(204)
        if "Range" not in self.headers:
            return Answer(200, data, self.about(generation))
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = [("Content-Range", f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}")]
        return Answer(206, data[first : last + 1], self.about(generation) + part) if first < len(data) else Answer(416)

    def listing(self, bucket: str, query: dict[str, list[str]]) -> Answer:
        prefix = f"{bucket}/{query['prefix'][0]}"
        inside = {name: data for name, (_, data) in self.server.objects.items() if name.startswith(prefix)}
        contents = "".join(
            f"<Contents><Key>{escape(name.partition('/')[2])}</Key><Size>{len(data)}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for name, data in sorted(inside.items())
            if "/" not in name.removeprefix(prefix)
        )
        return Answer(200, f"<ListBucketResult>{contents}</ListBucketResult>".encode())

    def about(self, generation: int) -> list[tuple[str, str]]:
        return [("x-goog-generation", str(generation)), ("ETag", f'"{generation}"'), ("Last-Modified", MODIFIED)]

    def reply(self, answer: Answer) -> None:
        status, body, headers = answer
        # The answer to a HEAD has the object's length, and no body.
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", str(len(body)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_GET = do_PUT = do_HEAD = do_DELETE = handle_one
