"""Bursts of DDL and writes, beside the faults. After each it rests until a window has caught up, and has that judged.

To judge only at a round's end would hide most losses, since any later reload repairs them.
"""

import contextlib
import math
import threading
import time
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor

import psycopg

from harness.current import from_source
from harness.migrated_tables import kind_of
from harness.migrations import Migrations
from soak.sources import FLUSH

# `tables` holds each one's (column names, rows). `in_a_break` and `broken` are kinds of table: those whose break is
# still on, and all that have had one since the last rest.
Rest = namedtuple("Rest", "tables in_a_break broken")
GAVE_WAY = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)


class Abandoned(Exception):
    """The round has ended."""


class NoMigrator:
    writing = contextlib.nullcontext()

    def start(self):
        pass

    def check(self):
        pass

    def is_finished(self):
        return True

    def audit(self):
        return Counter()


class Migrator:
    def __init__(self, played, kinds, auditor):
        self.played, self.db, self.writing = played, played.source.db, threading.Lock()
        self.migrations = Migrations(self.db, f"{played.seed} DDL", kinds, for_events=not played.target.is_lake)
        self.auditor = auditor(played, self.migrations.tables)
        self.pool, self.outcome, self.abandoned = ThreadPoolExecutor(1), None, threading.Event()
        self.is_finishing, self.bursts = False, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.abandoned.set()
        self.pool.shutdown()
        (self.played.folder / "migrations.sql").write_text("\n".join(self.migrations.tables.log))

    def start(self):
        self.outcome = self.pool.submit(self.run)

    def check(self):
        """Raises what the thread has found."""
        if self.outcome and self.outcome.done():
            self.outcome.result()

    def is_finished(self):
        """The first call asks it to finish."""
        self.is_finishing = True
        self.check()
        return self.outcome.done()

    def audit(self):
        self.outcome.result()
        done = Counter({("ddl", kind): count for kind, count in self.migrations.done.items()})
        if self.played.plan.publishes_all:
            for kind in ("set_unlogged", "partition_unlogged"):
                done["ddl", f"{kind}, FOR ALL TABLES"] = done.pop(("ddl", kind), 0)
        return done + self.auditor.audit()

    def run(self):
        self.connect()
        while True:
            self.burst()
            rest = self.retried(self.rest)
            self.auditor.caught_up(rest, self.next_catch_up())
            # The next burst begins within these breaks.
            self.migrations.broken = set(rest.in_a_break)
            self.migrations.retyped.clear()
            if self.is_finishing and not rest.in_a_break and self.has_run_every_kind():
                return

    def has_run_every_kind(self):
        """The first load may hide what the first burst does. With only some kinds chosen, others may never apply."""
        is_complete = all(self.migrations.done[kind] for kind in self.migrations.kinds)
        return self.bursts >= (3 if is_complete else 12)

    def burst(self):
        migrations, chance = self.migrations, self.migrations.random
        pause, steps = chance.choice([0, 0.02, 0.06]), []
        endings = [migrations.end_breaks] if chance.random() < 0.75 or self.is_finishing else []
        for _ in range(chance.randint(2, 9)):
            steps += [migrations.migrate, *[migrations.write] * chance.randint(0, 7)]
            steps += endings * (chance.random() < 0.5)
        self.bursts += 1
        self.note(f"burst {self.bursts} begins")
        with self.played.scheduler.trouble("ddl"):
            for step in steps + endings:
                self.attempt(step, chance.choice(["on", "off"]))
                time.sleep(pause)

    def note(self, line):
        self.played.journal(line)
        self.migrations.tables.log.append(f"-- {line}")

    def connect(self):
        with self.played.source.restarting:
            self.db.connection = self.db.connect()
            # A frozen window may hold a lock.
            self.db("SET lock_timeout = '1s'")

    def attempt(self, step, synchronous_commit):
        """Gives None if the step was cut short."""
        if self.abandoned.is_set():
            raise Abandoned
        log = self.migrations.tables.log
        try:
            with self.writing:
                self.db(f"SET synchronous_commit = {synchronous_commit}")
                log.append(f"-- {self.played.clock()}")
                return step()
        except GAVE_WAY:
            log.append("-- That gave way to a lock")
        except psycopg.OperationalError:
            if not self.db.connection.broken:
                raise
            log.append("-- The server went away, and may have lost the last commits")
            self.connect()

    def retried(self, step):
        while not (outcome := self.attempt(step, "on")):
            pass
        return outcome

    def rest(self):
        """No crash can undo what it reads."""
        self.db(FLUSH)
        self.auditor.mark()
        tables = {table: from_source(self.db, table) for table in self.migrations.tables.names()}
        in_a_break = {kind_of(table) for table in self.migrations.in_a_break()}
        return Rest(tables, in_a_break, self.migrations.broken | in_a_break)

    def next_catch_up(self):
        """The report of a window that starts after now."""
        scheduler = self.played.scheduler
        scheduler.awaited_since = time.monotonic()
        self.note(f"burst {self.bursts} is over")
        while scheduler.last_catch_up[0] < scheduler.awaited_since:
            if self.abandoned.wait(0.02):
                raise Abandoned
        scheduler.awaited_since = math.inf
        return scheduler.last_catch_up[1]
