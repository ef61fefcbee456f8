"""A backlog in MongoDB, and an idle window."""

import shutil
import sys
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
from bson import Decimal128

from measure import TIDEGATE, Cost, compare, measure
from servers import Mongo, Postgres

DOCUMENTS = 300_000
# Reads the stream's replies and decodes no event. Its interpreter's start counts too.
BARE_READER = """
import sys, bson, pymongo
start, left = bson.Timestamp(*map(int, sys.argv[2:4])), int(sys.argv[4])
stage = {"$changeStream": {"startAtOperationTime": start, "fullDocument": "updateLookup"}}
for reply in pymongo.MongoClient(sys.argv[1]).app.orders.aggregate_raw_batches([stage], batchSize=10000):
    left -= reply.count(b"\\x02operationType\\x00")
    if left <= 0:
        break
"""


def order(number: int) -> dict[str, object]:
    return {
        "customer": number * 6151 % 100_000,
        "status": ["new", "paid", "sent", "returned"][number % 4],
        "quantity": number % 9 + 1,
        "total": Decimal128(f"{number * 41 % 1_000_000}E-2"),
        "paid": number % 3 == 0,
        "address": f"{number % 9973} Estuary Street, Pier {number:08x}",
        "details": {"channel": "web", "voucher": number % 60},
        "placed_at": datetime(2026, 1, 1) + timedelta(seconds=number),
    }


def inserts_and_idle(_: Postgres, folder: Path, runs: int) -> None:
    with Mongo(folder / "mongo") as server:
        server.initiate()
        client, source = server.connect(), f"mongodb://{server.address}/app?collection=orders"
        client.app.orders.insert_one(order(0))

        def window(name: str, target: str) -> list[object]:
            return [
                TIDEGATE,
                "drain",
                "--source",
                source,
                "--target",
                target,
                "--checkpoint",
                f"{name}/state.db",
                "--json",
            ]

        def contender(name: str, target: str, count: Callable[[], int]) -> Callable[[], Cost]:
            measure(window(name, target), folder)
            shutil.copytree(folder / name, folder / f"{name}.saved")

            def run() -> Cost:
                shutil.rmtree(folder / name)
                shutil.copytree(folder / f"{name}.saved", folder / name)
                with (folder / "stdout").open("wb") as stdout:
                    cost = measure(window(name, target), folder, stdout)
                assert count() == DOCUMENTS
                return cost

            return run

        start = client.admin.command("hello")["operationTime"]
        bare = [sys.executable, "-c", BARE_READER, server.address, start.time, start.inc + 1, DOCUMENTS]
        in_lake = f"SELECT count(DISTINCT _id) FROM '{folder}/lake/lake/*/deltas/*.parquet'"
        contenders = {
            "a bare change stream": lambda: measure(bare, folder),
            "tidegate to Parquet": contender("lake", "lake/lake", lambda: duckdb.execute(in_lake).fetchall()[0][0]),
            "tidegate to JSON": contender("json", "stdout", lambda: (folder / "stdout").read_bytes().count(b"\n")),
        }
        for first in range(0, DOCUMENTS, 1000):
            client.app.orders.insert_many(map(order, range(first, first + 1000)))
        client.admin.command("fsync")
        compare("300,000 MongoDB inserts", runs, contenders)

        def beside_other_writes() -> Cost:
            client.app.other.insert_one({})
            return measure(window("lake", "lake/lake"), folder)

        idle = {"nothing written": lambda: measure(window("lake", "lake/lake"), folder)}
        compare("An idle window over MongoDB", runs * 7, idle | {"other collections written": beside_other_writes})
