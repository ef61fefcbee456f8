"""Starts a database, writes to it, drains it and shows the rows that arrived: demo.py TIDEGATE"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from servers import HOME, Postgres

TABLE = """
CREATE TABLE orders (id int PRIMARY KEY, item text, total numeric(8,2), shipped date);
INSERT INTO orders VALUES (1, 'rope', 19.90, NULL), (2, 'anchor', 240.00, NULL), (3, 'lantern', 35.50, NULL);"""
CHANGES = """
INSERT INTO orders VALUES (4, 'compass', 62.25, NULL);
UPDATE orders SET shipped = '2026-03-14' WHERE id = 1;
DELETE FROM orders WHERE id = 2;"""


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(query: str) -> None:
    print(query)
    print(duckdb.sql(query), flush=True)


def demo(tidegate: Path, postgres: Postgres) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TIDEGATE_")}

    def run(command: str) -> None:
        arguments = [command, "--source", postgres.url(), "--target", "./lake"]
        print("$ tidegate", *arguments, flush=True)
        subprocess.run([tidegate, *arguments], env=environment, check=True)

    with postgres.connect() as database:
        say(f"Postgres is running, with one table{TABLE}")
        database.execute(TABLE)
        say("The first window sets up and loads the rows that are there")
        run("drain")
        show("SELECT id, item, total, shipped FROM 'lake/public.orders/base/*.parquet'")
        say(f"tidegate has exited. The shop goes on{CHANGES}")
        database.execute(CHANGES)
    say("The next window delivers what changed")
    run("drain")
    show("SELECT __seq, __op, id, item, total, shipped FROM 'lake/public.orders/deltas/*.parquet'")
    say("The table as it is now, by the query that `tidegate sql orders` prints")
    query = subprocess.check_output([tidegate, "sql", "orders", "--target", "./lake"], env=environment, text=True)
    print(duckdb.sql(f"{query} ORDER BY id"), flush=True)
    say("A compaction folds the changes into the base, which is an Iceberg table too")
    run("compact")
    say("And the proof that the lake equals the database")
    run("verify")
    say("A window with nothing to do")
    run("drain")


def main() -> None:
    tidegate = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(prefix="demo-", dir=HOME) as folder, contextlib.chdir(folder):
        Path(folder).chmod(0o755)
        with Postgres(Path(folder) / "postgres") as postgres:
            demo(tidegate, postgres)
    say("The database and the lake have been removed. `localstack/local up` starts servers that stay.")


if __name__ == "__main__":
    main()
