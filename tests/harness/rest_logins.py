"""The logins that a RestFront can demand. `intercept` answers a request itself, or returns None to let it pass."""

import base64
import hashlib
import json
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, unquote_plus

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


def error(status, kind, message):
    """An answer in the catalog's format."""
    return status, json.dumps({"error": {"message": message, "type": kind, "code": status}}).encode()


def unless_bearer_of(tokens, request):
    if request.headers.get("Authorization") not in [f"Bearer {token}" for token in tokens]:
        return error(401, "NotAuthorizedException", "The token is missing, wrong or expired")
    return None


@dataclass
class Bearer:
    token: str = "the-token"

    def intercept(self, request):
        return unless_bearer_of([self.token], request)


@dataclass
class OAuth2:
    """Client credentials, in the form or as Basic. Tokens last until `expire`, whatever `expires_in` says."""

    client_id: str = "the-client"
    client_secret: str = "the-secret"
    path: str = "/v1/oauth/tokens"
    # None accepts any.
    scope: str | None = None
    expires_in: int = 3600
    issued: list[str] = field(default_factory=list)
    expired: int = 0

    def expire(self):
        self.expired = len(self.issued)

    def intercept(self, request):
        if (request.method, request.path) != ("POST", self.path):
            return unless_bearer_of(self.issued[self.expired :], request)
        status, answer = self.grant(request)
        return status, json.dumps(answer).encode()

    def grant(self, request):
        if not request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded"):
            return 400, {"error": "invalid_request", "error_description": "The body is no form"}
        form = dict(parse_qsl(request.body.decode()))
        client = [form.get("client_id"), form.get("client_secret")]
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            client = [unquote_plus(part) for part in base64.b64decode(encoded).decode().split(":", 1)]
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type", "error_description": "Only client_credentials is served"}
        if client != [self.client_id, self.client_secret]:
            return 401, {"error": "invalid_client", "error_description": "The client or its secret is wrong"}
        if self.scope not in (None, form.get("scope")):
            return 400, {"error": "invalid_scope", "error_description": f"The scope must be {self.scope}"}
        self.issued.append(token := f"token-{uuid.uuid4().hex}")
        return 200, {"access_token": token, "token_type": "bearer", "expires_in": self.expires_in}


class Resigner(SigV4Auth):
    def headers_to_sign(self, request):
        """The client has chosen them, and may sign some that botocore would leave out."""
        return request.headers


@dataclass
class SigV4:
    """Signs the request again with botocore, and compares. The defaults are those of `aws_environment`."""

    name: str = "glue"
    region: str = "us-east-1"
    key_id: str = "test"
    secret: str = "test"
    session_token: str | None = None

    def intercept(self, request):
        flaw = self.flaw_of(request)
        # AWS refuses before the catalog sees the request, so not in the catalog's format.
        return (403, json.dumps({"message": flaw}).encode()) if flaw else None

    def flaw_of(self, request):
        headers = request.headers
        form = r"AWS4-HMAC-SHA256 Credential=(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
        if not (parts := re.fullmatch(form, headers.get("Authorization", ""))) or "X-Amz-Date" not in headers:
            return "Missing Authentication Token"
        time, signed = headers["X-Amz-Date"], parts[2].split(";")
        if parts[1] != (scope := f"{self.key_id}/{time[:8]}/{self.region}/{self.name}/aws4_request"):
            return f"The credential should be {scope}"
        if abs(datetime.now(UTC) - datetime.fromisoformat(time)) > timedelta(minutes=5):
            return "Signature expired"
        if headers.get("X-Amz-Security-Token") != self.session_token:
            return "The security token is invalid"
        if "host" not in signed or any(name not in headers for name in signed):
            return "The host is not signed, or a signed header is missing"
        # botocore would take this header's word for the body.
        if headers.get("X-Amz-Content-SHA256") not in (None, hashlib.sha256(request.body).hexdigest()):
            return "The body does not match its hash"
        url, kept = f"http://{headers['Host']}{request.path}", {name: headers[name] for name in signed}
        again = AWSRequest(request.method, url, kept, request.body, request.query)
        again.context["timestamp"] = time
        signer = Resigner(Credentials(self.key_id, self.secret), self.name, self.region)
        canonical = signer.canonical_request(again)
        if parts[3] != signer.signature(signer.string_to_sign(again, canonical), again):
            return f"The signature does not match. The canonical request should be:\n{canonical}"
        return None
