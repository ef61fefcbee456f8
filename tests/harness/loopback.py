"""What the stand-ins and proxies share: a server on a free port of the loopback address, in a thread."""

import contextlib
import http.client
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

from servers import HOST


class LoopbackServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler, tls=None):
        super().__init__((HOST, 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up without a word, or get killed on purpose."""

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.close()


class Proxy(LoopbackServer):
    """`before` and `after` are called around each request's effect.

    One that returns a status, or a status and a body, answers with that. One that raises hangs up.
    """

    def __init__(self, handler, upstream_port, tls=None):
        super().__init__(handler, tls)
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

    def ask_upstream(self, method, path, body, headers):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.upstream_port)) as upstream:
            upstream.request(method, path, body, headers)
            response = upstream.getresponse()
            return response.status, response.read(), response.getheaders()


def read(connection, count):
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionError
        data += more
    return data


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, body=b"", headers=()):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                self.send_header(name, value)
        # The reply to a HEAD has the length of the body that it leaves out.
        stated = [value for name, value in headers if name.lower() == "content-length" and self.command == "HEAD"]
        self.send_header("Content-Length", stated[0] if stated else str(len(body)))
        self.end_headers()
        self.wfile.write(body)
