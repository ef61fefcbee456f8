import signal
from pathlib import Path
from typing import Any

import pymongo

from .process import HOME, HOST, Server, wait_until


class Mongo(Server):
    """A member of the replica set `replica_set`, or a standalone server if that is None."""

    stop_signal = signal.SIGKILL

    def __init__(self, folder: Path, port: int | None = None, *options: str, replica_set: str | None = "rs0") -> None:
        super().__init__(folder, port)
        self.options = options
        self.replica_set = replica_set

    def command(self) -> list[str]:
        (self.folder / "data").mkdir(exist_ok=True)
        options = f"--dbpath data --bind_ip {HOST} --port {self.port} --nounixsocket --wiredTigerCacheSizeGB 1".split()
        options += ["--replSet", self.replica_set] if self.replica_set else []
        return [str(HOME / "mongodb/bin/mongod"), *options, *self.options]

    def initiate(self, *others: "Mongo") -> None:
        """Forms the replica set, and waits until this member is its primary."""
        members = [{"_id": number, "host": member.address} for number, member in enumerate([self, *others])]
        with self.connect() as client:
            if "setName" not in client.admin.command("hello"):
                client.admin.command("replSetInitiate", {"_id": self.replica_set, "members": members})

            def is_primary() -> bool:
                hello = client.admin.command("hello")
                if hello.get("primary", self.address) != self.address:
                    # Another member has won the first election.
                    client.admin.command("replSetStepUp", check=False)
                return bool(hello["isWritablePrimary"])

            wait_until(is_primary, "MongoDB has a primary")

    def connect(self, **settings: Any) -> pymongo.MongoClient[dict[str, Any]]:
        return pymongo.MongoClient(self.address, directConnection=True, **settings)
