"""The cost of a current Iceberg table: 1,000 scattered changes a window, and then an update of every row."""

import contextlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.compute
import pyarrow.parquet

import slow_s3
from backlog import COLUMNS, Backlog, orders
from harness.iceberg_readers import ask_clickhouse, by_pyiceberg
from harness.loopback import LoopbackServer
from lake_cases import base_files
from measure import Bench, Cost
from servers import aws_environment

ROWS, CHANGES, WINDOWS = 10_000_000, 1000, 120
# A load reads in the key's order, so these leave the same files as random ones do, and are quicker to make.
UUID = "(lpad(to_hex({0} * {1}), 12, '0') || left(md5(({0})::text), 20))::uuid"


class Orders:
    def __init__(self, backlog: Backlog, rows: int, has_uuids: bool) -> None:
        self.backlog, self.rows, self.windows = backlog, rows, 0
        self.key = UUID.format("n", (1 << 48) // rows) if has_uuids else "n"
        self.target, self.environment = "lake/lake", dict[str, str]()
        self.lake = backlog.folder / self.target
        self.table = self.lake / "public.orders"

    def run(self, *arguments: object) -> Cost:
        command = self.backlog.tidegate("lake", *arguments, "--target", self.target)
        return self.backlog.bench.measure(command, environment=self.environment)

    def window(self) -> Cost:
        """The deltas are committed first, so that the second window does nothing but follow them."""
        keys = (
            f"SELECT {self.key} FROM generate_series({self.windows}::bigint, {self.rows - 1}, {self.rows // CHANGES}) n"
        )
        self.backlog.sql.execute(f"UPDATE orders SET status = 'changed' WHERE id = ANY(ARRAY({keys}))")
        self.windows += 1
        self.run("drain")
        slow_s3.REQUESTS.clear()
        return self.run("drain", "--freshness", "0s")

    def size(self, *folders: str) -> int:
        return sum(path.stat().st_size for folder in folders for path in self.table.glob(f"{folder}/*"))

    def written(self) -> int:
        """Nothing is deleted while the case runs."""
        return self.size("data", "metadata", "base", "base_metadata", "deleted")

    def check(self, changed: int) -> None:
        query = f"SELECT count(), countIf(status = 'changed') FROM icebergLocal('{self.table}')"
        assert str(ask_clickhouse(query, "CSV")).strip() == f"{self.rows},{changed}"


def read_times(table: Path) -> dict[str, float]:
    """CPU seconds for all rows and columns: the least of three runs."""

    def by_clickhouse() -> None:
        ask_clickhouse(f"SELECT * FROM icebergLocal('{table}')", "Null")

    def timed(read: Callable[[], object]) -> float:
        started = time.process_time()
        read()
        return time.process_time() - started

    readers = {"pyiceberg": lambda: by_pyiceberg(table), "ClickHouse": by_clickhouse}
    return {name: min(timed(read) for _ in range(3)) for name, read in readers.items()}


def filled(backlog: Backlog, rows: int, has_uuids: bool) -> Orders:
    table = Orders(backlog, rows, has_uuids)
    backlog.write([orders("orders", 0, rows).replace("SELECT n,", f"SELECT {table.key},"), "VACUUM ANALYZE"])
    return table


def judge_windows(bench: Bench, title: str, costs: list[Cost], idle: Cost) -> None:
    added = [cost.cpu_seconds - idle.cpu_seconds for cost in costs]
    print(f"  {title}: a window adds {statistics.median(added):.2f} s of CPU, and at most {max(added):.2f} s")
    bench.at_most(f"{title}, a window's most added CPU, s", max(added), 2)
    bench.at_most(f"{title}, a window's memory, MB", max(cost.peak_mb for cost in costs), 256)


def scattered(bench: Bench, has_uuids: bool) -> None:
    title = "UUID keys" if has_uuids else "rising keys"
    columns = COLUMNS.replace("id bigint", "id uuid") if has_uuids else COLUMNS
    with Backlog(bench, f"CREATE TABLE orders {columns}") as backlog:
        table = filled(backlog, bench.scaled(ROWS), has_uuids)
        load, copy = table.run("init"), table.run("init", "--freshness", "0s")
        base, current, loaded = table.size("base"), table.size("data"), table.written()
        print(f"\n{title}: the load takes {load.cpu_seconds:.1f} s of CPU and {base / 1e6:.0f} MB;", end=" ")
        print(
            f"the first snapshot {copy.cpu_seconds:.1f} s, {current / 1e6:.0f} MB, and {copy.peak_mb:.0f} MB of memory"
        )
        clean, costs = read_times(table.table), []
        for window in range(WINDOWS):
            costs.append(table.window())
            if window % 60 == 59:
                table.run("compact", "--if-worthwhile", "--freshness", "0s")
        table.check(WINDOWS * CHANGES)
        judge_windows(bench, title, costs, table.run("drain"))
        written = table.written() - loaded + table.size("deltas")
        bench.at_most(f"{title}, all that {WINDOWS} windows wrote, as a share of the table", written / current, 0.2)
        for reader, seconds in read_times(table.table).items():
            bench.at_most(f"{title}, a full read by {reader}, times a clean table's", seconds / clean[reader], 3)
        if has_uuids:
            update_all(bench, table, base, current)
        count_requests(bench, title, table)


def update_all(bench: Bench, table: Orders, base: int, current: int) -> None:
    before = table.size("base"), table.size("data", "metadata")
    # Each part is scattered over all the keys.
    table.backlog.write([f"UPDATE orders SET status = 'changed' WHERE customer % 50 = {part}" for part in range(50)])
    table.run("drain", "--window", "1h")
    follow, fold = table.run("drain", "--window", "1h", "--freshness", "0s"), table.run("compact", "--freshness", "0s")
    table.check(table.rows)
    statuses = pyarrow.parquet.ParquetDataset(list(base_files(table.backlog.folder))).read(["status"])["status"]
    assert len(statuses) == table.rows and pyarrow.compute.unique(statuses).to_pylist() == ["changed"]
    times = (table.size("base") - before[0]) / base, (table.size("data", "metadata") - before[1]) / current
    for what, written, cost in [("the base", times[0], fold), ("the Iceberg table", times[1], follow)]:
        print(f"  Updating every row writes {what} {written:.2f} times, in", end=" ")
        print(f"{cost.cpu_seconds:.0f} s of CPU and {cost.peak_mb:.0f} MB")
    bench.at_most("updating every row, times that the table is written", sum(times), 3)


def count_requests(bench: Bench, title: str, table: Orders) -> None:
    """The same rows, in a new lake on S3."""
    table.run("teardown", "--yes")
    with contextlib.closing(LoopbackServer(slow_s3.PromptHandler)) as s3:
        table.target, table.environment = "s3://bucket/lake", aws_environment(s3.port)
        table.run("init", "--freshness", "0s")
        costs, counts = [], []
        for _ in range(10):
            costs.append(table.window())
            counts.append(slow_s3.REQUESTS.copy())
        slow_s3.REQUESTS.clear()
        idle = table.run("drain")
        most = max((count - slow_s3.REQUESTS for count in counts), key=lambda count: count.total())
    slow_s3.OBJECTS.clear()
    judge_windows(bench, f"{title} on S3", costs, idle)
    print(f"  It adds at most these requests: {dict(most)}")
    bench.at_most(f"{title}, a window's added requests", most.total(), 150)


def rising_keys(bench: Bench) -> None:
    scattered(bench, has_uuids=False)


def uuid_keys(bench: Bench) -> None:
    scattered(bench, has_uuids=True)


def tenfold(bench: Bench) -> None:
    """Only the keys are read, so the other columns are few."""
    with Backlog(bench, "CREATE TABLE orders (id uuid, status text)") as backlog:
        table = Orders(backlog, bench.scaled(10 * ROWS), has_uuids=True)
        fill = f"INSERT INTO orders SELECT {table.key}, 'new' FROM generate_series(0::bigint, {table.rows - 1}) n"
        backlog.write([fill, "ALTER TABLE orders ADD PRIMARY KEY (id)"])
        table.run("init", "--freshness", "0s")
        costs, idle = [table.window() for _ in range(5)], table.run("drain")
        table.check(5 * CHANGES)
        added = statistics.median(cost.cpu_seconds for cost in costs) - idle.cpu_seconds
        files = len(list(table.table.glob("data/*")))
        print(f"\n{table.rows:,} UUID keys in {files} files of {table.size('data') / 1e6:.0f} MB:", end=" ")
        print(f"a window adds {added:.1f} s of CPU, in {max(cost.peak_mb for cost in costs):.0f} MB")
