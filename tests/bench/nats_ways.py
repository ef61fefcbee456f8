"""A backlog to NATS in atomic batches and one by one, on one server and on three."""

import contextlib
from collections.abc import Callable

from backlog import Backlog
from harness.brokers import NatsReader
from measure import Bench, Cost
from servers import CURRENT_NATS, OLDEST_NATS, Nats, NatsCluster

ROWS = 100_000
WAYS = {CURRENT_NATS: ["batches", "singly"], OLDEST_NATS: ["singly"]}


def contender(backlog: Backlog, name: str, address: str, way: str, rows: int) -> Callable[[], Cost]:
    reader = NatsReader(address, name)
    options = ["--id", name]
    # With a duplicate window that is not tidegate's own, it leaves the stream as it is.
    settings = {
        "num_replicas": len(address.split(",")),
        "duplicate_window": 2,
        "allow_atomic": way == "batches" or None,
    }
    reader.create(**settings)
    rewound = backlog.pipeline(name, f"nats://{address}", options=options)

    def run() -> Cost:
        cost = backlog.bench.measure(rewound())
        assert reader.info().state.messages == rows
        reader.request(f"STREAM.DELETE.{name}")
        reader.create(**settings)
        return cost

    return run


def rates(bench: Bench) -> None:
    rows = bench.scaled(ROWS)
    contenders: dict[str, Callable[[], Cost]] = {}
    with contextlib.ExitStack() as servers, Backlog(bench) as backlog:
        for version, ways in WAYS.items():
            one = servers.enter_context(Nats(bench.folder / f"one-{version}", version=version))
            three = servers.enter_context(NatsCluster(bench.folder / f"three-{version}", version))
            bench.other_servers += [one, *three.members]
            for size, address in [("one", one.address), ("three", three.address)]:
                for way in ways:
                    name = f"way{len(contenders)}"
                    contenders[f"{version}, {size}, {way}"] = contender(backlog, name, address, way, rows)
        backlog.write_orders(rows)
        bench.compare(f"{rows:,} inserts to NATS", contenders)
