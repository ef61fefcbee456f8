"""Real servers on 127.0.0.1, without Docker. `local`, the tests and the benchmarks all start theirs from here."""

from .aws import Aws, aws_environment
from .gcs import Gcs
from .kafka import Kafka, KafkaCluster, java
from .mongo import Mongo
from .nats import CURRENT_NATS, OLDEST_NATS, Nats, NatsCluster
from .postgres import Postgres
from .process import HOME, HOST, Cluster, Server, free_port, is_listening, wait_until

__all__ = [
    "CURRENT_NATS",
    "HOME",
    "HOST",
    "OLDEST_NATS",
    "Aws",
    "Cluster",
    "Gcs",
    "Kafka",
    "KafkaCluster",
    "Mongo",
    "Nats",
    "NatsCluster",
    "Postgres",
    "Server",
    "aws_environment",
    "free_port",
    "is_listening",
    "java",
    "wait_until",
]
