"""Keeps windows, reloads and compactions running, and judges how each one ends."""

import contextlib
import json
import math
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness.binary import freeze
from soak.audit import Failure, expect
from soak.writer import ROWS, TABLES

LEASE_SECONDS, KEEP_REPLACED_SECONDS = 1, 5
# A process that lives this long has hung, since no window is given more than a third of it.
LONGEST_LIFE_SECONDS = 120
# When the DDL has waited this long for a window to catch up, the faults let one do so.
LONGEST_REST_SECONDS = 5

OUT_OF_TIME = "the window ran out of time|the window made no progress"
LEASE_HELD = "a window of pipeline .* is running"
# What a process may end with, by what was struck while it lived. All of them pass without a person.
EXPLAINED = {
    "source": r"cannot connect to Postgres|connection to Postgres was lost|SQLSTATE 57P0|MongoDB failed while",
    "promotion": r"cannot be read until it is promoted",
    "broker": r"(kafka|nats)://\S+ failed while",
    "s3": r"s3://.*Nothing is lost; the next",
    "dynamodb": r"dynamodb://.*Nothing is lost; the next",
    "glue": r"glue://.*Nothing is lost; the next",
    "ddl": r"public\.(keyed|named|bag|parted).*Nothing is lost; the next window resumes",
    "frozen": r"A stopped .*process holds|a later window has taken over",
}


@dataclass
class Job:
    number: int
    command: str
    process: object
    started: float
    has_short_window: bool
    stop_at: float = math.inf
    is_frozen: bool = False
    # The last signal that was sent to end it.
    ended_by: int = 0

    def is_alive(self):
        return self.process.poll() is None

    def kill(self):
        """Returns whether that is what ended it."""
        self.ended_by = signal.SIGKILL
        self.process.kill()
        return self.process.wait() == -signal.SIGKILL

    def freeze(self):
        """Returns whether it was there to be frozen."""
        self.is_frozen = freeze(self.process)
        return self.is_frozen

    def wake(self):
        self.process.send_signal(signal.SIGCONT)
        self.is_frozen = False


class Scheduler:
    def __init__(self, pipeline, target, chance, journal):
        self.pipeline, self.target, self.chance, self.journal = pipeline, target, chance, journal
        self.jobs, self.tally, self.spawned = [], Counter(), 0
        # When each kind of trouble last ended, or infinity while it lasts.
        self.troubled_until = {}
        self.next_start = {"window": 0, "compaction": 0}
        # The most loads that each table can have had.
        self.loads = Counter(TABLES)
        self.is_set_up = self.is_caught_up = self.is_settling = self.was_resync_refused = False
        self.has_recorded_tables = False
        # Once the faults are over, windows are brief.
        self.is_hurried = False
        # Since when the DDL has waited for a window to catch up.
        self.awaited_since = math.inf
        # When the last window that caught up had started, and its report.
        self.last_catch_up = (-math.inf, None)
        # From reports, and from the logs of windows that did not live to make one.
        self.warnings = []

    @contextlib.contextmanager
    def trouble(self, subject):
        self.troubled_until[subject] = math.inf
        yield
        self.troubled_until[subject] = time.monotonic()

    def running(self, role):
        jobs = (job for job in self.jobs if (job.command == "compact") == (role == "compaction"))
        return [job for job in jobs if not job.is_frozen and job.is_alive()]

    def wait(self, seconds, until=lambda: False):
        """Returns what `until` gave, if that was anything in time."""
        deadline = time.monotonic() + seconds
        while not (outcome := until()) and time.monotonic() < deadline:
            self.tick()
            time.sleep(0.02)
        return outcome

    def meanwhile(self, action, *arguments):
        """Keeps the windows coming until `action` returns."""
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(action, *arguments)
            self.wait(math.inf, outcome.done)
        return outcome.result()

    def tick(self):
        now = time.monotonic()
        for job in list(self.jobs):
            if not job.is_alive():
                self.jobs.remove(job)
                self.judge(job)
            elif now > job.stop_at and not job.is_frozen:
                job.process.terminate()
                job.stop_at, job.ended_by = math.inf, signal.SIGTERM
            else:
                expect(now < job.started + LONGEST_LIFE_SECONDS, f"{job.command} {job.number} hangs")
        if self.is_settling:
            return
        if not self.running("window") and now > self.next_start["window"]:
            self.start_window()
        if self.target.is_lake and self.is_set_up and now > self.next_start["compaction"]:
            self.next_start["compaction"] = now + self.chance.uniform(1, 3)
            # Compactions may overlap.
            if len(self.running("compaction")) < 2:
                self.start("compact", workers=self.chance.choice([1, 2]))

    def is_overdue(self):
        return time.monotonic() > self.awaited_since + LONGEST_REST_SECONDS

    def start_window(self):
        chance = self.chance
        options = {
            "flush_interval": chance.choice(["300ms", "600ms"]),
            "flush_rows": chance.choice([30, 1000]),
            "max_rows_per_second": ROWS * chance.choice([1, 2, 10]),
            "workers": chance.choice([1, 3]),
        }
        kind = chance.choices(["drain", "short", "run", "resync"], [4, 1, 2, self.has_recorded_tables])[0]
        is_awaited = chance.random() < 0.5 and self.awaited_since < math.inf
        if self.is_hurried or is_awaited or self.is_overdue():
            self.start("drain", window="40s")
        elif kind == "resync" or self.was_resync_refused:
            self.loads[table := chance.choice(TABLES)] += 1
            self.start("resync", table, yes=True, **options)
        elif kind == "run":
            self.start("run", listen="off", **options).stop_at = time.monotonic() + chance.uniform(2, 5)
        else:
            window, linger = ("1500ms", "10s") if kind == "short" else ("40s", f"{chance.randint(500, 3000)}ms")
            self.start("drain", window=window, linger=linger, **options).has_short_window = kind == "short"

    def start(self, *command, **options):
        self.spawned += 1
        with self.file(self.spawned, "out").open("w") as stdout, self.file(self.spawned, "err").open("w") as stderr:
            process = self.pipeline.spawn(*command, stdout=stdout, stderr=stderr, **options)
        self.jobs.append(Job(self.spawned, command[0], process, time.monotonic(), False))
        self.journal(f"{self.spawned} starts: {' '.join(command)} {options}")
        return self.jobs[-1]

    def file(self, number, suffix):
        return self.pipeline.folder / f"{number:04}.{suffix}"

    def judge(self, job):
        code, log = job.process.returncode, self.file(job.number, "err").read_text()
        error = f"\n{log}".rpartition("\nerror: ")[2].strip() if code > 0 else ""
        report = self.report(job, log) if code == 0 else {}
        self.journal(f"{job.number} ends with {code}: {error or report}")
        expect("panicked" not in log, f"{job.command} {job.number} panicked: {log[-1000:]}")
        is_refused = job.command == "resync" and re.search(LEASE_HELD, error)
        if is_refused:
            self.loads[job.process.args[2]] -= 1
        elif code == 0:
            self.tally[job.command] += report["status"] != "busy"
        elif code == 1 and self.is_explained(job, error):
            self.tally["errors"] += 1
        elif code != -job.ended_by:
            raise Failure(f"{job.command} {job.number} ended with {code}, which no fault explains: {error}")
        # The report of `run` is only that of its last window.
        is_reported = report and job.command != "run"
        self.warnings += report.get("warnings", []) if is_reported else re.findall(r".*\bWARN\b.*", log)
        if job.command != "compact" and report.get("status") == "caught_up":
            self.last_catch_up = (job.started, report)
        if job.command != "compact":
            self.has_recorded_tables |= bool(report.get("changes") or report.get("snapshot_rows"))
            self.is_caught_up, self.was_resync_refused = report.get("status") == "caught_up", is_refused
            self.next_start["window"] = time.monotonic() + (0 if self.is_caught_up else LEASE_SECONDS / 3)

    def report(self, job, log):
        is_last_in_log = self.pipeline.options["target"] == "stdout"
        return json.loads(log.splitlines()[-1] if is_last_in_log else self.file(job.number, "out").read_text())

    def is_explained(self, job, error):
        ends = [*self.troubled_until.items(), ("broker", self.target.troubled_until())]
        troubles = [trouble for trouble, until in ends if until >= job.started]
        allowed = [EXPLAINED[trouble] for trouble in troubles]
        if set(troubles) - {"ddl"} or job.has_short_window:
            allowed.append(OUT_OF_TIME)
        if time.monotonic() - job.started > KEEP_REPLACED_SECONDS:
            allowed.append("were staged before its last clean-up")
        return any(re.search(pattern, error) for pattern in allowed)

    def settle(self):
        """Lets every process end, and then runs plain windows until one is caught up and has found nothing to do.

        That window has also waited for Kafka to finish its predecessor's commit.
        """
        self.is_settling, deadline = True, time.monotonic() + LONGEST_LIFE_SECONDS
        self.wait(math.inf, lambda: not self.jobs)
        self.is_caught_up = False
        while not self.is_caught_up or self.last_catch_up[1]["changes"] + self.last_catch_up[1]["snapshot_rows"]:
            expect(time.monotonic() < deadline, "no window catches up, although the faults have ended")
            self.wait(self.next_start["window"] - time.monotonic())
            self.start("drain", window="40s")
            self.wait(math.inf, lambda: not self.jobs)
