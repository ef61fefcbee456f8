"""One Trino, set up as Athena is: a single catalog over Glue, which passes Iceberg tables on to their own connector."""

import os
from pathlib import Path

import trino

from servers import HOME, HOST, Server

INSTALLED = HOME / "trino/opt/trino-server"


class Trino(Server):
    def __init__(self, folder: Path, aws_port: int) -> None:
        super().__init__(folder)
        endpoint = f"http://{HOST}:{aws_port}"
        glue = {"region": "us-east-1", "endpoint-url": endpoint, "aws-access-key": "test", "aws-secret-key": "test"}
        s3 = {"endpoint": endpoint, "path-style-access": "true", "aws-access-key": "test", "aws-secret-key": "test"}
        storage = {f"hive.metastore.glue.{key}": value for key, value in glue.items()}
        storage |= {f"hive.s3.{key}": value for key, value in s3.items()} | {"hive.s3.region": "us-east-1"}
        files = {
            "config": {
                "node.environment": "test",
                "node.bind-ip": HOST,
                "node.internal-address": HOST,
                "http-server.http.port": str(self.port),
                "discovery.uri": f"http://{HOST}:{self.port}",
            },
            "catalog/awsdatacatalog": storage
            | {"connector.name": "hive", "hive.metastore": "glue", "hive.iceberg-catalog-name": "iceberg"}
            # The local Glue has no column statistics.
            | {"hive.table-statistics-enabled": "false"},
            "catalog/iceberg": storage | {"connector.name": "iceberg", "iceberg.catalog.type": "glue"},
        }
        (folder / "etc/catalog").mkdir(parents=True)
        for name, settings in files.items():
            lines = "".join(f"{key}={value}\n" for key, value in settings.items())
            (folder / f"etc/{name}.properties").write_text(lines)
        (folder / "plugin").mkdir()
        for plugin in ["hive", "iceberg"]:
            (folder / "plugin" / plugin).symlink_to(INSTALLED / "plugin" / plugin)
        self.run_as = {"env": {"AWS_EC2_METADATA_DISABLED": "true", "LANG": "C.UTF-8"}}

    def command(self) -> list[str]:
        java = ["-Xmx2G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true", "-Duser.timezone=UTC"]
        main = ["-Dconfig=etc/config.properties", "-cp", f"{INSTALLED}/lib/*", "io.trino.server.TrinoServer"]
        return [f"{os.environ['JAVA_HOME']}/bin/java", *java, *main]

    def is_ready(self) -> bool:
        return "SERVER STARTED" in (self.folder / "log").read_text()

    def query(self, sql: str) -> list[tuple[object, ...]]:
        with trino.dbapi.connect(
            HOST, self.port, user="test", catalog="awsdatacatalog", timezone="Asia/Tokyo"
        ) as connection:
            return [tuple(row) for row in connection.cursor().execute(sql).fetchall()]
