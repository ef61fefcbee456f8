"""Seeded writes to two tables of (id, v, big), with a record of what was committed that outlasts a server's crash.

Every write gives `v` a new value, so a change can be told from all others. `big` is TOASTed.
"""

import threading
import time
from collections import namedtuple
from enum import Enum

from harness.workload import Workload

TABLES, ROWS = ("t", "u"), 300
PAUSE_SECONDS = 0.05
USUAL_ASYNCHRONOUS_SHARE = 0.3

# `kind` is I, U, B (an update of `big` too), D, or K (a change of key).
Statement = namedtuple("Statement", "kind table old new v big")
Change = namedtuple("Change", "table op id v")
Ending = Enum("Ending", "COMMIT ASYNCHRONOUS_COMMIT ROLLBACK")


def fingerprint(rows):
    return hash(frozenset(rows.items()))


class Writer(Workload):
    def __init__(self, source, seed, is_target_behind):
        super().__init__(source, seed)
        self.is_target_behind = is_target_behind
        self.source, self.versions, self.writing = source, 0, threading.Lock()
        # By (table, id): (v, big).
        self.rows = {}
        # By (table, id, v): `big`, for every row that was ever committed.
        self.history = {}
        # The `v` of each change of key.
        self.moves = set()
        # For each state that the rows have been in, oldest first, how many changes had led to it.
        self.states = {}
        # The share of commits that do not wait for the log, and how many of those crashes have undone.
        self.asynchronous_share, self.lost_commits = USUAL_ASYNCHRONOUS_SHARE, 0
        rows = {}
        statements = [self.insert(rows, table, key) for table in TABLES for key in range(0, 2 * ROWS, 2)]
        self.source.write(self.connection, statements, Ending.COMMIT)
        self.record(statements, rows)
        self.changes.clear()
        self.states = {fingerprint(rows): 0}

    def next_change(self):
        """The place in the record from which no change has yet been sent to the server."""
        with self.writing:
            return len(self.changes)

    def transaction(self):
        with self.writing:
            self.write()
        # On a busy machine, windows might otherwise never catch up.
        time.sleep(PAUSE_SECONDS * (8 if self.is_target_behind() else 1))

    def write(self):
        rows, size = dict(self.rows), 80 if self.random.random() < 0.02 else self.random.randint(1, 5)
        statements = [self.plan(rows) for _ in range(size)]
        ending = Ending.ASYNCHRONOUS_COMMIT if self.random.random() < self.asynchronous_share else Ending.COMMIT
        # If the rows came to an earlier state, they would not tell which commits a crash had undone.
        if self.random.random() < 0.05 or fingerprint(rows) in self.states:
            ending = Ending.ROLLBACK
        acknowledged = len(self.states)
        if ending is not Ending.ROLLBACK:
            self.record(statements, rows)
        try:
            self.source.write(self.connection, statements, ending)
        except self.source.Interrupted:
            self.rewind()
            self.lost_commits += max(0, acknowledged - len(self.states))

    def rewind(self):
        """Takes the record back to the last commit that the source still has."""
        with self.source.restarting:
            self.connection = self.source.connect()
            self.rows = self.source.rows()
        state = fingerprint(self.rows)
        assert state in self.states, "the source holds part of a transaction"
        while next(reversed(self.states)) != state:
            self.states.popitem()
        for table, _, key, v in self.changes[self.states[state] :]:
            self.history.pop((table, key, v), None)
        del self.changes[self.states[state] :]

    def record(self, statements, rows):
        for kind, table, old, new, v, big in statements:
            if kind in "DK":
                self.changes.append(Change(table, "D", old, None))
            if kind != "D":
                self.changes.append(Change(table, "I" if kind in "IK" else "U", new, v))
                self.history[table, new, v] = big
            if kind == "K":
                self.moves.add(v)
        self.rows = rows
        self.states[fingerprint(rows)] = len(self.changes)

    def plan(self, rows):
        """One statement, which it applies to `rows`."""
        table, key = self.random.choice(TABLES), self.any_key()
        if (table, key) not in rows:
            return self.insert(rows, table, key)
        kind, new = self.random.choice("UUUBDKK"), key
        while kind == "K" and (table, new) in rows:
            new = self.any_key()
        v, (_, big) = self.version(), rows.pop((table, key))
        big = self.big(v) if kind == "B" else big
        if kind != "D":
            rows[table, new] = (v, big)
        return Statement(kind, table, key, new, v, big)

    def insert(self, rows, table, key):
        v = self.version()
        rows[table, key] = (v, self.big(v))
        return Statement("I", table, None, key, *rows[table, key])

    def any_key(self):
        """Half are among a few that lie on both sides of any load's cursor, so that keys are often used again."""
        return self.random.randrange(0, 2 * ROWS, self.random.choice([1, 29]))

    def version(self):
        self.versions += 1
        return f"v{self.versions}"

    def big(self, v):
        return v.ljust(2500, "b") if self.random.random() < 0.4 else None
