"""A `tidegate run`, and the server that it starts."""

import contextlib
import http.client
import json

from servers import HOST, free_port, is_listening, wait_until


class Served:
    def __init__(self, pipeline, **options):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}/"
        self.process = pipeline.spawn("run", listen=f"{HOST}:{self.port}", flush_interval="10ms", **options)
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), "it listens")
        assert self.process.poll() is None, self.process.communicate()

    def ask(self, path, method="GET", **headers):
        """The status code and the body."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request(method, path, headers={name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def status(self):
        return json.loads(self.ask("/status.json")[1])

    def metrics(self):
        """Each sample's value, by its name and labels."""
        samples = [line.rsplit(" ", 1) for line in self.ask("/metrics")[1].splitlines() if line.startswith("tidegate_")]
        return {name: float(value) for name, value in samples}

    def wait_until(self, state):
        wait_until(lambda: self.ask("/healthz")[1].startswith(f"{state}: "), f"it is {state}")

    def stop(self):
        """Returns its log."""
        self.process.terminate()
        return self.process.communicate()[1]
