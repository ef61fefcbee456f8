from pathlib import Path

from .aws import Aws
from .jvm import compiled_java
from .process import HOST, Server

PLAIN_FILE_IO = Path(__file__).with_name("PlainFileIO.java")


class IcebergRest(Server):
    """An Iceberg REST catalog. Each client names its warehouse: a folder, or s3://BUCKET/PREFIX on `aws`."""

    def __init__(self, folder: Path, aws: Aws, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.aws = aws
        self.url = f"http://{self.address}"

    def command(self) -> list[str]:
        sources = [Path(__file__).with_name("IcebergRest.java"), PLAIN_FILE_IO]
        return compiled_java("iceberg-java", sources, HOST, self.port, f"http://{self.aws.address}")
