"""Backlogs in Postgres. Each is written once, and every contender reads it from a copy of the same slot."""

import shutil
from collections.abc import Callable
from pathlib import Path

import duckdb

from measure import TIDEGATE, Cost, compare, measure
from servers import Postgres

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


class Backlog:
    """A database with pipelines that were set up before `write` is called."""

    def __init__(self, server: Postgres, folder: Path, tables: str) -> None:
        self.server, self.folder = server, folder
        with server.connect() as admin:
            admin.execute("DROP DATABASE IF EXISTS bench")
            admin.execute("CREATE DATABASE bench")
        self.sql = server.connect("bench")
        self.sql.execute(tables)
        self.end = ""

    def tidegate(self, name: str, *arguments: object) -> list[object]:
        source = f"{self.server.url('bench')}?slot={name}&publication=bench"
        return [TIDEGATE, *arguments, "--source", source, "--checkpoint", f"{name}/state.db", "--json"]

    def contender(self, name: str, target: Callable[[], str], check: Callable[[Cost], None]) -> Callable[[], Cost]:
        """Sets a pipeline up now, and returns what drains the backlog from that start, again and again."""
        home, saved = self.folder / name, self.folder / f"{name}.saved"
        measure(self.tidegate(name, "init", "--target", target(), "--snapshot", "never"), self.folder)
        self.sql.execute("SELECT pg_copy_logical_replication_slot(%s, %s)", [name, f"{name}_start"])
        shutil.rmtree(saved, ignore_errors=True)
        home.rename(saved)

        def run() -> Cost:
            shutil.copytree(saved, home)
            self.rewind(name, f"{name}_start")
            with (self.folder / "stdout").open("wb") as stdout:
                command = self.tidegate(name, "drain", "--target", target(), "--window", "10m")
                cost = measure(command, self.folder, stdout if target() == "stdout" else None)
            check(cost)
            shutil.rmtree(home)
            return cost

        return run

    def to_lake(self, rows: int) -> Callable[[], Cost]:
        def check(_: Cost) -> None:
            found = duckdb.execute(f"SELECT count(DISTINCT __seq) FROM '{self.folder}/lake/lake/*/deltas/*.parquet'")
            assert found.fetchall() == [(rows,)]

        return self.contender("lake", lambda: "lake/lake", check)

    def to_json(self, rows: int) -> Callable[[], Cost]:
        def check(_: Cost) -> None:
            with (self.folder / "stdout").open("rb") as lines:
                assert sum(b'"op":"c"' in line for line in lines) == rows

        return self.contender("json", lambda: "stdout", check)

    def rewind(self, slot: str, start: str) -> None:
        self.sql.execute(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s", [slot]
        )
        self.sql.execute("SELECT pg_copy_logical_replication_slot(%s, %s)", [start, slot])

    def write(self, statements: list[str]) -> None:
        for statement in statements:
            self.sql.execute(statement)
        self.end = self.sql.execute("SELECT pg_current_wal_flush_lsn()::text").fetchall()[0][0]
        self.sql.execute("CHECKPOINT")

    def pg_recvlogical(self) -> Cost:
        self.rewind("peer", "lake_start")
        options = [
            "--start",
            "--no-loop",
            "--slot=peer",
            f"--endpos={self.end}",
            "--fsync-interval=0",
            "--file=/dev/null",
        ]
        plugin = ["--option=proto_version=1", "--option=publication_names=bench"]
        return measure(
            [Postgres.programs / "pg_recvlogical", "-d", self.server.url("bench"), *options, *plugin], self.folder
        )

    def __enter__(self) -> "Backlog":
        return self

    def __exit__(self, *_: object) -> None:
        self.sql.close()


def inserts(server: Postgres, folder: Path, runs: int) -> None:
    with Backlog(server, folder, f"CREATE TABLE orders {COLUMNS}") as backlog:
        contenders = {"pg_recvlogical": backlog.pg_recvlogical, "tidegate to Parquet": backlog.to_lake(1_000_000)}
        contenders["tidegate to JSON"] = backlog.to_json(1_000_000)
        backlog.write([orders("orders", first, 1000) for first in range(0, 1_000_000, 1000)])
        compare("1,000,000 ten-column inserts, 1,000 a transaction", runs, contenders)


def huge_transaction(server: Postgres, folder: Path, runs: int) -> None:
    with Backlog(server, folder, "CREATE TABLE notes (id int PRIMARY KEY, body text)") as backlog:
        contenders = {"pg_recvlogical": backlog.pg_recvlogical, "tidegate to Parquet": backlog.to_lake(600_000)}
        # Random, so that compression cannot shrink what is held on the way out.
        body = "(SELECT string_agg(md5(n || '.' || part), '') FROM generate_series(1, 32) part)"
        backlog.write([f"INSERT INTO notes SELECT n, {body} FROM generate_series(1, 600000) n"])
        compare("One transaction of 600,000 rows of 1 kB", runs, contenders)


def many_tables(server: Postgres, folder: Path, runs: int) -> None:
    tables = [f"orders_{number}" for number in range(500)]
    with Backlog(server, folder, ";".join(f"CREATE TABLE {table} {COLUMNS}" for table in tables)) as backlog:
        contenders = {"pg_recvlogical": backlog.pg_recvlogical, "tidegate to Parquet": backlog.to_lake(1_000_000)}
        backlog.write([";".join(orders(table, first, 100) for table in tables) for first in range(0, 2000, 100)])
        compare("1,000,000 inserts into 500 tables at once", runs, contenders)


def snapshot(server: Postgres, folder: Path, runs: int) -> None:
    with Backlog(server, folder, f"CREATE TABLE orders {COLUMNS}") as backlog:
        backlog.write([orders("orders", 0, 1_000_000), "VACUUM ANALYZE"])

        def load() -> Cost:
            cost = measure(backlog.tidegate("load", "init", "--target", "load/lake"), folder)
            found = duckdb.execute(f"SELECT count(DISTINCT id) FROM '{folder}/load/lake/*/base/*.parquet'")
            assert found.fetchall() == [(1_000_000,)]
            measure(backlog.tidegate("load", "teardown", "--yes"), folder)
            shutil.rmtree(folder / "load")
            return cost

        copy = [
            Postgres.programs / "psql",
            server.url("bench"),
            "--output=/dev/null",
            "--command=COPY orders TO STDOUT",
        ]
        compare(
            "Loading 1,000,000 rows",
            runs,
            {"COPY TO STDOUT": lambda: measure(copy, folder), "tidegate to Parquet": load},
        )


def idle(server: Postgres, folder: Path, runs: int) -> None:
    tables = ";".join(f"CREATE TABLE orders_{number} {COLUMNS}" for number in range(10))
    with Backlog(server, folder, f"{tables}; CREATE TABLE other (n int)") as backlog:
        window = backlog.tidegate("idle", "drain", "--target", "idle/lake")
        measure(window, folder)

        def beside_other_writes() -> Cost:
            backlog.sql.execute("INSERT INTO other VALUES (1)")
            return measure(window, folder)

        contenders = {"nothing written": lambda: measure(window, folder), "other tables written": beside_other_writes}
        compare("An idle window over ten tables, with a folder and SQLite", runs * 7, contenders)
