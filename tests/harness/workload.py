"""Seeded writes to `t (id, v)`, which keep their own account of every change that they committed."""

import random
import threading
import time

from servers import wait_until


class Workload:
    def __init__(self, db, seed=1):
        self.connection, self.random = db.connect(), random.Random(seed)
        self.live, self.next_id = [], 1
        # (operation, id, v) in commit order; a change of key is a delete and an insert.
        self.changes = []
        self.stopping = threading.Event()

    def transaction(self):
        with self.atomically():
            for _ in range(self.random.randint(1, 6)):
                self.statement()

    def statement(self):
        kind = self.random.choice("IIIUUDK") if self.live else "I"
        value, new = f"v{self.random.getrandbits(32)}", self.next_id
        old = None if kind == "I" else self.live.pop(self.random.randrange(len(self.live)))
        changes = {"I": [("I", new, value)], "U": [("U", old, value)], "D": [("D", old, None)]}.get(kind)
        changes = changes or [("D", old, None), ("I", new, value)]
        self.execute(kind, old, new, value)
        self.live += [key for operation, key, _ in changes if operation != "D"]
        self.changes += changes
        self.next_id += 1

    def atomically(self):
        return self.connection.transaction()

    def execute(self, kind, old, new, value):
        sql = {
            "I": "INSERT INTO t VALUES (%(new)s, %(v)s)",
            "U": "UPDATE t SET v = %(v)s WHERE id = %(old)s",
            "D": "DELETE FROM t WHERE id = %(old)s",
            "K": "UPDATE t SET id = %(new)s, v = %(v)s WHERE id = %(old)s",
        }
        self.connection.execute(sql[kind], {"old": old, "new": new, "v": value})

    def wait_for(self, count):
        """Until that many more changes have been written."""
        goal = len(self.changes) + count
        wait_until(lambda: len(self.changes) >= goal, f"{count} more changes are written", pause=0.002)

    def __enter__(self):
        def write():
            while not self.stopping.is_set():
                self.transaction()
                time.sleep(0.004)

        self.thread = threading.Thread(target=write)
        self.thread.start()
        return self

    def __exit__(self, *_):
        assert self.thread.is_alive(), "the workload failed"
        self.stopping.set()
        self.thread.join()
