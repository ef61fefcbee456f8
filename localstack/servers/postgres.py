import os
import pwd
import signal
import subprocess
from pathlib import Path
from typing import Any

import psycopg

from .process import HOME, HOST, Server


class Postgres(Server):
    """The superuser is `postgres`, with the password `postgres`. `programs` is the bin folder of another build."""

    stop_signal = signal.SIGQUIT
    programs = HOME / f"postgres-{os.environ['LOCAL_POSTGRES']}" / "bin"

    def __init__(
        self, folder: Path, port: int | None = None, *, programs: Path | None = None, **settings: object
    ) -> None:
        super().__init__(folder, port)
        self.programs = programs or self.programs
        self.data = folder / "data"
        self.settings = {
            "listen_addresses": HOST,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "max_replication_slots": 20,
            "timezone": "UTC",
        } | settings
        if os.geteuid() == 0:
            # Postgres refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.run_as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.give(folder)

    def run(self, program: str, *arguments: object) -> None:
        command = [str(self.programs / program), *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self.run_as)

    def create(self) -> None:
        (self.folder / "password").write_text("postgres")
        options = "--username=postgres --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --locale=C --no-sync"
        self.run("initdb", self.data, *options.split())

    def restore(self, backup: Path, as_standby: bool = False) -> None:
        """Makes a copy of a data folder this server's own."""
        backup.rename(self.data)
        if as_standby:
            (self.data / "standby.signal").touch()
        for path in [self.data, *self.data.rglob("*")]:
            self.give(path)

    def give(self, path: Path) -> None:
        if self.run_as:
            os.chown(path, self.run_as["user"], self.run_as["group"])

    def command(self) -> list[str]:
        if not self.data.exists():
            self.create()
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        return [str(self.programs / "postgres"), "-D", str(self.data), "-p", str(self.port), *settings]

    def is_ready(self) -> bool:
        command = [str(self.programs / "pg_isready"), "--quiet", "--host", HOST, "--port", str(self.port)]
        return subprocess.run(command, check=False).returncode == 0

    def url(self, database: str = "postgres", login: str = "postgres:postgres") -> str:
        return f"postgres://{login}@{HOST}:{self.port}/{database}"

    def connect(self, database: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(self.url(database), autocommit=True, prepare_threshold=None)
