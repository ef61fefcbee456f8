"""Runs the real `tidegate`."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from collections import namedtuple
from contextlib import closing
from pathlib import Path

from servers import wait_until

PROJECT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target"))
BINARIES = BUILD / os.environ.get("TEST_PROFILE", "debug")

# It is held from when a window takes it until one releases it, whether or not it has run out.
Lease = namedtuple("Lease", "epoch is_held")
NO_LEASE = Lease(0, False)
CHECKPOINT = ".tidegate/state.db"


class Pipeline:
    """A set of options, and commands run with them. Keyword arguments add or replace options; None removes one."""

    def __init__(self, folder, environment=None, **options):
        self.folder, self.options = folder, options
        # Nothing of the developer's own settings may reach the binary.
        self.environment = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"} | (environment or {})
        self.children = []

    def but(self, environment=None, **options):
        other = Pipeline(self.folder, self.environment | (environment or {}), **self.options | options)
        other.children = self.children
        return other

    def arguments(self, command, options):
        arguments = [str(BINARIES / "tidegate"), *command]
        for name, value in (self.options | options).items():
            flag = "--" + name.replace("_", "-")
            for item in value if isinstance(value, list) else [value]:
                arguments += [flag] if item is True else [] if item is None else [flag, str(item)]
        return arguments

    def spawn(self, *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options):
        arguments = self.arguments(command, {"json": True} | options)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        self.children.append(subprocess.Popen(arguments, cwd=self.folder, env=self.environment, text=True, **pipes))
        return self.children[-1]

    def attempt(self, *command, **options):
        process = self.spawn(*command, **options)
        stdout, stderr = process.communicate()
        assert "panicked" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, done.stderr
        to_stdout = (self.options | options).get("target") == "stdout" and command[0] in ("drain", "init", "resync")
        return json.loads(done.stderr.splitlines()[-1] if to_stdout else done.stdout)

    def drain(self, **options):
        return self.run("drain", **options)

    def catch_up(self, **options):
        """Runs windows until one is caught up, and returns all their reports."""
        reports = [self.drain(**options)]
        while reports[-1]["status"] != "caught_up":
            assert len(reports) < 2000, reports[-1]
            reports.append(self.drain(**options))
        return reports

    def refused(self, *command, code=1, **options):
        """The one error message of a command that must fail."""
        done = self.attempt(*(command or ["drain"]), **options)
        assert done.returncode == code, done.stderr or done.stdout
        errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
        assert len(errors) == 1, done.stderr
        return errors[0]

    def tables(self):
        """What `status` says of each table."""
        return {table["table"]: table for table in self.run("status")["tables"]}

    def lease(self):
        if not (self.folder / CHECKPOINT).exists():
            return NO_LEASE
        with closing(sqlite3.connect(self.folder / CHECKPOINT)) as store:
            has_tables = store.execute("PRAGMA user_version").fetchone()[0]
            row = has_tables and store.execute("SELECT epoch, leased_until > 0 FROM checkpoints").fetchone()
        return Lease(*row) if row else NO_LEASE

    def take_over(self, **options):
        """Starts windows until one has taken the lease, and returns that one."""
        epoch, windows = self.lease().epoch, [self.spawn("drain", **options)]

        def is_taken():
            has_ended = windows[-1].poll() is not None
            if self.lease().epoch > epoch:
                return True
            if has_ended:
                errors = windows[-1].communicate()[1]
                assert windows[-1].returncode == 0, errors
                windows.append(self.spawn("drain", **options))
            return False

        wait_until(is_taken, "a window has taken the lease")
        return windows[-1]

    def freeze(self, process):
        """Stops a window between two writes to its SQLite checkpoint, whose lock would keep its successor out."""
        while freeze(process):
            try:
                with closing(sqlite3.connect(self.folder / CHECKPOINT, timeout=0)) as store:
                    store.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError:
                process.send_signal(signal.SIGCONT)
                time.sleep(0.005)

    def end_children(self):
        for process in self.children:
            if process.poll() is None:
                process.kill()
                process.communicate()


def freeze(process):
    """Returns whether it was there to be frozen."""
    process.send_signal(signal.SIGSTOP)
    try:
        return os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED
    except ChildProcessError:
        return False


def lsn(text):
    """The number for an LSN, or for the LSN within a position."""
    high, low = (text.split(":")[1] if ":" in text else text).split("/")
    return int(high, 16) << 32 | int(low, 16)
