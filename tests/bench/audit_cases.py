"""The audit of 10,000,000 rows: how long a pass takes, and what it finds under writes and kills."""

import json
import random
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from backlog import Backlog, orders
from lake_cases import base_files
from measure import Bench, Cost

ROWS = 10_000_000


def full_pass(bench: Bench) -> None:
    rows = bench.scaled(ROWS)
    with Backlog(bench) as backlog:
        load(backlog, rows)

        def audit() -> Cost:
            cost = bench.measure(command(backlog, "init", "--audit", "1ms"))
            report = json.loads((bench.folder / "output").read_text().splitlines()[-1])
            assert (report["compared_rows"], report.get("differing_rows")) == (rows, None), report
            return cost

        costs = bench.compare(f"Auditing {rows:,} rows", {"COPY TO STDOUT": backlog.copy_out, "tidegate": audit})
        bench.at_most("an audit, times COPY's time", costs["tidegate"].seconds / costs["COPY TO STDOUT"].seconds, 1.5)
        bench.judge_memory("an audit", costs)


def under_writes_and_kills(bench: Bench) -> None:
    rows, chance = bench.scaled(ROWS), random.Random(1)
    with Backlog(bench) as backlog:
        load(backlog, rows)
        spoil(sorted(base_files(bench.folder)), chance)
        drain = command(backlog, "drain", "--audit", "1d", "--repair", "--lease", "500ms", "--window", "8s")
        before, windows, kills, logs = rows_read(backlog), 0, 0, ""
        with writing(backlog, rows) as writes:
            while not status(backlog)["tables"][0]["proven_at"]:
                window = subprocess.Popen(drain, cwd=bench.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
                try:
                    logs += window.communicate(timeout=chance.uniform(1, 12))[0].decode()
                    assert window.returncode == 0, logs
                except subprocess.TimeoutExpired:
                    window.kill()
                    logs += window.communicate()[0].decode()
                    kills += 1
                    time.sleep(0.6)
                windows += 1
        read = rows_read(backlog) - before - len(writes)
        bench.measure(command(backlog, "init"))
        bench.measure(command(backlog, "verify"))
        found = {
            part for line in logs.splitlines() if "WARN" in line for part in line.partition(" rows: ")[2].split(", ")
        }
        kinds = sorted(part.split()[0] for part in found if part)
        again = sum(period["snapshot_rows"] for period in status(backlog)["recent_windows"]) - rows
        print(f"\n{windows} windows, of which {kills} were killed, beside {len(writes)} writes")
        print(
            f"  Postgres handed out {read / rows:.2f} times the table's rows, with those of the turns that were killed"
        )
        bench.judge(kinds == ["altered", "extra", "missing"], f"the audit named {sorted(found - {''})}")
        bench.at_most("rows that the audit wrote again", again, 2)
        read_again(backlog, rows, chance)


def read_again(backlog: Backlog, rows: int, chance: random.Random) -> None:
    """With no kill, the server's own count shows what was read a second time."""
    backlog.bench.measure(command(backlog, "compact"))
    spoil(sorted(base_files(backlog.folder)), chance)
    before = rows_read(backlog)
    with writing(backlog, rows) as writes:
        backlog.bench.measure(command(backlog, "init", "--audit", "1ms", "--repair"))
    again = rows_read(backlog) - before - len(writes) - rows
    backlog.bench.at_most("per cent of the table that was read a second time", 100 * again / rows, 1)
    backlog.bench.measure(command(backlog, "verify"))


def command(backlog: Backlog, *arguments: str) -> list[str]:
    return [str(part) for part in backlog.tidegate("lake", *arguments, "--target", "lake/lake")]


def load(backlog: Backlog, rows: int) -> None:
    backlog.write([orders("orders", 0, rows), "VACUUM ANALYZE"])
    backlog.bench.measure(command(backlog, "init", "--workers", "2"))


def status(backlog: Backlog) -> Any:
    return json.loads(subprocess.check_output(command(backlog, "status"), cwd=backlog.folder))


def rows_read(backlog: Backlog) -> int:
    # A session reports its counts as it ends.
    time.sleep(1.5)
    query = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'orders'"
    return int(backlog.sql.execute(query).fetchall()[0][0])


def spoil(files: list[str], chance: random.Random) -> None:
    """Alters a row in one file, removes one from another, and adds one to the file with the lowest keys."""
    lowest = min(files, key=lambda file: pyarrow.parquet.read_table(file, columns=["id"])["id"][0].as_py())
    for kind, file in [("altered", chance.choice(files)), ("missing", chance.choice(files)), ("extra", lowest)]:
        table = pyarrow.parquet.ParquetFile(file).read()
        rows = table.to_pylist()
        index = chance.choice([index for index, row in enumerate(rows) if row["id"] % 2])
        if kind == "altered":
            rows[index]["status"] = "wrong"
        elif kind == "missing":
            del rows[index]
        else:
            rows.insert(0, rows[0] | {"id": -1})
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, table.schema), Path(file))


@contextmanager
def writing(backlog: Backlog, rows: int) -> Iterator[list[int]]:
    """Updates rows with even keys, which are never spoilt. Yields those keys."""
    keys: list[int] = []
    chance, is_over = random.Random(2), threading.Event()

    def write() -> None:
        with backlog.server.connect("bench") as sql:
            while not is_over.wait(0.002):
                keys.append(2 * chance.randrange(rows // 2))
                sql.execute("UPDATE orders SET quantity = quantity + 1 WHERE id = %s", [keys[-1]])

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield keys
    finally:
        is_over.set()
        thread.join()
