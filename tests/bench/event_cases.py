"""What Avro and transforms cost beside plain JSON. All print to a file, where Avro also pays for base64."""

import functools
from collections.abc import Callable

from backlog import Backlog
from measure import Bench, Cost, lines_with
from servers.schema_registry import SchemaRegistry

ROWS = 1_000_000
JSON, AVRO, CHAIN = "tidegate to JSON", "tidegate to Avro", "tidegate, flattened and routed"
FLATTEN_AND_ROUTE = [
    "transforms=unwrap,route",
    "transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState",
    "transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter",
    r"transforms.route.regex=.*\.([^.]+)",
    "transforms.route.replacement=cdc.$1",
]


def printed(bench: Bench, rewound: Callable[[], list[object]], topic: str, rows: int) -> Cost:
    with (bench.folder / "events").open("wb") as events:
        cost = bench.measure(rewound(), events)
    assert (found := lines_with(f'{{"topic":"{topic}"', bench.folder / "events")) == rows, f"{found} of {rows} arrived"
    return cost


def avro_and_transforms(bench: Bench) -> None:
    rows = bench.scaled(ROWS)
    with Backlog(bench) as backlog, SchemaRegistry() as registry:

        def contender(name: str, topic: str, properties: list[str]) -> Callable[[], Cost]:
            rewound = backlog.pipeline(name, "stdout", options=[f"--set={line}" for line in properties])
            return functools.partial(printed, bench, rewound, topic, rows)

        options = ["=io.confluent.connect.avro.AvroConverter", f".schema.registry.url={registry.url}"]
        avro = [f"{part}.converter{option}" for part in ("key", "value") for option in options]
        contenders = {
            JSON: contender("json", "tidegate.public.orders", []),
            AVRO: contender("avro", "tidegate.public.orders", avro),
            CHAIN: contender("chain", "cdc.orders", FLATTEN_AND_ROUTE),
        }
        backlog.write_orders(rows)
        costs = bench.compare(f"{rows:,} ten-column inserts, in other forms", contenders)
    bench.at_most("Avro, times JSON's CPU", costs[AVRO].cpu_seconds / costs[JSON].cpu_seconds, 1)
    bench.at_most("flatten and route, times JSON's CPU", costs[CHAIN].cpu_seconds / costs[JSON].cpu_seconds, 1.1)
    bench.judge_memory("other forms", costs)
