"""Stands before Postgres as a pooler would, or as RDS's IAM login does."""

import select
import socket
import socketserver
import struct
from urllib.parse import parse_qsl

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.loopback import LoopbackServer, read
from servers import HOST

SSL_REQUEST = struct.pack("!i", 80877103)
BACKEND_KEY = b"K\0\0\0\x0c"


def is_rds_token(token, server, user):
    """Signs the same request with botocore, and compares."""
    address, _, query = token.partition("/?")
    given = dict(parse_qsl(query))
    signature = given.pop("X-Amz-Signature", None)
    if (address, given.get("Action"), given.get("DBUser")) != (server, "connect", user):
        return False
    request = AWSRequest("GET", f"https://{address}/", params=given)
    request.context["timestamp"] = given["X-Amz-Date"]
    signer = SigV4QueryAuth(Credentials("test", "test"), "rds-db", "us-east-1")
    return signature == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


class PostgresFront(LoopbackServer):
    """With `tls`, it takes only IAM tokens, and the server behind must trust it. Without, it hides process ids."""

    def __init__(self, upstream_port, tls=None):
        super().__init__(Relay)
        self.upstream_port, self.tls, self.tokens = upstream_port, tls, []
        self.rewrite = lambda sent: sent


def read_sized(connection):
    return read(connection, struct.unpack("!i", read(connection, 4))[0] - 4)


def sized(body):
    return struct.pack("!i", len(body) + 4) + body


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        front, client = self.server, self.request
        startup = read_sized(client)
        if startup == SSL_REQUEST:
            client.sendall(b"S" if front.tls else b"N")
            client = front.tls.wrap_socket(client, server_side=True) if front.tls else client
            startup = read_sized(client)
        with client:
            if not front.tls or self.log_in(client, startup):
                self.relay(client, startup)

    def log_in(self, client, startup):
        words = startup[4:].decode().split("\0")
        client.sendall(b"R" + sized(struct.pack("!i", 3)))
        read(client, 1)
        token = read_sized(client)[:-1].decode()
        self.server.tokens.append(token)
        is_valid = is_rds_token(token, f"localhost:{self.server.port}", words[words.index("user") + 1])
        if not is_valid:
            client.sendall(b"E" + sized(b"SFATAL\0C28P01\0MPAM authentication failed\0\0"))
        return is_valid

    def relay(self, client, startup):
        with socket.create_connection((HOST, self.server.upstream_port)) as upstream:
            upstream.sendall(sized(startup))
            hides_process = not self.server.tls
            while True:
                for ready in select.select([client, upstream], [], [])[0]:
                    if not (data := ready.recv(1 << 16)):
                        return
                    if hides_process and ready is upstream and BACKEND_KEY in data:
                        before, _, after = data.partition(BACKEND_KEY)
                        data, hides_process = before + BACKEND_KEY + bytes(4) + after[4:], False
                    upstream.sendall(self.server.rewrite(data)) if ready is client else client.sendall(data)
