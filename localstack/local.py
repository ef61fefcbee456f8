"""The servers for trying tidegate by hand, on fixed ports. Run it as localstack/local."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import HOME, Aws, Gcs, Kafka, Mongo, Nats, Postgres, Server, aws_environment, is_listening, wait_until

FOLDER = HOME / "running"
SERVERS: dict[str, tuple[type[Server], int]] = {
    "postgres": (Postgres, 54320),
    "aws": (Aws, 4566),
    "nats": (Nats, 4222),
    "kafka": (Kafka, 9092),
    "mongo": (Mongo, 27017),
}


def running_process(name: str) -> int | None:
    """The server's process id, unless that id has since gone to another program."""
    try:
        pid = int((FOLDER / name / "pid").read_text())
        return pid if Path(f"/proc/{pid}/cwd").resolve(strict=True).is_relative_to((FOLDER / name).resolve()) else None
    except OSError:
        return None


def up(name: str) -> None:
    kind, port = SERVERS[name]
    if not running_process(name):
        server = kind(FOLDER / name, port)
        server.start()
        assert server.process
        (FOLDER / name / "pid").write_text(str(server.process.pid))
        prepare(server)
    print(f"{name} is up on 127.0.0.1:{port}", file=sys.stderr)


def prepare(server: Server) -> None:
    if isinstance(server, Aws):
        server.client("s3").create_bucket(Bucket="lake")
    if isinstance(server, Mongo):
        server.initiate()
    if isinstance(server, Postgres):
        with server.connect() as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = 'app'").fetchone():
                connection.execute("CREATE DATABASE app")


def down(name: str) -> None:
    kind, port = SERVERS[name]
    if pid := running_process(name):
        os.kill(pid, kind.stop_signal)
        wait_until(lambda: not is_listening(port), f"{name} has stopped")
    shutil.rmtree(FOLDER / name, ignore_errors=True)


def print_environment() -> None:
    source = f"postgres://postgres:postgres@127.0.0.1:{SERVERS['postgres'][1]}/app"
    for name, value in (aws_environment(SERVERS["aws"][1]) | {"TIDEGATE_SOURCE": source}).items():
        print(f"export {name}={shlex.quote(value)}")
    print(f'export PATH="$PATH":{shlex.quote(str(HOME / "python/bin"))}:{shlex.quote(str(Postgres.programs))}')


def with_servers(command: list[str]) -> int:
    """The conformance suites find each target's server in a TEST_TARGET_* variable."""
    with tempfile.TemporaryDirectory() as name, Aws(Path(name, "aws")) as aws, Gcs() as gcs:
        prepare(aws)
        with Kafka(Path(name, "kafka")) as kafka, Nats(Path(name, "nats")) as nats:
            targets = {"S3": "lake/{new}", "GS": "lake/{new}", "KAFKA": kafka.address, "NATS": nats.address}
            variables = {f"TEST_TARGET_{scheme}": rest for scheme, rest in targets.items()}
            environment = os.environ | aws_environment(aws.port) | gcs.environment() | variables
            return subprocess.run(command, env=environment, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="localstack/local", description="Local servers, without Docker.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, text in [
        ("up", "start servers (default: postgres aws)"),
        ("down", "stop servers, and delete their data"),
    ]:
        commands.add_parser(name, help=text).add_argument("servers", nargs="*", choices=list(SERVERS))
    commands.add_parser("env", help="print the variables that point at them")
    commands.add_parser("with-servers", help="run a command beside throw-away AWS, GCS, Kafka and NATS").add_argument(
        "argv", nargs="..."
    )
    arguments = parser.parse_args()
    match arguments.command:
        case "up":
            for name in arguments.servers or ["postgres", "aws"]:
                up(name)
        case "down":
            for name in arguments.servers or SERVERS:
                down(name)
        case "env":
            print_environment()
        case _:
            return with_servers(arguments.argv)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, TimeoutError) as error:
        sys.exit(f"error: {error}")
