"""A backlog to Kafka and to NATS, beside bare producers of the same messages. Every run gets an empty broker."""

import contextlib
import itertools
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator

from backlog import Backlog
from harness.brokers import NatsReader
from measure import Bench, Cost
from servers import HOME, HOST, Kafka, Nats, Server

ROWS = 300_000
TOPIC = "tidegate.public.orders"
STDOUT = "tidegate to stdout"
LIKE_TIDEGATE = ["transactional.id=bare", "batch.size=262144", "socket.nagle.disable=true"]
BATCH = 1000


def printed_events(bench: Bench) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of the last run to stdout."""
    with (bench.folder / "events").open("rb") as lines:
        for line in lines:
            key, _, value = line.partition(b',"key":')[2].partition(b',"value":')
            yield key, value.removesuffix(b"}\n")


def set_up(backlog: Backlog, broker: Server, target: str) -> Callable[[], list[object]]:
    backlog.bench.other_servers.append(broker)
    with broker:
        rewound = backlog.pipeline(type(broker).__name__.lower(), target)
    shutil.copytree(broker.folder / "data", broker.folder / "saved")
    return rewound


@contextlib.contextmanager
def emptied(broker: Server) -> Iterator[None]:
    """Of all but what setting up left."""
    shutil.rmtree(broker.folder / "data")
    shutil.copytree(broker.folder / "saved", broker.folder / "data")
    broker.start()
    try:
        yield
    finally:
        broker.stop(signal.SIGKILL)


def to_kafka(bench: Bench, backlog: Backlog, rows: int) -> dict[str, Callable[[], Cost]]:
    broker = Kafka(bench.folder / "kafka-server")
    address, messages = f"{HOST}:{broker.port}", bench.folder / "messages"
    kcat = [str(HOME / "kcat/bin/kcat"), "-b", address, "-t", TOPIC]
    rewound = set_up(backlog, broker, f"kafka://{address}?partitions=1")

    def checked(command: list[object]) -> Cost:
        with emptied(broker):
            cost = bench.measure(command)
            a_dot_each = [*kcat, "-Ceqf", "."]
            assert len(subprocess.run(a_dot_each, capture_output=True, check=True).stdout) == rows
            return cost

    def bare() -> Cost:
        if not messages.exists():
            with messages.open("wb") as file:
                file.writelines(b"%b\t%b\n" % event for event in printed_events(bench))
        return checked([*kcat, "-P", "-K", "\t", *(f"-X{setting}" for setting in LIKE_TIDEGATE), "-l", messages])

    return {"a bare producer to Kafka": bare, "tidegate to Kafka": lambda: checked(rewound())}


def to_nats(bench: Bench, backlog: Backlog, rows: int) -> dict[str, Callable[[], Cost]]:
    broker = Nats(bench.folder / "nats-server")
    reader, writes = NatsReader(f"{HOST}:{broker.port}", "tidegate"), list[bytes]()
    rewound = set_up(backlog, broker, f"nats://{reader.address}")

    def checked(run: Callable[[], Cost]) -> Cost:
        with emptied(broker):
            cost = run()
            assert reader.info().state.messages == rows
            return cost

    def bare() -> Cost:
        if not writes:
            messages = (nats_message(number, event, rows) for number, event in enumerate(printed_events(bench)))
            writes.extend(map(b"".join, itertools.batched(messages, BATCH)))
        with socket.create_connection((HOST, broker.port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            server.sendall(b'CONNECT {"headers":true,"verbose":false}\r\nSUB reply 1\r\nPING\r\n')
            while b"PONG" not in server.recv(1 << 16):
                pass
            return bench.measure_here(lambda: publish(server, writes))

    return {
        "a bare producer to NATS": lambda: checked(bare),
        "tidegate to NATS": lambda: checked(lambda: bench.measure(rewound())),
    }


def nats_message(number: int, event: tuple[bytes, bytes], count: int) -> bytes:
    """With headers like tidegate's, and of their size."""
    key, body = event
    writer = "2-0123456789abcdef-0"
    batch, index = divmod(number, BATCH)
    commits = index + 1 == BATCH or number + 1 == count
    headers = f"NATS/1.0\r\nNats-Msg-Id: {writer}-{number}\r\nTidegate-Key: {key.decode()}\r\n"
    headers += f"Nats-Batch-Id: {writer}-{batch}\r\nNats-Batch-Sequence: {index + 1}\r\n"
    headers += f"Nats-Expected-Last-Sequence: {number}\r\n" if index == 0 else ""
    headers += "Nats-Batch-Commit: 1\r\n" if commits else ""
    headers += f"Tidegate-Position: 1 {'0' * 32} 2 1 100000000 {number % 1000} - 1 0\r\n\r\n"
    line = f"HPUB {TOPIC} {'reply ' if commits else ''}{len(headers)} {len(headers) + len(body)}"
    return f"{line}\r\n{headers}".encode() + body + b"\r\n"


def publish(server: socket.socket, batches: list[bytes]) -> None:
    """Sends bytes that were made beforehand, and awaits each batch's confirmation, which ends in a brace."""
    for batch in batches:
        server.sendall(batch)
        while b"}" not in (reply := server.recv(1 << 16)):
            assert reply, "NATS hung up"


def kafka_and_nats(bench: Bench) -> None:
    rows = bench.scaled(ROWS)
    with Backlog(bench) as backlog:
        contenders = {STDOUT: backlog.to_json(rows)} | to_kafka(bench, backlog, rows) | to_nats(bench, backlog, rows)
        backlog.write_orders(rows)
        costs = bench.compare(f"{rows:,} inserts to brokers", contenders)
    for broker in ("Kafka", "NATS"):
        slower = max(costs[STDOUT].seconds, costs[f"a bare producer to {broker}"].seconds)
        share = slower / costs[f"tidegate to {broker}"].seconds
        bench.at_least(f"{broker}, share of the lower of a bare producer's rate and stdout's", share, 0.8)
    bench.judge_memory("brokers", costs)
