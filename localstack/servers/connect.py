import json
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from .jvm import java
from .process import HOME, Server, wait_until

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
# The worker answers so while it starts or hands out tasks.
NOT_NOW = (404, 409, 503)


class Connect(Server):
    """One distributed Kafka Connect worker, with Debezium's connectors for Postgres and MongoDB."""

    def __init__(self, folder: Path, brokers: str, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.url = f"http://{self.address}"
        group = f"connect-{self.port}"
        self.offsets_topic = f"{group}-offsets"
        self.settings: dict[str, object] = {
            "bootstrap.servers": brokers,
            "listeners": self.url,
            "group.id": group,
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "config.storage.topic": f"{group}-configs",
            "config.storage.replication.factor": 1,
            "offset.storage.topic": self.offsets_topic,
            "offset.storage.partitions": 3,
            "offset.storage.replication.factor": 1,
            "status.storage.topic": f"{group}-status",
            "status.storage.partitions": 1,
            "status.storage.replication.factor": 1,
            "offset.flush.interval.ms": 1000,
            "plugin.path": "plugins",
            # The default scans every class, which takes most of a minute.
            "plugin.discovery": "service_load",
        }

    def command(self) -> list[str]:
        plugin = self.folder / "plugins/debezium"
        if not plugin.exists():
            plugin.parent.mkdir()
            plugin.symlink_to(HOME / "connect-debezium")
        (self.folder / "connect.properties").write_text("".join(f"{k}={v}\n" for k, v in self.settings.items()))
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        return java("connect", "-Xmx700m", "-Duser.timezone=UTC", main, "connect.properties")

    def is_ready(self) -> bool:
        return super().is_ready() and self.attempt("GET", "health")[0] == 200

    def attempt(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"{self.url}/{path}", data, {"Content-Type": "application/json"}, method=method
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=120) as answer:
                return answer.status, answer.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def request(self, method: str, path: str, body: object = None) -> Any:
        answers = []

        def is_answered() -> bool:
            answers.append(self.attempt(method, path, body))
            return answers[-1][0] not in NOT_NOW

        wait_until(is_answered, f"Connect answers {method} /{path}", pause=0.1)
        status, text = answers[-1]
        if status >= 300:
            raise RuntimeError(f"Connect refused {method} /{path}: {text.decode()}")
        return json.loads(text) if text else None

    def create_connector(self, name: str, config: dict[str, str]) -> None:
        self.request("PUT", f"connectors/{name}/config", config)

    def states(self, name: str) -> list[str]:
        """The connector's, then its tasks'. Raises the cause if one has failed."""
        status = self.request("GET", f"connectors/{name}/status")
        parts = [status["connector"], *status["tasks"]]
        for part in parts:
            if part["state"] == "FAILED":
                causes = [line for line in part["trace"].splitlines() if not line.startswith("\t")]
                raise RuntimeError("\n".join([f"the connector {name} failed:", *causes]))
        return [part["state"] for part in parts]

    def wait_until_running(self, name: str) -> None:
        wait_until(lambda: self.states(name) == ["RUNNING", "RUNNING"], f"{name} runs", 120, pause=0.1)

    def stop_connector(self, name: str) -> None:
        """Returns when its task has ended, and so has stored its last offsets."""
        self.request("PUT", f"connectors/{name}/stop")

        def has_stopped() -> bool:
            status = self.request("GET", f"connectors/{name}/status")
            return status["connector"]["state"] == "STOPPED" and not status["tasks"]

        wait_until(has_stopped, f"{name} has stopped", pause=0.1)

    def offsets(self, name: str) -> Any:
        return self.request("GET", f"connectors/{name}/offsets")

    def delete_connector(self, name: str) -> None:
        self.request("DELETE", f"connectors/{name}")

    def __exit__(self, *_: object) -> None:
        # A clean stop takes seconds.
        self.kill()
