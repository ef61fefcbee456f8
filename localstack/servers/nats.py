import http.client
import os
from pathlib import Path

from .process import HOME, HOST, Cluster, Server, free_port

CURRENT_NATS = os.environ["LOCAL_NATS"]
OLDEST_NATS = os.environ["LOCAL_OLDEST_NATS"]


class Nats(Server):
    """With JetStream. `settings` is text for its configuration file, and `jetstream` for that block of it."""

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        settings: str = "",
        version: str = CURRENT_NATS,
        jetstream: str = "",
    ) -> None:
        super().__init__(folder, port)
        self.jetstream = jetstream
        self.settings = settings
        self.version = version

    def command(self) -> list[str]:
        (self.folder / "nats.conf").write_text(
            f"listen: {self.address}\njetstream {{ store_dir: data\n{self.jetstream} }}\n{self.settings}"
        )
        return [str(HOME / f"nats-{self.version}/nats-server"), "--config", "nats.conf"]


class NatsMember(Nats):
    def __init__(self, folder: Path, version: str, route_port: int, route_ports: list[int]) -> None:
        self.name = folder.name
        self.monitor_port = free_port()
        routes = ", ".join(f'"nats://{HOST}:{port}"' for port in route_ports if port != route_port)
        settings = f"""
            server_name: {self.name}
            http: {HOST}:{self.monitor_port}
            cluster {{ name: local, listen: {HOST}:{route_port}, routes: [{routes}] }}"""
        super().__init__(folder, settings=settings, version=version)

    def is_ready(self) -> bool:
        """Whether it knows the cluster's leader, and has caught up with its streams."""
        monitor = http.client.HTTPConnection(HOST, self.monitor_port, timeout=10)
        try:
            monitor.request("GET", "/healthz")
            return monitor.getresponse().status == http.client.OK
        except OSError:
            return False
        finally:
            monitor.close()


class NatsCluster(Cluster[NatsMember]):
    """Three servers. A member whose `version` is changed starts again as that version."""

    def __init__(self, folder: Path, version: str = CURRENT_NATS) -> None:
        ports = [free_port() for _ in range(3)]
        super().__init__([NatsMember(folder / f"n{n}", version, port, ports) for n, port in enumerate(ports)])
