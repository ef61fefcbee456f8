"""Starts, awaits and stops a server's process."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

HOME = Path(os.environ["LOCAL_HOME"])
HOST = "127.0.0.1"
# A cluster chooses all its ports before any is bound.
CHOSEN_PORTS: set[int] = set()


def free_port() -> int:
    """Below the ports that the kernel hands out, or any connection might take it before its server starts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 27_000)
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            if port not in CHOSEN_PORTS:
                CHOSEN_PORTS.add(port)
                return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60, pause: float = 0.02) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(pause)


class Server:
    """One process, with its data and its log in `folder`."""

    stop_signal = signal.SIGTERM

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.folder, self.port = folder, port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.log = folder / "log"
        self.process: subprocess.Popen[bytes] | None = None
        self.run_as: dict[str, Any] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def command(self) -> list[str]:
        raise NotImplementedError

    def is_ready(self) -> bool:
        return is_listening(self.port)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        if is_listening(self.port):
            raise RuntimeError(
                f"port {self.port} is taken, so {type(self).__name__} cannot start; stop what listens there"
            )
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                start_new_session=True,
                **self.run_as,
            )

    def wait_until_ready(self) -> None:
        name = type(self).__name__
        process = self.process
        assert process, f"{name} has not been launched"
        try:
            wait_until(lambda: process.poll() is not None or self.is_ready(), f"{name} answers (see {self.log})", 240)
        except BaseException:
            self.kill()
            raise
        if process.poll() is not None:
            raise RuntimeError(f"{name} did not start:\n{self.log.read_text()[-2000:]}")

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def stop(self, how: signal.Signals | None = None) -> None:
        if self.process:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait()
            self.process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Cluster[Member: Server]:
    """Servers that need each other to start. Each of `members` can then be stopped, killed and started again."""

    def __init__(self, members: list[Member]) -> None:
        self.members = members
        self.address = ",".join(member.address for member in members)

    def start(self) -> None:
        try:
            for member in self.members:
                member.launch()
            for member in self.members:
                member.wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Kills them, because the last would wait for a quorum to take its leave of."""
        for member in self.members:
            member.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
