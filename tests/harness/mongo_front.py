"""Stands before MongoDB with the IAM login of Atlas and DocumentDB, which the community server lacks."""

import base64
import os
import socket
import socketserver
import struct

import bson
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.loopback import LoopbackServer, read
from servers import HOST

OP_MSG = 2013
# The header, the flags, and the kind of the first section.
BODY_START = 21
STS_REQUEST = "Action=GetCallerIdentity&Version=2011-06-15"


def is_signed_for_sts(proof, nonce):
    """Signs the request that the server would pass to STS with botocore, and compares."""
    headers = {
        "Content-Type": "application/x-www-form-urlencoded",
        "Content-Length": str(len(STS_REQUEST)),
        "X-Amz-Date": proof["d"],
        "X-MongoDB-Server-Nonce": base64.b64encode(nonce).decode(),
        "X-MongoDB-GS2-CB-Flag": "n",
    }
    request = AWSRequest("POST", "https://sts.amazonaws.com/", headers, STS_REQUEST)
    request.context["timestamp"] = proof["d"]
    signer = SigV4Auth(Credentials("test", "test"), "sts", "us-east-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return proof["a"].endswith(f"Signature={signature}")


class MongoFront(LoopbackServer):
    """It speaks TLS, answers the login itself, and passes all else on. Clients need `directConnection`."""

    def __init__(self, upstream_port, tls):
        super().__init__(Relay)
        self.upstream_port, self.tls, self.logins = upstream_port, tls, 0


def read_message(connection):
    size = read(connection, 4)
    return size + read(connection, int.from_bytes(size, "little") - 4)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.server.tls.wrap_socket(self.request, server_side=True)
        with client, socket.create_connection((HOST, self.server.upstream_port)) as upstream:
            while True:
                message = read_message(client)
                command = next(bson.decode_iter(message[BODY_START:]))
                if answer := self.log_in(command):
                    body = bytes(5) + bson.encode(answer)
                    client.sendall(struct.pack("<ii4si", 16 + len(body), 0, message[4:8], OP_MSG) + body)
                else:
                    upstream.sendall(message)
                    client.sendall(read_message(upstream))

    def log_in(self, command):
        if "saslStart" in command and (command["mechanism"], command["$db"]) == ("MONGODB-AWS", "$external"):
            self.nonce = bson.decode(command["payload"])["r"] + os.urandom(32)
            challenge = bson.encode({"s": self.nonce, "h": "sts.amazonaws.com"})
            return {"ok": 1, "conversationId": 1, "done": False, "payload": challenge}
        if "saslContinue" not in command:
            return None
        if not is_signed_for_sts(bson.decode(command["payload"]), self.nonce):
            return {"ok": 0, "code": 18, "codeName": "AuthenticationFailed", "errmsg": "Authentication failed."}
        self.server.logins += 1
        return {"ok": 1, "conversationId": 1, "done": True, "payload": b""}
