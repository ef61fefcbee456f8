"""The benchmarks. Each checks that every row arrived."""

import argparse
import tempfile
from pathlib import Path

import lake_cases
import lambda_cases
import latency
import mongo_cases
import postgres_cases
from servers import HOME, Postgres

CASES = {
    "inserts": postgres_cases.inserts,
    "huge-transaction": postgres_cases.huge_transaction,
    "many-tables": postgres_cases.many_tables,
    "snapshot": postgres_cases.snapshot,
    "large-load": lake_cases.large_load,
    "compaction": lake_cases.compaction,
    "idle": postgres_cases.idle,
    "mongo": mongo_cases.inserts_and_idle,
    "latency": latency.to_nats,
    "cost": lambda_cases.cost,
    "cold-start": lambda_cases.cold_start,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="default: all")
    parser.add_argument("--runs", type=int, default=3, help="times are medians of this many runs; memory is the most")
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=HOME) as scratch:
            folder = Path(scratch)
            folder.chmod(0o755)
            settings = {"shared_buffers": "1GB", "max_wal_size": "8GB", "autovacuum": "off", "fsync": "off"}
            with Postgres(folder / "postgres", None, **settings) as server:
                CASES[name](server, folder, arguments.runs)


if __name__ == "__main__":
    main()
