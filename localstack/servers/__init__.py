"""Real servers on 127.0.0.1, without Docker. `local`, the tests and the benchmarks all start theirs from here."""

from .aws import Aws, aws_environment
from .connect import Connect
from .gcs import Gcs
from .iceberg_rest import PLAIN_FILE_IO, IcebergRest
from .jvm import compiled_java, java
from .kafka import Kafka, KafkaCluster
from .mongo import Mongo
from .nats import CURRENT_NATS, OLDEST_NATS, Nats, NatsCluster
from .postgres import Postgres
from .process import HOME, HOST, Cluster, Server, free_port, is_listening, wait_until

__all__ = [
    "CURRENT_NATS",
    "HOME",
    "HOST",
    "OLDEST_NATS",
    "PLAIN_FILE_IO",
    "Aws",
    "Cluster",
    "Connect",
    "Gcs",
    "IcebergRest",
    "Kafka",
    "KafkaCluster",
    "Mongo",
    "Nats",
    "NatsCluster",
    "Postgres",
    "Server",
    "aws_environment",
    "compiled_java",
    "free_port",
    "is_listening",
    "java",
    "wait_until",
]
