"""For the tests that put tidegate in another tool's place."""

import json
import urllib.error
import urllib.request

from servers import HOST, free_port, is_listening, wait_until


class Routes:
    """A loopback address for a process to listen on, and requests to it."""

    def __init__(self):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"

    def wait_until_served(self, process):
        wait_until(lambda: process.poll() is not None or is_listening(self.port), "it listens")
        assert process.poll() is None, process.communicate()

    def request(self, path, method="GET"):
        request = urllib.request.Request(f"http://{self.address}{path}", method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def json(self, path, method="GET"):
        status, body = self.request(path, method)
        assert status == 200, body
        return json.loads(body)


def as_people_save(text):
    """The same YAML file, as different editors leave it."""
    commented = "# ours\n---\n" + "".join(f"{line}   # note\n\n" for line in text.splitlines())
    return [("\ufeff" + text).encode(), text.replace("\n", "\r\n").encode(), commented.encode()]


def settings(tidegate, **options):
    """What `config` prints, for each pipeline."""
    done = tidegate.attempt("config", **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
