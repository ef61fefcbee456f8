"""Times processes, prints medians, and judges them against the goals."""

import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from servers import Postgres, Server

PROJECT = Path(__file__).parents[2]
TIDEGATE = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "release/tidegate"
DEBEZIUM = "Debezium to JSON"
MOST_MEGABYTES = 128


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    server_cpu_seconds: float
    # Zero for work that is no process of its own.
    peak_mb: float


Contenders = Mapping[str, Callable[[], Cost]]


def peak_kb(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), default=0)


def family_cpu_seconds(parents: set[int]) -> float:
    """Of these processes and of their children, living or not."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if parents & {int(path.parent.name), int(fields[1])}:
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def lines_with(text: str, path: Path) -> int:
    return int(subprocess.run(["grep", "-cF", text, path], capture_output=True, env={"LC_ALL": "C"}).stdout)


@dataclass
class Bench:
    """What a case works with."""

    postgres: Postgres
    folder: Path
    runs: int
    debezium_runs: int
    scale: float
    # Shared by all the cases of one command.
    verdicts: list[str]
    peaks: dict[str, float]
    # An older build. It does each set-up, and takes turns with this one.
    against: Path | None = None
    other_servers: list[Server] = field(default_factory=list)
    is_own_turn: bool = False
    has_run_tidegate: bool = False

    def scaled(self, count: int) -> int:
        """In whole thousands."""
        return max(round(count * self.scale / 1000), 1) * 1000

    def server_cpu_seconds(self) -> float:
        return family_cpu_seconds({s.process.pid for s in [self.postgres, *self.other_servers] if s.process})

    def measure(
        self, command: Sequence[object], stdout: IO[bytes] | None = None, environment: dict[str, str] | None = None
    ) -> Cost:
        """From the start of the process to its exit."""
        if command[0] == TIDEGATE and self.against:
            command = [TIDEGATE if self.is_own_turn else self.against, *command[1:]]
            self.has_run_tidegate = True
        log, peak, ended = self.folder / "output", 0, threading.Event()

        # getrusage would count this interpreter's own memory, which a child has until it execs.
        def watch() -> None:
            nonlocal peak
            while not ended.wait(0.004 if time.monotonic() < started + 0.1 else 0.02):
                try:
                    peak = max(peak, peak_kb(process.pid))
                except OSError:
                    return

        with log.open("wb") as output:
            server_before, started = self.server_cpu_seconds(), time.monotonic()
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, stdout=stdout or output, stderr=output, env=environment
            )
            threading.Thread(target=watch).start()
            _, process.returncode, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
        ended.set()
        if process.returncode != 0:
            raise RuntimeError(f"{command[0]} failed:\n{log.read_text()[-4000:]}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, self.server_cpu_seconds() - server_before, peak / 1000)

    def measure_events(self, command: Sequence[object], count: int) -> Cost:
        """For a command that prints change events, which stay in the file `events`."""
        with (self.folder / "events").open("wb") as events:
            cost = self.measure(command, events)
        assert (found := lines_with('"op":', self.folder / "events")) == count, f"{found} of {count} events arrived"
        return cost

    def measure_here(self, work: Callable[[], object]) -> Cost:
        """For a yardstick in Python, which then pays for neither starting nor preparing."""
        server_before, cpu_before, started = self.server_cpu_seconds(), time.process_time(), time.monotonic()
        work()
        seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_before
        return Cost(seconds, cpu_seconds, self.server_cpu_seconds() - server_before, 0)

    def compare(self, title: str, contenders: Contenders, runs: int | None = None) -> dict[str, Cost]:
        """Runs the contenders in turn, and prints each one's medians and highest peak. The first is the yardstick."""
        turns = {name: self.debezium_runs if name == DEBEZIUM else runs or self.runs for name in contenders}
        costs: dict[str, list[Cost]] = {name: [] for name in contenders}
        for turn in range(max(turns.values())):
            for name in (name for name in contenders if turn < turns[name]):
                self.is_own_turn, self.has_run_tidegate = True, False
                costs[name].append(contenders[name]())
                self.is_own_turn = False
                if self.has_run_tidegate:
                    costs.setdefault(f"older: {name}", []).append(contenders[name]())
        print(f"\n{title}")
        summaries = {name: summary(each) for name, each in costs.items()}
        for name, cost in summaries.items():
            ratio = cost.seconds / next(iter(summaries.values())).seconds
            times = f"{cost.seconds:8.3f} s {ratio:6.2f}x {cost.cpu_seconds:7.2f} s CPU"
            memory = f" {cost.peak_mb:5.0f} MB" if cost.peak_mb else ""
            print(f"  {name:<30}{times} {cost.server_cpu_seconds:7.2f} s servers' CPU{memory}", flush=True)
        for name, cost in summaries.items():
            if older := summaries.get(f"older: {name}"):
                self.at_most(f"{title}, {name}, times the older CPU", cost.cpu_seconds / older.cpu_seconds, 1.03)
                self.at_most(f"{title}, {name}, times the older memory", cost.peak_mb / older.peak_mb, 1.03)
        return summaries

    def at_most(self, what: str, value: float, goal: float) -> None:
        self.judge(value <= goal, f"{what}: {value:.3g}, for at most {goal:.3g}")

    def at_least(self, what: str, value: float, goal: float) -> None:
        self.judge(value >= goal, f"{what}: {value:.3g}, for at least {goal:.3g}")

    def judge(self, is_met: bool, text: str) -> None:
        self.verdicts.append(f"  {'met' if is_met else 'MISSED':<8}{text}")

    def judge_memory(self, work: str, costs: Mapping[str, Cost]) -> None:
        for name, cost in costs.items():
            if name.startswith("tidegate"):
                self.peaks[f"{work}, {name}"] = cost.peak_mb
                self.at_most(f"{work}, {name}, MB", cost.peak_mb, MOST_MEGABYTES)

    def judge_tenfold_memory(self, work: str, contenders: Contenders) -> None:
        for name, cost in self.compare(f"Ten times the {work}", contenders, runs=1).items():
            self.at_most(f"ten times the {work}, {name}, MB", cost.peak_mb, MOST_MEGABYTES)
            if once := self.peaks.get(f"{work}, {name}"):
                self.at_most(f"ten times the {work}, {name}, growth of memory", cost.peak_mb / once, 1.2)


def summary(costs: list[Cost]) -> Cost:
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
        statistics.median(cost.server_cpu_seconds for cost in costs),
        max(cost.peak_mb for cost in costs),
    )
