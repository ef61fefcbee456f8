"""Lambda's Invoke call, answered by the real functions."""

import json
from urllib.parse import unquote

from aws_models import flaws_of_request
from harness.loopback import LoopbackServer, QuietHandler
from servers import HOST


class LambdaService(LoopbackServer):
    """`invoke` is given a function's name and an event. It raises KeyError if there is no such function."""

    def __init__(self, invoke):
        super().__init__(Invoke)
        self.invoke, self.events = invoke, []
        self.environment = {"AWS_ENDPOINT_URL_LAMBDA": f"http://{HOST}:{self.port}"}


class Invoke(QuietHandler):
    def do_POST(self):
        body, name = self.body(), unquote(self.path.split("/")[3])
        if flaws := flaws_of_request("POST", self.path, {n.lower(): v for n, v in self.headers.items()}, body):
            return self.refuse(400, "ValidationException", str(flaws))
        self.server.events.append(json.loads(body))
        try:
            answer = self.server.invoke(name, json.loads(body))
        except KeyError:
            return self.refuse(404, "ResourceNotFoundException", f"Function not found: {name}")
        self.reply(200, json.dumps(answer).encode(), [("X-Amz-Function-Error", "Unhandled")] * ("errorType" in answer))

    def refuse(self, status, code, message):
        self.reply(status, json.dumps({"message": message}).encode(), [("X-Amzn-ErrorType", code)])
