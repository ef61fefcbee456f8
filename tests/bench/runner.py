"""Runs the cases that the command line names, each with a Postgres of its own."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measure import TIDEGATE, Bench
from servers import HOME, Postgres

Cases = dict[str, Callable[[Bench], None]]


def evict(binary: Path) -> None:
    """Resident memory includes mapped code, and varies by a third with how the file came into the page cache."""
    with binary.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(program: str, description: str, usual: Cases, others: Cases) -> None:
    cases = usual | others
    listed = f"default: {', '.join(usual)}" + (f". The others: {', '.join(others)}" if others else "")
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("cases", nargs="*", choices=list(cases), metavar="case", help=listed)
    parser.add_argument("--runs", type=int, default=3, help="times are medians of this many runs; memory is the most")
    parser.add_argument("--debezium-runs", type=int, default=1, help="the same for Debezium; 0 leaves it out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the backlogs; the goals are for 1")
    parser.add_argument("--against", type=Path, help="an older binary, which takes turns with this build")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.debezium_runs < 0 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive, and --debezium-runs not negative")
    against = arguments.against and arguments.against.resolve()
    for binary in (TIDEGATE, against) if against else ():
        evict(binary)
    verdicts: list[str] = []
    peaks: dict[str, float] = {}
    try:
        for name in arguments.cases or usual:
            started = time.monotonic()
            with tempfile.TemporaryDirectory(prefix="bench-", dir=HOME) as scratch:
                folder = Path(scratch)
                folder.chmod(0o755)
                settings = {"shared_buffers": "1GB", "max_wal_size": "8GB", "autovacuum": "off", "fsync": "off"}
                with Postgres(folder / "postgres", None, programs=None, **settings) as server:
                    runs = arguments.runs, arguments.debezium_runs
                    cases[name](Bench(server, folder, *runs, arguments.scale, verdicts, peaks, against))
            print(f"  ({name} took {time.monotonic() - started:.0f} s)", flush=True)
    finally:
        if verdicts:
            print("\nGoals", *verdicts, sep="\n")
