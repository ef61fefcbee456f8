"""The benchmarks. Each checks that every row arrived, and the last lines say which goals were met."""

import argparse
import tempfile
import time
from pathlib import Path

import broker_cases
import lake_cases
import lambda_cases
import latency
import mongo_cases
import nats_ways
import postgres_cases
import slow_s3
from measure import Bench
from servers import HOME, Postgres

WITH_GOALS = {
    "inserts": postgres_cases.inserts,
    "pgbench": postgres_cases.pgbench,
    "open-transaction": postgres_cases.open_transaction,
    "snapshot": postgres_cases.snapshot,
    "mongo": mongo_cases.inserts_and_idle,
    "brokers": broker_cases.kafka_and_nats,
    "s3": slow_s3.commit,
    "idle": postgres_cases.idle,
    "tenfold": postgres_cases.tenfold,
}
OTHERS = {
    "tenfold-pgbench": postgres_cases.tenfold_pgbench,
    "tenfold-mongo": mongo_cases.tenfold,
    "huge-transaction": postgres_cases.huge_transaction,
    "many-tables": postgres_cases.many_tables,
    "nats-ways": nats_ways.rates,
    "latency": latency.to_nats,
    "large-load": lake_cases.large_load,
    "compaction": lake_cases.compaction,
    "cost": lambda_cases.cost,
    "cold-start": lambda_cases.cold_start,
}
CASES = WITH_GOALS | OTHERS
HELP = f"default: {', '.join(WITH_GOALS)}. The others: {', '.join(OTHERS)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), metavar="case", help=HELP)
    parser.add_argument("--runs", type=int, default=3, help="times are medians of this many runs; memory is the most")
    parser.add_argument("--debezium-runs", type=int, default=1, help="the same for Debezium; 0 leaves it out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the backlogs; the goals are for 1")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.debezium_runs < 0 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive, and --debezium-runs not negative")
    verdicts: list[str] = []
    peaks: dict[str, float] = {}
    try:
        for name in arguments.cases or WITH_GOALS:
            started = time.monotonic()
            with tempfile.TemporaryDirectory(prefix="bench-", dir=HOME) as scratch:
                folder = Path(scratch)
                folder.chmod(0o755)
                settings = {"shared_buffers": "1GB", "max_wal_size": "8GB", "autovacuum": "off", "fsync": "off"}
                with Postgres(folder / "postgres", None, programs=None, **settings) as server:
                    runs = arguments.runs, arguments.debezium_runs
                    CASES[name](Bench(server, folder, *runs, arguments.scale, verdicts, peaks))
            print(f"  ({name} took {time.monotonic() - started:.0f} s)", flush=True)
    finally:
        if verdicts:
            print("\nGoals", *verdicts, sep="\n")


if __name__ == "__main__":
    main()
