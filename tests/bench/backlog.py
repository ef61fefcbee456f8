"""A backlog in Postgres. It is written once, and every contender reads it from a copy of a slot made before."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import duckdb

import debezium
from measure import TIDEGATE, Bench, Contenders, Cost
from servers import Postgres, wait_until

COLUMNS = """(id bigint PRIMARY KEY, customer int NOT NULL, reference uuid NOT NULL, status text NOT NULL,
    quantity smallint NOT NULL, total numeric(12,2) NOT NULL, paid bool NOT NULL, address text, details jsonb,
    placed_at timestamptz NOT NULL)"""


def orders(table: str, first: int, count: int) -> str:
    return f"""
        INSERT INTO {table}
        SELECT n, n * 6151 % 100000, md5(n::text)::uuid, ('{{new,paid,sent,returned}}'::text[])[n % 4 + 1], n % 9 + 1,
               n * 41 % 1000000 / 100.0, n % 3 = 0, n % 9973 || ' Estuary Street, Pier ' || right(md5(n::text), 8),
               jsonb_build_object('channel', 'web', 'voucher', n % 60),
               timestamptz '2026-01-01' + n * interval '1.3579 s'
        FROM generate_series({first}::bigint, {first + count - 1}) n"""


def in_parquet(files: Path, column: str) -> int:
    """The number of distinct values."""
    query = f"SELECT count(DISTINCT {column}) FROM read_parquet(?, union_by_name = true)"
    return int(duckdb.execute(query, [str(files)]).fetchall()[0][0])


class Backlog:
    """A database with contenders that were set up before `write` is called."""

    def __init__(self, bench: Bench, tables: str = f"CREATE TABLE orders {COLUMNS}") -> None:
        self.bench, self.server, self.folder = bench, bench.postgres, bench.folder
        with self.server.connect() as admin:
            admin.execute("DROP DATABASE IF EXISTS bench")
            admin.execute("CREATE DATABASE bench")
        self.url, self.sql = self.server.url("bench"), self.server.connect("bench")
        self.sql.execute(tables)
        self.end = ""

    def tidegate(self, name: str, *arguments: object, catch_up: str = "on") -> list[object]:
        source = f"{self.url}?slot={name}&publication=bench&catch_up={catch_up}"
        # The Iceberg table has cases of its own.
        arguments += () if "--freshness" in arguments or self.bench.against else ("--freshness", "off")
        return [TIDEGATE, *arguments, "--source", source, "--checkpoint", f"{name}/state.db", "--json"]

    def pipeline(
        self, name: str, target: str, catch_up: str = "on", options: Sequence[str] = ()
    ) -> Callable[[], list[object]]:
        """Sets one up now. Returns what puts it back to this start, and gives the command that drains it."""
        home, saved = self.folder / name, self.folder / f"{name}.saved"
        self.bench.measure(self.tidegate(name, "init", "--target", target, "--snapshot", "never", *options))
        self.copy_slot(name, f"{name}_start")
        shutil.copytree(home, saved)

        def rewound() -> list[object]:
            shutil.rmtree(home)
            shutil.copytree(saved, home)
            self.copy_slot(f"{name}_start", name)
            return self.tidegate(name, "drain", "--target", target, "--window", "1h", *options, catch_up=catch_up)

        return rewound

    def to_lake(self, rows: int, name: str = "lake", catch_up: str = "on") -> Callable[[], Cost]:
        rewound = self.pipeline(name, f"{name}/lake", catch_up)

        def run() -> Cost:
            cost = self.bench.measure(rewound())
            assert in_parquet(self.folder / name / "lake/*/deltas/*.parquet", "__seq") == rows
            return cost

        return run

    def to_both(self, rows: int) -> Contenders:
        return {"tidegate to Parquet": self.to_lake(rows), "tidegate to JSON": self.to_json(rows)}

    def to_json(self, rows: int) -> Callable[[], Cost]:
        rewound = self.pipeline("json", "stdout")
        return lambda: self.bench.measure_events(rewound(), rows)

    def loading(self, rows: int) -> Callable[[], Cost]:
        """Of the table `orders`."""

        def run() -> Cost:
            cost = self.bench.measure(self.tidegate("load", "init", "--target", "load/lake"))
            assert in_parquet(self.folder / "load/lake/*/base/*.parquet", "id") == rows
            self.bench.measure(self.tidegate("load", "teardown", "--yes"))
            shutil.rmtree(self.folder / "load")
            return cost

        return run

    def debezium(self, rows: int) -> Contenders:
        """Call it before setting up any other contender, so that they never see its markers."""
        self.sql.execute("CREATE TABLE marker (id serial PRIMARY KEY)")
        contender = debezium.contender(
            self.bench,
            debezium.for_postgres(self.bench),
            rows,
            write_marker=lambda: self.sql.execute("INSERT INTO marker DEFAULT VALUES"),
            rewind=lambda: self.copy_slot("debezium_start", "debezium"),
        )
        if contender:
            self.copy_slot("debezium", "debezium_start")
        return contender

    def pg_recvlogical(self) -> Cost:
        self.copy_slot("lake_start", "peer")
        options = f"--start --no-loop --slot=peer --endpos={self.end} --fsync-interval=0 --file=/dev/null"
        plugin = ["--option=proto_version=1", "--option=publication_names=bench"]
        return self.bench.measure([Postgres.programs / "pg_recvlogical", "-d", self.url, *options.split(), *plugin])

    def copy_out(self) -> Cost:
        psql = [Postgres.programs / "psql", "--no-psqlrc", "--output=/dev/null", self.url]
        return self.bench.measure([*psql, "--command=COPY orders TO STDOUT"])

    def copy_slot(self, original: str, copy: str) -> None:
        self.drop_slot(copy)
        self.sql.execute("SELECT pg_copy_logical_replication_slot(%s, %s)", [original, copy])

    def drop_slot(self, name: str) -> None:
        slot = f"FROM pg_replication_slots WHERE slot_name = '{name}'"
        wait_until(lambda: not self.sql.execute(f"SELECT {slot} AND active").rowcount, f"slot {name} is free")
        self.sql.execute(f"SELECT pg_drop_replication_slot(slot_name) {slot}")

    def write(self, statements: list[str]) -> None:
        for statement in statements:
            self.sql.execute(statement)
        self.end = self.sql.execute("SELECT pg_current_wal_flush_lsn()::text").fetchall()[0][0]
        self.sql.execute("CHECKPOINT")

    def write_orders(self, rows: int) -> None:
        self.write([orders("orders", first, 1000) for first in range(0, rows, 1000)])

    def __enter__(self) -> "Backlog":
        return self

    def __exit__(self, *_: object) -> None:
        self.sql.close()
