"""Times a process, and prints medians."""

import json
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

PROJECT = Path(__file__).parents[2]
TIDEGATE = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "release/tidegate"


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    # The last line that it printed.
    said: str = ""

    def report(self) -> Any:
        return json.loads(self.said)


def peak_kb(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), default=0)


def measure(command: Sequence[object], folder: Path, stdout: IO[bytes] | None = None) -> Cost:
    """From the start of the process to its exit."""
    log, peak, ended = folder / "output", 0, threading.Event()

    # getrusage would count this interpreter's own memory, which a child has until it execs.
    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.004):
            try:
                peak = max(peak, peak_kb(process.pid))
            except OSError:
                return

    with log.open("wb") as output:
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=stdout or output, stderr=output)
        threading.Thread(target=watch).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
    ended.set()
    process.returncode = status
    if status != 0:
        raise RuntimeError(log.read_text())
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1000, ["", *log.read_text().splitlines()][-1])


def compare(title: str, runs: int, contenders: dict[str, Callable[[], Cost]]) -> None:
    """Runs the contenders in turn, `runs` times, and prints each one's medians. The first is the yardstick."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(runs)]
    print(f"\n{title}")
    yardstick = statistics.median(costs[next(iter(contenders))].seconds for costs in rounds)
    for name in contenders:
        seconds = statistics.median(costs[name].seconds for costs in rounds)
        cpu = statistics.median(costs[name].cpu_seconds for costs in rounds)
        peak = max(costs[name].peak_mb for costs in rounds)
        print(f"  {name:<28}{seconds:8.3f} s {seconds / yardstick:6.2f}x {cpu:7.2f} s CPU {peak:5.0f} MB", flush=True)
