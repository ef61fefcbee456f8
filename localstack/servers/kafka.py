import subprocess
from pathlib import Path

from .jvm import java
from .process import HOST, Cluster, Server, free_port

CLUSTER_ID = "dGlkZWdhdGUtbG9jYWwtMQ"


class Kafka(Server):
    """Apache Kafka, as broker and controller in one. `settings` may be changed until it starts."""

    def __init__(self, folder: Path, port: int | None = None, node: int = 1) -> None:
        super().__init__(folder, port)
        controller = f"{HOST}:{free_port()}"
        self.voter = f"{node}@{controller}"
        self.log_start = 0
        self.settings: dict[str, object] = {
            "node.id": node,
            "process.roles": "broker,controller",
            "controller.quorum.voters": self.voter,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": "data",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.index.size.max.bytes": 1 << 20,
            "num.io.threads": 2,
            "num.network.threads": 1,
        }

    def command(self) -> list[str]:
        (self.folder / "kafka.properties").write_text("".join(f"{k}={v}\n" for k, v in self.settings.items()))
        if not (self.folder / "data").exists():
            options = f"format --cluster-id {CLUSTER_ID} --config kafka.properties".split()
            formatter = java("kafka", "kafka.tools.StorageTool", *options)
            done = subprocess.run(formatter, cwd=self.folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"Kafka's folder was not formatted:\n{done.stderr[-2000:]}")
        self.log_start = self.log.stat().st_size if self.log.exists() else 0
        return java("kafka", "kafka.Kafka", "kafka.properties")

    def is_ready(self) -> bool:
        """Its port opens long before it answers."""
        with self.log.open("rb") as log:
            log.seek(self.log_start)
            return b"Kafka Server started" in log.read()

    def __exit__(self, *_: object) -> None:
        # A clean stop takes seconds.
        self.kill()


class KafkaCluster(Cluster[Kafka]):
    """Three brokers. As in Kafka's own defaults, its internal topics have three replicas, and other topics one."""

    def __init__(self, folder: Path) -> None:
        super().__init__([Kafka(folder / f"n{node}", node=node) for node in (1, 2, 3)])
        for member in self.members:
            member.settings |= {
                "controller.quorum.voters": ",".join(other.voter for other in self.members),
                "offsets.topic.replication.factor": 3,
                "transaction.state.log.replication.factor": 3,
                "transaction.state.log.min.isr": 2,
            }
