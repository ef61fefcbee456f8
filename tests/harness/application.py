"""An application that keeps inserting, and knows how long it was ever kept waiting."""

import threading
import time

from servers import wait_until

LONGEST_WAIT = 2


class Application:
    """As a context, it checks that no insert failed, or waited for longer than the source is promised."""

    def __init__(self, db, statement):
        self.connection, self.statement = db.connect(), statement
        self.waits, self.errors, self.is_over = [], [], threading.Event()
        self.thread = threading.Thread(target=self.work, daemon=True)

    def work(self):
        while not self.is_over.wait(0.05):
            started = time.monotonic()
            try:
                self.connection.execute(self.statement.format(n=1_000_000 + len(self.waits)))
            except Exception as error:
                self.errors.append(error)
            self.waits.append(time.monotonic() - started)

    def wait_for_inserts(self, count=3):
        wanted = len(self.waits) + count
        wait_until(lambda: len(self.waits) >= wanted, "the application has inserted")

    def __enter__(self):
        self.thread.start()
        self.wait_for_inserts(1)
        return self

    def __exit__(self, failure, *_):
        self.is_over.set()
        if not failure:
            self.thread.join()
            print(f"longest wait of {len(self.waits)} inserts: {max(self.waits):.2f} s")
            assert not self.errors and max(self.waits) < LONGEST_WAIT
