"""The part of Google Cloud Storage's XML API that a lake uses, as its documentation describes it."""

import itertools
import json
import threading
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from harness.loopback import LoopbackServer, QuietHandler
from servers import HOST

MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


class Gcs(LoopbackServer):
    """`objects` maps bucket/name to (generation, bytes). `before` may answer a request with a status."""

    def __init__(self):
        super().__init__(XmlApi)
        self.objects, self.generations, self.lock = {}, itertools.count(1), threading.Lock()
        self.before = lambda method, name: None

    def environment(self):
        account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
        account |= {"gcs_base_url": f"http://{HOST}:{self.port}", "disable_oauth": True}
        return {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}

    def download(self, prefix, folder):
        for name, (_, data) in list(self.objects.items()):
            path = folder / name.removeprefix(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class XmlApi(QuietHandler):
    def handle_one(self):
        url, body = urlsplit(self.path), self.body()
        name = unquote(url.path[1:])
        if status := self.server.before(self.command, name):
            return self.reply(status)
        with self.server.lock:
            answer = self.listing(name, parse_qs(url.query)) if url.query else self.on_object(name, body)
        self.reply(*answer)

    def on_object(self, name, body):
        objects, source = self.server.objects, self.headers.get("x-goog-copy-source")
        generation, data = objects.get(name, (0, None))
        if int(self.headers.get("x-goog-if-generation-match", generation)) != generation:
            return (412,)
        if self.command == "PUT":
            if source and unquote(source) not in objects:
                return (404,)
            objects[name] = next(self.server.generations), objects[unquote(source)][1] if source else body
            return 200, b"", self.about(objects[name][0])
        if data is None:
            return (404,)
        if self.command == "DELETE":
            del objects[name]
            return (204,)
        if "Range" not in self.headers:
            return 200, data, self.about(generation)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = [("Content-Range", f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}")]
        return (206, data[first : last + 1], self.about(generation) + part) if first < len(data) else (416,)

    def listing(self, bucket, query):
        prefix = f"{bucket}/{query['prefix'][0]}"
        inside = {name: data for name, (_, data) in self.server.objects.items() if name.startswith(prefix)}
        contents = "".join(
            f"<Contents><Key>{escape(name.partition('/')[2])}</Key><Size>{len(data)}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for name, data in sorted(inside.items())
            if "/" not in name.removeprefix(prefix)
        )
        return 200, f"<ListBucketResult>{contents}</ListBucketResult>".encode()

    def about(self, generation):
        return [("x-goog-generation", str(generation)), ("ETag", f'"{generation}"'), ("Last-Modified", MODIFIED)]

    def reply(self, status, body=b"", headers=()):
        # The answer to a HEAD has the object's length, and no body.
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", str(len(body)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_GET = do_PUT = do_HEAD = do_DELETE = handle_one
